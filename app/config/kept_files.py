"""Copies of the files that a worker runs, for a process that starts again beside its siblings.

The files themselves may have been edited since, and be wrong or not yet meant to run.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from hashlib import blake2b
from pathlib import Path

import msgspec

_INDEX = "index.json"


class _Index(msgspec.Struct):
    #: By a file's path, that of its copy.
    copies: dict[str, str] = {}
    #: By a pattern of `include`, what it has matched.
    matches: dict[str, list[str]] = {}


_in_use: ContextVar[_Index | None] = ContextVar("kept files", default=None)


def to_read(path: Path) -> Path:
    """The file itself, or its copy while those are in use."""
    index = _in_use.get()
    return Path(index.copies.get(os.path.normpath(path.absolute()), path)) if index else path


def matched_by(pattern: Path) -> list[Path] | None:
    """None unless the copies are in use."""
    names = index.matches.get(str(pattern)) if (index := _in_use.get()) else None
    return None if names is None else list(map(Path, names))


def keep(folder: Path, files: Iterable[Path], matches: Mapping[Path, list[Path]]) -> None:
    """Several processes may do this at once. Raises an OSError."""
    folder.mkdir(exist_ok=True)
    index = _Index(matches={str(one): list(map(str, its)) for one, its in matches.items()})
    for file in files:
        if file.suffix != ".py":  # Python imports the file itself, so the version must be of that.
            content = file.read_bytes()
            _write(copy := folder / blake2b(content, digest_size=16).hexdigest(), content)
            index.copies[os.path.normpath(file.absolute())] = str(copy)
    _write(folder / _INDEX, msgspec.json.encode(index))
    for copy in folder.iterdir():
        if not copy.suffix and str(copy) not in index.copies.values():
            copy.unlink(missing_ok=True)


def _write(file: Path, content: bytes) -> None:
    (part := file.with_suffix(f".{os.getpid()}")).write_bytes(content)
    part.replace(file)


@contextmanager
def using(folder: Path) -> Iterator[None]:
    """Raises FileNotFoundError if none were kept."""
    token = _in_use.set(msgspec.json.decode((folder / _INDEX).read_bytes(), type=_Index))
    try:
        yield
    finally:
        _in_use.reset(token)
