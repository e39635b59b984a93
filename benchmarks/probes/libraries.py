"""What a shared library adds to a call of a script, beside the same script with no library."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from metroline.config.flows import FlowLimits
from metroline.message import Message
from metroline.scripts.file import ScriptFile
from metroline.scripts.host import ScriptHost

ROUNDS, CALLS = 200, 50
MESSAGE = Message(b"k", b'{"iban": "PL61109010140000071219812874", "amount": 12.5}')
IBAN = """const MODULUS = 97;
function isIban(text) {
    if (!/^[A-Z]{2}[0-9]{2}[A-Z0-9]{11,30}$/.test(text)) return false;
    let rest = 0;
    for (const sign of text.slice(4) + text.slice(0, 4)) {
        const value = parseInt(sign, 36);
        rest = (rest * (value > 9 ? 100 : 10) + value) % MODULUS;
    }
    return rest === 1;
}
"""
RULE = """function rule{0}(payment) {{
    if (payment.amount > {0}00 && payment.currency !== 'PLN') return 'over the limit {0}';
    return payment.parts.filter(part => part.kind === 'k{0}').length ? 'split' : null;
}}
"""
READS = "function callService(context) { return JSON.parse(context.getMessage().value).iban }"
CHECKS = READS.replace("return ", "return isIban(").replace(".iban", ".iban)")


def rules(lines: int) -> str:
    return "".join(map(RULE.format, range(lines // 4)))


def in_one_object(lines: int) -> str:
    names = ", ".join(f"rule{number}" for number in range(lines // 4))
    return f"const Rules = (() => {{ {rules(lines)} return {{{names}}} }})();"


#: Each: the script and its library, and the script with no library that it is compared with.
CASES = {
    "iban": (CHECKS, IBAN, IBAN + CHECKS),
    "iban_among_400_lines": (CHECKS, IBAN + rules(400), IBAN + CHECKS),
    "iban_among_4000_lines": (CHECKS, IBAN + rules(4000), IBAN + CHECKS),
    "unused_4000_lines": (READS, rules(4000), READS),
    "unused_object_of_400_lines": (READS, in_one_object(400), READS),
    "unused_object_of_4000_lines": (READS, in_one_object(4000), READS),
}


def measure(_: object = None) -> dict[str, Any]:
    """It needs no broker: `python -P benchmarks/probes/libraries.py` runs it too."""
    return {name: asyncio.run(compare(*case)) for name, case in CASES.items()}


def compiled(script: str, library: str = "") -> ScriptFile:
    with tempfile.TemporaryDirectory() as folder:
        own, shared = Path(folder, "script.js"), Path(folder, "library.js")
        own.write_text(script)
        shared.write_text(library)
        libraries = {shared.name: shared} if library else {}
        return ScriptFile(own, own.name, FlowLimits(), False, libraries=libraries)


async def compare(script: str, library: str, alone: str) -> dict[str, float]:
    """The two take turns, so that a busy machine slows both."""
    files = compiled(alone), compiled(script, library)
    rounds = [[await seconds_of_a_call(file) for file in files] for _ in range(ROUNDS)]
    return {
        "alone_us": round(1e6 * statistics.median(without for without, _ in rounds), 1),
        "added_percent": round(100 * statistics.median(b / a - 1 for a, b in rounds), 1),
    }


async def seconds_of_a_call(file: ScriptFile) -> float:
    began = time.thread_time()
    for _ in range(CALLS):
        await file.run(MESSAGE, ScriptHost(MESSAGE, "script", None, False).answer)
    return (time.thread_time() - began) / CALLS


if __name__ == "__main__":
    print(measure())
