"""What a step is known by: in a stored Progress, and in the keys that other systems remember."""

import json
import re
import zlib
from collections import Counter
from hashlib import blake2b
from typing import Any

from metroline.config.document import Scalar
from metroline.flow.progress import ANONYMOUS, StepRef

#: A system that moves to another host is still the same system.
_HOST = re.compile(r"^(\w+://)?[^/]*")
_METRO = "-metro"


class Identities:
    """Gives them out for one flow, in the order of its steps."""

    def __init__(self, unnamed_scripts: int) -> None:
        self._has_a_lone_script = unnamed_scripts == 1
        self._keys: Counter[str] = Counter()
        self._positional: Counter[str] = Counter()
        #: By a step's key, the one by position that a record without a Progress has used for it.
        self.positional_keys: dict[str, str] = {}

    def of(
        self, block: dict[str, Any], kind: str, acts_on: tuple[str, ...], stem: str, label: str
    ) -> StepRef:
        """`stem` is its name, or else its kind after that of the split that it is in."""
        options, is_named = block[kind], "name" in block
        subject = {name: options.get(name) for name in acts_on if isinstance(options, dict)}
        if url := subject.get("url"):
            subject["url"] = _HOST.sub("", _own_text(url))
        if "method" in subject:
            subject["method"] = str(subject["method"] or "POST").upper()
        identity = plain = stem
        if not is_named and kind.endswith(_METRO):
            identity = plain = f"{stem} {options['line']}"
        elif not is_named and acts_on:
            digest = blake2b(_canonical(subject or options), digest_size=4).hexdigest()
            identity = f"{stem} {digest}"
        elif not is_named:
            identity = stem + ANONYMOUS
        # The key of each of a script's calls already says what that call acts on.
        is_lone = kind == "script" and self._has_a_lone_script
        key = _counted(self._keys, plain if is_lone else identity)
        if kind in ("http", "script") and (positional := _counted(self._positional, plain)) != key:
            self.positional_keys[key] = positional
        return StepRef(identity, zlib.crc32(_canonical(block)), key, label)


def _counted(counts: Counter[str], text: str) -> str:
    counts[text] += 1
    return text if counts[text] == 1 else f"{text} #{counts[text]}"


def _own_text(text: str) -> str:
    """Without what comes from the environment, which can be a secret and can be renewed."""
    return "".join(text.parts[::2]) if isinstance(text, Scalar) and text.parts else text


def _canonical(block: Any) -> bytes:
    def own(part: Any) -> Any:
        if isinstance(part, dict):
            return {name: own(inner) for name, inner in part.items() if inner is not None}
        if isinstance(part, list):
            return list(map(own, part))
        return _own_text(part) if isinstance(part, str) else part

    return json.dumps(own(block), sort_keys=True).encode()
