"""Folders of this machine. One may be a network's share that hangs, so threads do the work."""

import asyncio
import errno
import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, TypeVar

from metroline.connectors.servers.file_system import FileInfo, FileSystem, NoSuchFile, NotAllowed
from metroline.connectors.servers.session import Refused
from metroline.core.threads import Threads

T = TypeVar("T")

_threads = Threads(8, "disk")


async def _do(what: str, job: Callable[[], T]) -> T:
    try:
        return await asyncio.wrap_future(_threads.submit(job))
    except OSError as error:
        kind = {errno.ENOENT: NoSuchFile, errno.EACCES: NotAllowed}.get(error.errno or 0, Refused)
        raise kind(f"cannot {what}: {error.strerror}") from None


def _info(status: os.stat_result) -> FileInfo:
    return FileInfo(status.st_size, status.st_mtime_ns)


class LocalDisk(FileSystem):
    async def files_in(self, folder: str) -> dict[str, FileInfo]:
        def look() -> dict[str, FileInfo]:
            found = {}
            with os.scandir(folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):  # Its sender has just renamed it.
                        if entry.is_file(follow_symlinks=False):
                            found[entry.name] = _info(entry.stat())
            return found

        return await _do(f"list {folder}", look)

    async def info(self, path: str) -> FileInfo | None:
        try:
            return _info(await _do("look at the file", Path(path).lstat))
        except NoSuchFile:
            return None

    async def download(self, path: str, into: IO[bytes]) -> None:
        def copy() -> None:
            with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW), "rb") as file:
                shutil.copyfileobj(file, into, 1 << 20)

        await _do("read the file", copy)

    async def upload(self, path: str, content: bytes) -> None:
        def write() -> None:
            with Path(path).open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())

        await _do("write the file", write)

    async def rename(self, old: str, new: str, replace: bool = False) -> None:
        await _do(
            f"move the file to {Path(new).parent}", lambda: _move(Path(old), Path(new), replace)
        )

    async def remove(self, path: str) -> None:
        await _do("remove the file", Path(path).unlink)

    async def make_folder(self, path: str) -> None:
        await _do(f"make {path}", lambda: Path(path).mkdir(parents=True, exist_ok=True))


def _move(old: Path, new: Path, replace: bool) -> None:
    if replace:
        old.replace(new)
    else:
        try:
            _link_or_copy(old, new)
            old.unlink()
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOENT):
                new.unlink(missing_ok=True)  # Or each further try would leave another copy.
            raise
    folder = os.open(new.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _link_or_copy(old: Path, new: Path) -> None:
    try:
        os.link(old, new)  # Unlike a rename, this never overwrites what another has written.
    except OSError as error:
        if error.errno in (errno.EEXIST, errno.ENOENT):
            raise
        # It is another disk, or one that has no links. The copy too must appear whole.
        copy = new.with_name(f".{secrets.token_hex(8)}.part")
        try:
            shutil.copy2(old, copy)
            with copy.open("rb") as written:
                os.fsync(written.fileno())
            copy.rename(new)
        finally:
            copy.unlink(missing_ok=True)
