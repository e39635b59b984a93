"""Whole files in folders, wherever those are. A subclass has only the single operations."""

import io
import secrets
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from contextlib import suppress
from typing import IO, NamedTuple

from metroline.connectors.servers.session import Refused, RefusedForGood, Session, WriteFile

#: By folder, the uploads that were cut off. They outlive their connection.
_leftovers: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=100))


class NoSuchFile(Refused):
    pass


class NotAllowed(Refused):
    pass


class FileInfo(NamedTuple):
    size: int
    #: Only ever compared with itself, as the clock that it comes from may be any.
    changed: int


def cut_to(name: str, most_bytes: int) -> str:
    return name.encode(errors="surrogateescape")[:most_bytes].decode(errors="ignore")


class FileSystem(Session, ABC):
    """Each operation raises Refused if the system has answered with an error."""

    @abstractmethod
    async def files_in(self, folder: str) -> dict[str, FileInfo]:
        """By name. Links are left out, since a sender could aim one at any file of ours."""

    @abstractmethod
    async def info(self, path: str) -> FileInfo | None: ...

    @abstractmethod
    async def download(self, path: str, into: IO[bytes]) -> None: ...

    @abstractmethod
    async def upload(self, path: str, content: bytes) -> None: ...

    @abstractmethod
    async def rename(self, old: str, new: str, replace: bool = False) -> None: ...

    @abstractmethod
    async def remove(self, path: str) -> None: ...

    @abstractmethod
    async def make_folder(self, path: str) -> None:
        """With those above it, unless it exists."""

    async def free_name(self, folder: str, name: str) -> str:
        """A path there, in whose place nothing would be overwritten."""
        await self.make_folder(folder)
        if not await self.info(path := f"{folder}/{name}"):
            return path
        stem, dot, suffix = name.rpartition(".") if "." in name else (name, "", "")
        return f"{folder}/{cut_to(stem, 200)}-{secrets.token_hex(4)}{dot}{suffix}"

    async def perform(self, request: WriteFile) -> None:
        """The file appears whole or not at all. A repeat that finds it there changes nothing."""
        path, content = f"{request.folder}/{request.name}", request.content
        if not request.replace and (there := await self.info(path)):
            earlier = io.BytesIO()
            if there.size == len(content):
                await self.download(path, earlier)
            if there.size == len(content) and earlier.getvalue() == content:
                return
            raise RefusedForGood(
                "a file of that name is there, with other content. Make the name unique, or set "
                "`replace: true`"
            )
        await self.make_folder(request.folder)
        await self._remove_leftovers(request.folder)
        unfinished = f"{request.folder}/.{secrets.token_hex(8)}.part"
        try:
            await self.upload(unfinished, content)
            await self.rename(unfinished, path, request.replace)
        except BaseException as error:
            _leftovers[request.folder].append(unfinished)
            if isinstance(error, Refused):
                await self._remove_leftovers(request.folder)
            raise

    async def _remove_leftovers(self, folder: str) -> None:
        while _leftovers[folder]:
            with suppress(Refused):  # It was never made, or stays as a hidden file.
                await self.remove(_leftovers[folder].pop())
