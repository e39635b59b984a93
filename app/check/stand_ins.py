"""Checking a configuration where its variables, secrets and certificates are absent, as in CI.

Each gets a made-up value. If its key does not take that, the next kind of value is tried.
"""

import os
from collections import defaultdict
from itertools import product
from pathlib import Path
from typing import Any

from metroline.config.databases import ANY_URL
from metroline.config.document import Document, Scalar, leaves
from metroline.config.problems import KeyPath, Problem
from metroline.config.servers import SERVER_LOGINS

#: A number can be a name, a host, a password, a duration, a size and a part of an expression.
_FIRST_NUMBER = 7_390_001
_KINDS: tuple[str, ...] = (
    "{}",
    "1",
    "https://{}.invalid",
    ANY_URL,
    "127.0.0.1:1",
    *(f"{scheme}://u@{{}}.invalid" for scheme in ("sftp", "mqtts", "smtp", "opc.tcp")),
    "1/s",
    "5s",
    "UTC",
    "utf-8",
    "0 6 * * *",
)
_KINDS += _KINDS[:1]  # If none fits, a message that quotes the number shows whose fault it is.
_OUR_CERTIFICATE = ("cert-file", "key-file", "key-password")
_FILES = ("ca-file", "cert-file", "key-file", "keytab", "server-cert-file")


class StandIns:
    def __init__(self) -> None:
        #: What is absent, and the number that stands for it.
        self.absent: dict[str, str] = {}
        #: By the place of a value: what it may be, and which of that is being tried.
        self._kinds: dict[KeyPath, tuple[str, ...]] = {}
        self._tried: dict[KeyPath, int] = {}
        self._whole: set[KeyPath] = set()
        #: For a block with keys such as `protocol`, the choices that were tried together.
        self._scores: dict[KeyPath, dict[tuple[int, ...], int]] = defaultdict(dict)
        self._settled: set[KeyPath] = set()

    def open(self, file: Path) -> Document:
        document = Document(file, self._value)
        numbers = self.absent.values()
        values = dict(leaves(document.data))
        self._whole -= values.keys()  # Those of the other files stay.
        self._whole |= {at for at, one in values.items() if at in self._kinds and one in numbers}
        self._drop_files(document.data, document.folder)
        return document

    def _value(self, place: KeyPath, name: str) -> str:
        kind = self._kinds.setdefault(place, _KINDS)[self._tried.setdefault(place, 0)]
        return kind.format(self._number_of(name))

    def _number_of(self, name: str) -> str:
        return self.absent.setdefault(name, str(_FIRST_NUMBER + len(self.absent)))

    def _is_made_up(self, text: object) -> bool:
        return any(number in str(text) for number in self.absent.values())

    def _drop_files(self, block: Any, folder: Path) -> None:
        """No certificate can be made up, so its keys are left out."""
        for one in block if isinstance(block, list) else ():
            self._drop_files(one, folder)
        if not isinstance(block, dict):
            return
        had_certificate = isinstance(tls := block.get("tls"), dict) and "cert-file" in tls
        for one in block.values():
            self._drop_files(one, folder)
        if had_certificate and tls is not None and tls.keys() <= {"ca-file"}:
            del block["tls"]
        if had_certificate and "listen" in block:
            block.setdefault("token", "absent")  # Certificates may have been a webhook's login.
        files = {key: block[key] for key in _FILES if isinstance(block.get(key), Scalar)}
        gone = {key for key, name in files.items() if not _is_there(folder, name)}
        for name in (files[key] for key in sorted(gone) if not self._is_made_up(files[key])):
            self._number_of(name)
        if gone and str(block.get("url")).startswith(("sftp:", "opc.tcp:")):
            gone.update(SERVER_LOGINS)
        elif "cert-file" in files and (
            gone.intersection(_OUR_CERTIFICATE) or self._is_made_up(block.get("key-password"))
        ):
            gone.update(_OUR_CERTIFICATE)
        elif "cert-file" not in files:
            gone.discard("key-file")  # That is a mistake wherever it is checked.
        for key in gone:
            block.pop(key, None)

    def try_others(self, problems: list[Problem]) -> bool:
        """Move on to other made-up values. False if none is left that could mend a problem."""
        has_changed = False
        for path, text, _, _, choices, *_ in problems:
            for place in self._places_of(path):
                if choices and self._kinds[place] is _KINDS:
                    self._kinds[place], self._tried[place], has_changed = choices, 0, True
                elif self._tried[place] + 1 < len(self._kinds[place]):
                    self._tried[place] += 1
                    has_changed = True
            has_changed |= self._blend(path, text)
        return has_changed

    def _places_of(self, path: KeyPath) -> list[KeyPath]:
        """A step judges its address as a whole."""
        return [place for place in (path, (*path, "url")) if place in self._kinds]

    def _blend(self, block: KeyPath, text: str) -> bool:
        """Try the next combination of a block's choices. If all fail, keep the least blamed."""
        places = [p for p, kinds in self._kinds.items() if p[:-1] == block and kinds is not _KINDS]
        if not places or block in self._settled:
            return False
        scores, words = self._scores[block], [w for place in places for w in self._kinds[place]]
        scores[tuple(self._tried[place] for place in places)] = sum(w in text for w in words)
        every = product(*(range(len(self._kinds[place])) for place in places))
        if not (blend := next((one for one in every if one not in scores), None)):
            blend = min(scores, key=scores.__getitem__)
            self._settled.add(block)
        self._tried.update(zip(places, blend, strict=False))
        return True

    def is_the_cause(self, problem: Problem) -> bool:
        """Whether a made-up value caused it, such as the name of a script that does not exist."""
        is_judged = problem.path in self._whole and not problem.is_unknown_key
        return problem.line is None and (is_judged or self._is_made_up(problem.text))


def _is_there(folder: Path, name: str) -> bool:
    return os.access(folder / Path(name).expanduser(), os.R_OK)
