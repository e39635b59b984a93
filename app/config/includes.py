"""`include`: the files that a configuration names are merged into its document."""

import glob
import os
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from metroline.config.document import Document
from metroline.config.kept_files import matched_by
from metroline.config.model import Config
from metroline.config.problems import FileError, KeyPath, Problem
from metroline.core.suggestions import suggest

MAX_FILES = 1000
#: Besides the blocks at the top, these may be spread over several files.
_SHARED_BLOCKS = (("metro", "lines"), ("script", "events"))


class Pattern(NamedTuple):
    """An item of `include`, with the folder of the file that has it."""

    folder: Path
    text: str

    def matches(self) -> list[Path]:
        """A wildcard passes over hidden names, such as editors' locks and Kubernetes' `..data`."""
        if (kept := matched_by(self.folder / self.text)) is not None:
            return kept
        text = os.path.expanduser(self.text)  # noqa: PTH111 - It leaves an unknown user as it is.
        if os.path.isfile(self.folder / text):  # noqa: PTH113 - It takes a name that is too long.
            return [self.folder / text]
        names = glob.iglob(text, root_dir=self.folder, recursive=True)  # noqa: PTH207
        if text.endswith("*"):  # That would also match backups, scripts and tables.
            names = (name for name in names if name.lower().endswith((".yaml", ".yml")))
        files = (self.folder / name for name in names if not (self.folder / name).is_dir())
        return sorted(islice(files, MAX_FILES + 1))


def merge_included(main: Document, open: Callable[[Path], Document]) -> list[Pattern]:
    """Adds the mistakes of all files to those of `main`. Returns the patterns that it followed.

    A file is read once however often it is named, so files may include each other.
    """
    patterns, seen, waiting = [], {os.path.realpath(main.path)}, deque([main])
    while waiting:
        document = waiting.popleft()
        for place, pattern in _take_patterns(main, document):
            patterns.append(pattern)
            if not (files := pattern.matches()):
                main.problems.append(Problem(place, _why_none(pattern), file=document.path))
            for file in files:
                if (real := os.path.realpath(file)) in seen:
                    continue
                seen.add(real)
                if len(seen) > MAX_FILES:
                    text = f"makes more than {MAX_FILES:,} files. Narrow it, or join some of them."
                    main.refuse([Problem(place, text, file=document.path)])
                try:
                    waiting.append(included := open(file))
                except FileError as error:
                    main.problems.append(Problem((), error.text, error.line or 1, file=file))
                else:
                    _merge_file(main, included)
    return patterns


def _take_patterns(main: Document, document: Document) -> Iterator[tuple[KeyPath, Pattern]]:
    written = document.data.pop("include", None) if isinstance(document.data, dict) else None
    for index, text in enumerate(written if isinstance(written, list) else [written]):
        place: KeyPath = ("include", index) if isinstance(written, list) else ("include",)
        if any(one.path == place for one in document.problems):  # Its variable is not set.
            continue
        if isinstance(text, str) and text and "\0" not in text:
            yield place, Pattern(document.path.parent, text)
        elif text is not None:
            advice = 'must be a file or a pattern, such as "teams/*.yaml".'
            main.problems.append(Problem(place, advice, file=document.path))


def _why_none(pattern: Pattern) -> str:
    if os.path.isdir(pattern.folder / pattern.text):  # noqa: PTH112
        return f'is a folder. Write "{pattern.text.rstrip("/")}/*.yaml".'
    return f"no file matches {pattern.text} in {pattern.folder.absolute()}. Correct or remove it."


def _merge_file(main: Document, included: Document) -> None:
    main.included[included.path] = included
    main.problems += [one._replace(file=included.path) for one in included.problems]
    if not isinstance(included.data, dict | None):
        text = (
            "is included, so it must have blocks such as `consumers:`. If it is no part of the "
            "configuration, move it or narrow the pattern."
        )
        main.problems.append(Problem((), text, 1, file=included.path))
        return
    known = [field.alias or name for name, field in Config.model_fields.items()]
    for key, value in (included.data or {}).items():
        if key not in known:
            text = f"unknown key. {suggest(key, known)}"
            main.problems.append(_problem_in(included, (key,), text))
        elif key != "include":
            _merge(main, included, main.data, (key,), value)


def _merge(
    main: Document, included: Document, block: dict[str, Any], path: KeyPath, value: Any
) -> None:
    """No file overrides another, so their order never matters."""
    name, is_shared = str(path[-1]), len(path) == 1 or path in _SHARED_BLOCKS
    if name not in block or (is_shared and block[name] is None):
        block[name], main.sources[path] = value, included
    elif is_shared and value is None:
        pass
    elif is_shared and isinstance(value, dict) and isinstance(block[name], dict):
        for key, inner in value.items():
            _merge(main, included, block[name], (*path, key), inner)
    elif is_shared and dict in (type(value), type(block[name])):
        wrong = main.source_of(path) if isinstance(value, dict) else included
        main.problems.append(_problem_in(wrong, path, "must be a block of `key: value` lines."))
        if wrong is not included:
            block[name], main.sources[path] = value, included
    elif not (path[0] == "xml-namespaces" and value == block[name]):
        advice = "Rename or remove one of them." if isinstance(value, dict) else "Keep one of them."
        text = f"is also declared at {main.place_of(path)}. {advice}"
        main.problems.append(_problem_in(included, path, text))


def _problem_in(document: Document, path: KeyPath, text: str) -> Problem:
    return Problem(path, text, document.line_of(path), file=document.path)
