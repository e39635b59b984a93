"""What is left out of the heap that is copied for every message, and that nothing misses it."""

import asyncio
import logging

import pytest

from metroline import Message
from metroline.config.flows import FlowLimits
from metroline.core.errors import Failure
from metroline.scripts.file import ScriptFile
from metroline.scripts.host import ScriptHost

MESSAGE = Message(b"k", b"two")
RULES = "".join(f"/** Call this: rule{n}. */\nfunction rule{n}() {{\n}}\n" for n in range(300))


@pytest.fixture
def load(tmp_path):
    def load(body, library):
        (tmp_path / "a.js").write_text(f"function callService(context) {{ {body} }}")
        (tmp_path / "lib.js").write_bytes(library.encode())
        libraries = {"lib.js": tmp_path / "lib.js"}
        return ScriptFile(tmp_path / "a.js", "a.js", FlowLimits(), False, libraries=libraries)

    return load


def run(file):
    return asyncio.run(file.run(MESSAGE, ScriptHost(MESSAGE, "script", None, False).answer))


def copied(file):
    return sum(len(data) for _, data in file._script._snapshot.pieces)


def test_free_memory_is_not_copied(load):
    alone = load("", "")
    assert copied(alone) < 300_000 < alone._script._snapshot.size - (1 << 20)


@pytest.mark.parametrize(
    ("body", "library"),
    [
        ("return one()", "function one() { return two() }"),
        ("return table.x()", "const table = {x: two};"),
        ("return 'a'.x()", "String.prototype.x = function () { return two() };"),
        ("return `\n// ${two()}`.slice(4)", ""),
        ("return /[/*]/ && two() /* */", ""),
        ("return globalThis[context.getMessage().value]()", ""),
        ("return this[context.getMessage().value]()", ""),
        ("return all[context.getMessage().value]()", "var all = this\n"),
        ("return eval(context.getMessage().value)()", ""),
        ("return Function('return tw' + 'o')()()", ""),
        ("return 2", "var own = function own() {}\nif (false) function unused() {}\n[1].length"),
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_function_is_there_however_it_is_reached(load, body, library, line_end):
    text = f"{library}\n{RULES}function two() {{ return 2 }}".replace("\n", line_end)
    assert run(load(body, text)) == "2"


def test_errors_keep_their_places_and_the_top_level_logs_once(load, caplog):
    library = f"Logger.info('loaded')\n{RULES}function a() {{}} function fail() {{ throw Error() }}"
    with caplog.at_level(logging.INFO):
        file = load("fail()", library)
    assert caplog.messages == ["loaded"]
    with pytest.raises(Failure, match=r"^lib\.js:902: Error"):
        run(file)
