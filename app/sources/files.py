"""A folder's files, each read once it is complete, and moved once Kafka has all of it."""

import asyncio
import hashlib
import logging
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import msgspec

from metroline.config.model import Config
from metroline.config.topic_settings import SIZE_LIMIT
from metroline.connectors.servers.file_system import (
    FileInfo,
    FileSystem,
    NoSuchFile,
    NotAllowed,
    cut_to,
)
from metroline.connectors.servers.session import Refused, WriteFile
from metroline.core import clock
from metroline.core.errors import Failure, UndecodableValue
from metroline.core.threads import in_thread
from metroline.formats.csv_rows import as_file
from metroline.kafka.producer import NotWritten, RecordTooLarge
from metroline.sources.file_records import FileRecords, spool, spooled
from metroline.sources.owned import OwnedSource
from metroline.sources.source import Arrival, Records
from metroline.sources.writer import SourceWriter

log = logging.getLogger(__name__)

#: For its key, its headers and its batch.
RECORD_OVERHEAD = 512
ROWS_A_TRANSACTION = 10_000
BYTES_A_TRANSACTION = 4 << 20
#: For a file's copy and its rows as JSON, as a multiple of its size.
ROOM_FACTOR = 4
#: Before a file that could not be fetched or moved is tried again.
RETRY_SECONDS = 10.0
#: How long a file that was taken away half read can be put back, to go on where it was.
UNFINISHED_SECONDS = 7 * 86_400
#: Clients upload under such names, and rename when they are done.
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".crdownload")


class Progress(msgspec.Struct):
    """Of one file with one content. In the position, it is named `file DIGEST NAME`."""

    id: str
    size: int
    changed: int
    #: In seconds since 1970.
    began: float
    #: The last one whose row is committed.
    line: int = 0
    is_finished: bool = False


class Files(OwnedSource):
    def __init__(self, name: str, config: Config, folder: Path) -> None:
        """Local paths are relative to `folder`."""
        super().__init__(name, config)
        assert self.settings.files
        self._files = files = self.settings.files
        self.folder, self.done, self.failed = (
            path if files.server else str(folder.absolute() / path)
            for path in (files.folder, files.done_folder, files.failed_folder)
        )
        #: By name: how the file was last seen, and from when it may be read if it stays so.
        self._seen: dict[str, tuple[FileInfo, float]] = {}
        #: By name, why a file is still there.
        self._unmoved: dict[str, str] = {}

    @property
    def place(self) -> str:
        files = self._files
        return f"{f'{files.server}:' if files.server else ''}{files.folder}/{files.pattern}"

    def play(self, arrival: Arrival) -> Records:
        if arrival.name and not self._is_wanted(arrival.name):
            raise Failure(f"it would not read a file of that name, by {self._files.pattern}")
        file = FileRecords(self, arrival.name or "played", secrets.token_hex(8))
        return [*map(file.record_of, file.entries(as_file(arrival.content))), *file.ending()]

    async def run(self, writer: SourceWriter) -> None:
        self._seen.clear()  # Whether a file has changed meanwhile is not known.
        while True:
            async with self.server.session() as system:
                found = await system.files_in(self.folder)
                await self._forget_those_gone(writer, found)
                for name in self._complete(found, writer):
                    if not self.trouble:  # Or this file may be why the last run has failed.
                        self.is_working(self._why_unwell(writer, found))
                    try:
                        await self._take(system, writer, name, found)
                    except NotWritten as refusal:
                        refusal.add_context(name)
                        raise
                self.is_working(self._why_unwell(writer, found))
            await asyncio.sleep(self._files.every.total_seconds())

    def _why_unwell(self, writer: SourceWriter, found: dict[str, FileInfo]) -> str | None:
        for _, name, progress in _progresses(writer):
            there = found.get(name)
            if not progress.is_finished and (not there or there.size != progress.size):
                return (
                    f"{name} was removed or changed when its rows up to line {progress.line:,} "
                    "were written. Put it back as it was, to have the rest read"
                )
        return next((f"{name}: {why}" for name, why in self._unmoved.items()), None)

    async def _forget_those_gone(self, writer: SourceWriter, found: dict[str, FileInfo]) -> None:
        """Its worker has stopped between moving a file and noting that."""
        self._unmoved = {name: why for name, why in self._unmoved.items() if name in found}
        gone = [
            key
            for key, name, one in _progresses(writer)
            if (
                name not in found
                if one.is_finished
                else clock.time() - one.began > UNFINISHED_SECONDS
            )
        ]
        await writer.commit([], dict.fromkeys(gone))

    def _complete(self, found: dict[str, FileInfo], writer: SourceWriter) -> list[str]:
        """The oldest first. A file's date counts for nothing else."""
        files, now, earlier = self._files, clock.monotonic(), self._seen
        due = now if files.ready else now + files.settle.total_seconds()
        self._seen = {
            name: earlier[name] if name in earlier and earlier[name][0] == info else (info, due)
            for name, info in found.items()
            if self._is_wanted(name)
        }
        begun = {(name, (one.size, one.changed)) for _, name, one in _progresses(writer)}
        complete = [
            name
            for name, (info, at) in self._seen.items()
            if ((name, info) in begun and name not in self._unmoved)
            or (
                at <= now
                and (not files.ready or (name, info) in begun or self._marker(name, found))
            )
        ]
        return sorted(complete, key=lambda name: (found[name].changed, name))

    def _is_wanted(self, name: str) -> bool:
        name, pattern, ready = name.lower(), self._files.pattern.lower(), self._files.ready
        is_unfinished = name.endswith(_UNFINISHED) and not pattern.endswith(_UNFINISHED)
        is_other = name.startswith((".", "~$")) or (ready and name.endswith(ready.lower()))
        return fnmatchcase(name, pattern) and not (is_unfinished or is_other)

    def _marker(self, name: str, found: dict[str, FileInfo]) -> str | None:
        """Both a.csv.ok and a.ok are that of a.csv."""
        if not (suffix := self._files.ready):
            return None
        forms = (suffix, suffix.lower(), suffix.upper())
        markers = (one + form for one in (name, _stem(name)) for form in forms)
        return next((one for one in markers if one in found), None)

    async def _take(
        self, system: FileSystem, writer: SourceWriter, name: str, found: dict[str, FileInfo]
    ) -> None:
        path, info = f"{self.folder}/{name}", found[name]
        key, cause, target = None, None, self.done
        try:
            key = await self._read(system, writer, name, info)
        except NoSuchFile:
            return
        except (UndecodableValue, Refused) as failure:
            is_begun = any(its == name for _, its, _ in _progresses(writer))
            if isinstance(failure, Refused) and (is_begun or not isinstance(failure, NotAllowed)):
                self._try_later(name, info, failure)  # The fault may pass, or not be the file's.
                return
            cause, target = failure.discreet, self.failed
        try:
            if await system.info(path) != info:
                if key:
                    self.note_error(
                        f"{name} has changed since it was read, and is read again as a new file. "
                        "If its sender had only stalled, raise `settle` or use `ready`"
                    )
                return
            moved = await system.free_name(target, name)
            if cause:
                text = f"{cause}.\n".encode(errors="backslashreplace")
                note = f"{cut_to(moved.rpartition('/')[2], 240)}.error.txt"
                await system.perform(WriteFile(target, note, text, replace=True))
            await self._remove_marker(system, name, found)
            await system.rename(path, moved)
        except Refused as refusal:
            self._try_later(name, info, refusal)
            return
        del found[name]
        self._seen.pop(name, None)
        self._unmoved.pop(name, None)
        if cause:
            self.refused += 1
            self.note_error(f"{name} was moved to {target}: {cause}")
        elif key:
            await writer.commit([], {key: None})

    def _try_later(self, name: str, info: FileInfo, refusal: Refused) -> None:
        self._unmoved[name] = refusal.discreet
        self._seen[name] = (info, clock.monotonic() + RETRY_SECONDS)

    async def _remove_marker(
        self, system: FileSystem, name: str, found: dict[str, FileInfo]
    ) -> None:
        """Before its file. Left behind, it would have the next of that name read too early."""
        marker = self._marker(name, found)
        is_its_own, stem = (marker or "")[: -len(self._files.ready or "")] == name, _stem(name)
        others = () if is_its_own else (n for n in self._seen if n.startswith(stem) and n != name)
        if marker and not any(self._marker(one, found) == marker for one in others):
            with suppress(NoSuchFile):
                await system.remove(f"{self.folder}/{marker}")

    async def _read(
        self, system: FileSystem, writer: SourceWriter, name: str, info: FileInfo
    ) -> str | None:
        """Its name in the position. It is read from a copy, which cannot change meanwhile."""
        with self._scratch(info) as copy, self._scratch(info) as rows:
            await system.download(path := f"{self.folder}/{name}", copy)
            if await system.info(path) != info:
                raise NoSuchFile
            copy.seek(0)
            digest = await in_thread(partial(hashlib.file_digest, copy, "sha256"))
            key = f"file {digest.hexdigest()} {name}"
            progress = Progress(secrets.token_hex(8), *info, clock.time())
            if stored := writer.position.get(key):
                progress = msgspec.json.decode(stored, type=Progress)
            if progress.is_finished:
                return key
            copy.seek(0)
            file, topic = FileRecords(self, name, progress.id), self.settings.to
            if most := (await writer.admin.setting(SIZE_LIMIT, [topic])).get(topic):
                file.largest_row = min(file.largest_row, int(most) - RECORD_OVERHEAD)
            await spool(file.entries(copy), rows)
            await self._write(writer, file, rows, key, progress)
        log.info("%s has read %s: %d records", self.name, name, file.rows)
        self.refused += file.bad_rows
        return key

    def _scratch(self, info: FileInfo) -> Any:
        """A full disk of ours must not send a good file to `failed`."""
        folder, needed = self.config.data_dir, ROOM_FACTOR * info.size
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if shutil.disk_usage(folder).free <= needed:
                raise Failure(f"a file needs {needed >> 20:,} MB of room in data-dir")
            return TemporaryFile(dir=folder)
        except OSError as error:
            raise Failure(f"cannot write to data-dir: {error.strerror}") from None

    async def _write(
        self, writer: SourceWriter, file: FileRecords, rows: IO[bytes], key: str, progress: Progress
    ) -> None:
        records: Records = []
        size, written_up_to = 0, progress.line
        async for entries, packed in spooled(rows):
            made = list(map(file.record_of, entries))
            if entries[-1].line <= written_up_to:
                continue
            if len(records) >= ROWS_A_TRANSACTION or size >= BYTES_A_TRANSACTION:
                await writer.commit(records, {key: msgspec.json.encode(progress)})
                records, size = [], 0
                if not self._unmoved:
                    self.is_working()
            records += made[sum(one.line <= written_up_to for one in entries) :]
            size, progress.line = size + packed, entries[-1].line
        progress.is_finished = True
        try:
            await writer.commit(records + file.ending(), {key: msgspec.json.encode(progress)})
        except RecordTooLarge as refusal:
            if self.settings.csv or self._files.lines:
                raise
            raise UndecodableValue(f"{refusal.message}. Or set `lines` or `csv`") from None


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _progresses(writer: SourceWriter) -> Iterator[tuple[str, str, Progress]]:
    for key, stored in writer.position.items():
        if key.startswith("file "):
            yield key, key.split(" ", 2)[2], msgspec.json.decode(stored, type=Progress)
