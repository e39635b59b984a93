"""The records of a file. All are made before the first is written, so a bad file writes none."""

import asyncio
import io
import os
from collections.abc import AsyncIterator, Iterator
from itertools import islice
from typing import IO, NamedTuple

import msgspec

from metroline.core.errors import Failure, UndecodableValue
from metroline.formats.csv_rows import InvalidCsv, numbered_lines
from metroline.formats.csv_table import JsonRow
from metroline.formats.documents import write_json
from metroline.kafka.records import Outgoing
from metroline.sources.source import Records, Source

#: What a topic takes on Kafka's defaults. A larger row would be refused in the middle of its file.
LARGEST_ROW = 1_000_000
LARGEST_RECORD = 32 << 20
#: Flows share the event loop.
ROWS_A_TURN = 500
BYTES_A_TURN = 1 << 20


class Entry(NamedTuple):
    """A row that has its key, or else says why it goes to `bad-rows`."""

    line: int
    key: bytes | None
    value: bytes
    fault: str | None


_read_entries = msgspec.msgpack.Decoder(list[Entry]).decode


class FileRecords:
    def __init__(self, source: Source, name: str, id: str) -> None:
        """`id` tells this arrival of the file from any other."""
        self._source, self._settings = source, source.settings
        self._name = os.fsencode(name)
        self._headers = [("file.name", self._name), ("file.id", id.encode())]
        self._bad_rows = source.settings.csv.bad_rows if source.settings.csv else None
        #: So far, by `record_of`.
        self.rows = self.bad_rows = 0
        self.largest_row = LARGEST_ROW

    def entries(self, file: io.BufferedReader) -> Iterator[Entry]:
        """Raises a Failure that quotes nothing of the file."""
        number, has_key = 0, self._settings.key
        for line, value, fault in self._rows(file):
            key: bytes | None = self._name
            if has_key and not fault:
                try:
                    key = self._source.record(key, value, self._headers_of(number + 1, line)).key
                except Failure as failure:
                    fault = InvalidCsv(line, failure.discreet)
            if fault and not self._bad_rows:
                raise fault
            number += not fault
            yield Entry(line, key, value, fault.message if fault else None)

    def _rows(self, file: io.BufferedReader) -> Iterator[JsonRow]:
        files, csv = self._settings.files, self._settings.csv
        assert files
        if not (csv or files.lines):
            if len(content := file.read(LARGEST_RECORD + 1)) > LARGEST_RECORD:
                raise UndecodableValue(
                    f"it is larger than the {LARGEST_RECORD >> 20} MB of one record. "
                    "Set `lines` or `csv`"
                )
            yield JsonRow(1, content)
            return
        lines = (JsonRow(at, text.encode()) for at, text in numbered_lines(file, files.encoding))
        for row in csv.layout.read(file) if csv else lines:
            if len(row.json) > (most := self.largest_row):
                raise InvalidCsv(row.line, f"it is larger than the {most:,} bytes of a record")
            yield row

    def _headers_of(self, number: int, line: int) -> list[tuple[str, bytes]]:
        return [*self._headers, ("file.row", b"%d" % number), ("file.line", b"%d" % line)]

    def record_of(self, entry: Entry) -> tuple[str, Outgoing]:
        """Call it for each entry in turn."""
        line, key, value, fault = entry
        if fault:
            assert self._bad_rows
            self.bad_rows += 1
            headers = [*self._headers, ("file.line", b"%d" % line), ("file.error", fault.encode())]
            return self._bad_rows, Outgoing(key, value, headers)
        self.rows += 1
        return self._settings.to, Outgoing(key, value, self._headers_of(self.rows, line))

    def ending(self) -> Records:
        if not (topic := self._settings.finished):
            return []
        told = {"file": self._name.decode(errors="backslashreplace"), "rows": self.rows}
        headers = [*self._headers, ("file.bad-rows", b"%d" % self.bad_rows)]
        return [(topic, Outgoing(self._name, write_json(told), headers))]


def _turn_of(entries: Iterator[Entry]) -> list[Entry]:
    turn, size = [], 0
    for entry in islice(entries, ROWS_A_TURN):
        turn.append(entry)
        if (size := size + len(entry.value)) > BYTES_A_TURN:
            break
    return turn


async def spool(entries: Iterator[Entry], into: IO[bytes]) -> None:
    """Memory holds only a few of them at a time."""
    while turn := _turn_of(entries):
        packed = msgspec.msgpack.encode(turn)
        into.write(len(packed).to_bytes(4) + packed)
        await asyncio.sleep(0)
    into.seek(0)


async def spooled(file: IO[bytes]) -> AsyncIterator[tuple[list[Entry], int]]:
    """With their bytes."""
    while size := int.from_bytes(file.read(4)):
        yield _read_entries(file.read(size)), size
        await asyncio.sleep(0)
