"""Folders on an SFTP server, whose host key must be the one that was configured."""

import asyncio
from collections.abc import Awaitable
from pathlib import Path
from typing import IO, TypeVar

import asyncssh

from metroline.config.servers import ServerSettings
from metroline.connectors.servers.file_system import FileInfo, FileSystem, NoSuchFile, NotAllowed
from metroline.connectors.servers.session import Refused, ServerDown

T = TypeVar("T")

BLOCK_BYTES = 1 << 20
KEEP_ALIVE_SECONDS = 10
_REFUSALS: dict[int, type[Refused]] = {
    asyncssh.FX_NO_SUCH_FILE: NoSuchFile,
    asyncssh.FX_NO_SUCH_PATH: NoSuchFile,
    asyncssh.FX_PERMISSION_DENIED: NotAllowed,
}


class _HostCheck(asyncssh.SSHClient):
    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self.seen = ""

    def validate_host_public_key(
        self, host: str, addr: str, port: int, key: asyncssh.SSHKey
    ) -> bool:
        """It is asked about a key that is not among the known ones."""
        self.seen = key.get_fingerprint()
        return self.seen == self._fingerprint


def _host_keys(written: str, folder: Path) -> list[asyncssh.SSHKey]:
    """Each line may be as in a .pub file, or as `ssh-keyscan` prints it."""
    if not written or written.startswith("SHA256:"):
        return []
    text = written if " AAAA" in written else (folder / written).read_text()
    keys = []
    for words in map(str.split, text.splitlines()):
        at = next((at for at, word in enumerate(words) if word.startswith("AAAA")), 0)
        if at and not words[0].startswith(("#", "@")):
            keys.append(asyncssh.import_public_key(" ".join(words[at - 1 : at + 1])))
    return keys


def _info(attributes: asyncssh.SFTPAttrs) -> FileInfo:
    return FileInfo(attributes.size or 0, attributes.mtime or 0)


class Sftp(FileSystem):
    ERRORS = (OSError, asyncssh.Error)

    def __init__(self, settings: ServerSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._connection: asyncssh.SSHClientConnection | None = None

    async def open(self) -> None:
        settings, written = self._settings, (self._settings.host_key or "").strip()
        try:
            known = _host_keys(written, self._folder)
        except (OSError, ValueError):
            raise ServerDown("its host-key is no public key, fingerprint or file of keys") from None
        try:
            file = settings.key_file
            ours = [asyncssh.read_private_key(file, settings.key_secret)] if file else None
        except ValueError as error:
            raise ServerDown(f"its key-file cannot be read: {error}") from None
        check = _HostCheck(written)
        try:
            self._connection = await asyncssh.connect(
                settings.host,
                settings.port,
                username=settings.user or "",
                password=settings.secret,
                client_keys=ours,
                client_factory=lambda: check,
                known_hosts=(known, [], []),
                # With only a fingerprint, the server's key must be the one that `ssh` would show.
                server_host_key_algs=() if known else "^ssh-ed25519,ecdsa-sha2-nistp256",
                config=None,
                agent_path=None,
                gss_host=None,
                keepalive_interval=KEEP_ALIVE_SECONDS,
            )
        except asyncssh.HostKeyNotVerifiable:
            why = "is not the configured one" if written else "is not known"
            text = f"its host key {why}. It shows {check.seen or 'another'}"
            raise ServerDown(f"{text}. If its owner confirms that, set it as host-key") from None
        self._client = await self._connection.start_sftp_client(path_errors="surrogateescape")

    @property
    def is_open(self) -> bool:
        return bool(self._connection and not self._connection.is_closed())

    async def _do(self, what: str, work: Awaitable[T]) -> T:
        """Cancelled, the library waits for the server to close the handle. So we hang up."""
        seconds, connection = self._settings.timeout.total_seconds(), self._connection
        loop = asyncio.get_running_loop()
        timer = loop.call_later(seconds, connection.abort if connection else bool)
        try:
            return await work
        except (asyncssh.SFTPConnectionLost, asyncssh.SFTPNoConnection):
            if loop.time() >= timer.when():
                raise TimeoutError from None
            raise
        except asyncssh.SFTPError as error:
            raise _REFUSALS.get(error.code, Refused)(f"cannot {what}: {error.reason}") from None
        finally:
            timer.cancel()

    async def files_in(self, folder: str) -> dict[str, FileInfo]:
        entries = await self._do(f"list {folder}", self._client.readdir(folder))
        return {
            name: _info(one.attrs)
            for one in entries
            if one.attrs.type == asyncssh.FILEXFER_TYPE_REGULAR
            and "/" not in (name := str(one.filename))
        }

    async def info(self, path: str) -> FileInfo | None:
        try:
            return _info(await self._do("look at the file", self._client.lstat(path)))
        except NoSuchFile:
            return None

    async def download(self, path: str, into: IO[bytes]) -> None:
        file = await self._do("read the file", self._client.open(path, "rb"))
        try:
            while block := await self._do("read the file", file.read(BLOCK_BYTES)):
                assert isinstance(block, bytes)
                into.write(block)
        finally:
            await self._do("read the file", file.close())

    async def upload(self, path: str, content: bytes) -> None:
        async def write() -> None:
            async with self._client.open(path, "wb") as file:
                await file.write(content)

        await self._do("write the file", write())

    async def rename(self, old: str, new: str, replace: bool = False) -> None:
        async def overwrite() -> None:
            try:
                await self._client.posix_rename(old, new)
            except asyncssh.SFTPOpUnsupported:  # Only OpenSSH's extension does it in one step.
                await self._client.remove(new)
                await self._client.rename(old, new)

        is_there = replace and await self.info(new)
        work = overwrite() if is_there else self._client.rename(old, new)
        await self._do(f"move the file to {new.rpartition('/')[0]}", work)

    async def remove(self, path: str) -> None:
        await self._do("remove the file", self._client.remove(path))

    async def make_folder(self, path: str) -> None:
        if not await self.info(path):
            await self._do(f"make {path}", self._client.makedirs(path, exist_ok=True))

    async def close(self) -> None:
        if connection := self._connection:
            self._connection = None
            connection.close()


SESSION = Sftp
