"""One partition of a table in RocksDB. It holds only what is committed, and may be lost."""

import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple, NoReturn

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    Options,
    Rdict,
    RdictIter,
    ReadOptions,
    WriteBatch,
)

from metroline.kafka.records import HeldUp

log = logging.getLogger(__name__)

#: None deletes the key.
Changes = Mapping[bytes, bytes | None]
Item = tuple[bytes, bytes]

_CACHE = Cache(16 << 20)  # For all partitions together.
_SMALL_CACHE = Cache(4 << 20)
_INDEXED_AT_ONCE = 1000
_SIGNS_OF_DAMAGE = ("Corruption", "No such file")


class Indexes(NamedTuple):
    """Entries that the disk derives from a record. They are never logged."""

    of: Callable[[bytes, bytes], Iterable[Item]] = lambda key, value: ()
    #: The first bytes of the keys whose entries depend on the value too.
    by_value: bytes = b""
    #: Those of them whose value can be replaced by one with other entries.
    changing: bytes = b""


def end_of(prefix: bytes) -> bytes:
    """The least key that is greater than all that start with `prefix`."""
    stem = prefix.rstrip(b"\xff")
    return stem[:-1] + bytes([stem[-1] + 1])


def _options(is_small: bool) -> Options:
    blocks = BlockBasedOptions()
    blocks.set_block_cache(_SMALL_CACHE if is_small else _CACHE)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_bloom_filter(10, False)
    # In one piece, a large file's filter would not fit the cache, and be read again at every get.
    blocks.set_index_type(BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    options = Options(raw_mode=True)
    options.set_block_based_table_factory(blocks)
    options.set_write_buffer_size(512 << 10 if is_small else 2 << 20)
    if is_small:
        options.set_max_bytes_for_level_base(4 << 20)  # Or every few flushes rewrite all the rest.
        options.set_writable_file_max_buffer_size(64 << 10)
        options.set_compaction_readahead_size(64 << 10)
    options.set_target_file_size_base(4 << 20)  # A compaction then rewrites only what has changed.
    # Most gets are for a key that is not there.
    options.set_memtable_whole_key_filtering(True)
    options.set_memtable_prefix_bloom_ratio(0.02)
    options.set_max_open_files(32)
    options.set_keep_log_file_num(2)
    # A queue deletes all that it writes, and a seek steps over every delete not yet compacted.
    options.add_compact_on_deletion_collector_factory(1000, 500, 0.5)
    return options


class StateStore:
    """Whatever goes wrong raises HeldUp. A damaged disk is empty when it is next opened."""

    def __init__(self, path: Path, indexes: Indexes, is_small: bool = False) -> None:
        """A small one takes less memory, for a worker that may have one for each partition."""
        self._is_small = is_small
        self._path = path
        self._indexes = indexes
        self._is_damaged = False
        #: For a prefix, a key before which there is none.
        self._floors: dict[bytes, bytes] = {}
        #: Is called with -1 before each write, and with 1 after it.
        self.watcher: Callable[[StateStore, Changes, int], None] = lambda store, changes, sign: None
        try:
            self._open()
        except HeldUp as error:
            if not self._is_damaged:
                raise
            log.warning("%s", error)
            self._discard()
            self._open()

    def _open(self) -> None:
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            # Without `column_families`, one that exists is opened with no filter and its own cache.
            families = {"default": _options(self._is_small)}
            self._db = Rdict(str(self._path), _options(self._is_small), column_families=families)
        except Exception as error:  # noqa: BLE001 - rocksdict has no finer types.
            self._fail(error)

    def _fail(self, error: Exception) -> NoReturn:
        self._is_damaged = any(sign in str(error) for sign in _SIGNS_OF_DAMAGE)
        cause = str(error).rpartition(": ")[2]
        if "lock" in str(error).lower().split():
            cause = "another worker has it open. Give each worker its own data-dir"
        state = "is damaged, and will be rebuilt" if self._is_damaged else "cannot be used"
        raise HeldUp(f"{self._path} {state}: {cause}") from None

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:  # noqa: BLE001
            self._fail(error)
        return value

    def items(self, start: bytes, end: bytes, has_values: bool = True) -> Iterator[Item]:
        """Never keep this across an await: it holds the database open."""
        bounds = ReadOptions()
        bounds.set_iterate_upper_bound(end)  # Or a seek walks the neighbours' deletes too.
        cursor = self._db.iter(bounds)
        cursor.seek(start)
        while cursor.valid():
            yield cursor.key(), cursor.value() if has_values else b""
            cursor.next()
        self._check(cursor)

    def backwards(self, start: bytes, end: bytes) -> Iterator[Item]:
        """Like `items`, from the last. In rocksdict, a lower bound does not end an iteration."""
        bounds = ReadOptions()
        bounds.set_iterate_upper_bound(end)
        cursor = self._db.iter(bounds)
        cursor.seek_to_last()
        while cursor.valid() and cursor.key() >= start:
            yield cursor.key(), cursor.value()
            cursor.prev()
        self._check(cursor)

    def _check(self, cursor: RdictIter) -> None:
        try:
            cursor.status()  # Damage looks like the end.
        except Exception as error:  # noqa: BLE001
            self._fail(error)

    def under(self, prefix: bytes) -> Iterator[Item]:
        return self.items(prefix, end_of(prefix))

    def head(self, prefix: bytes, end: bytes = b"") -> Iterator[Item]:
        """Like `under`, for a queue: it does not walk over what has been deleted at its front.

        Under a prefix of more than one byte, each new key must be greater than those before it.
        """
        start, end = self._floors.get(prefix, prefix), end or end_of(prefix)
        items = self.items(start, end) if start < end else iter(())
        if first := next(items, None):
            self._floors[prefix] = first[0]
            yield first
            yield from items
        elif len(prefix) == 1:
            self._floors[prefix] = max(start, end)

    def write(self, changes: Changes, defers: bool = False) -> None:
        """If it `defers`, `changing` keys get no entries until `index_the_deferred` has ended."""
        batch, floors = WriteBatch(raw_mode=True), self._floors
        index, by_value, changing = self._indexes
        put, delete = batch.put, batch.delete
        puts: list[Item] = []
        for key, value in changes.items():
            if value is None:
                delete(key)
            else:
                puts.append((key, value))
            is_changing = key[0] in changing
            if defers and is_changing:
                continue
            new = () if value is None else index(key, value)
            if value is None or is_changing:
                stored = self.get(key) if key[0] in by_value else None
                old = index(key, stored or b"")
                if stored and value:  # The entries that stay are not written again.
                    before, after = set(old), set(new)
                    old, new = before - after, after - before
                for entry, _ in old:
                    delete(entry)
            puts += new
        for entry, content in puts:  # Last, as a new key can have a deleted one's entries.
            put(entry, content)
            if floors and entry < floors.get(entry[:1], b""):
                floors[entry[:1]] = entry
        self.watcher(self, changes, -1)
        try:
            self._db.write(batch)
        except Exception as error:  # noqa: BLE001
            self._fail(error)
        self.watcher(self, changes, 1)

    def index_the_deferred(self) -> Iterator[None]:
        """A few at each step. Each key is then indexed once, however often it had changed."""
        for kind in self._indexes.changing:
            start, end = bytes([kind]), end_of(bytes([kind]))
            while items := list(islice(self.items(start, end), _INDEXED_AT_ONCE)):
                self.write(dict(entry for item in items for entry in self._indexes.of(*item)))
                start = items[-1][0] + b"\0"
                yield

    def wipe(self) -> None:
        self._is_damaged = True
        self.close()
        self._open()

    def close(self) -> None:
        try:
            self._db.close()
        except Exception as error:  # noqa: BLE001 - What was not flushed is in the changelog.
            log.warning("%s was not closed cleanly: %s", self._path, error)
        if self._is_damaged:
            self._discard()

    def _discard(self) -> None:
        # Renamed first: a crash must not leave half a database under the real name.
        discarded = self._path.with_name(f"{self._path.name}.discarded")
        shutil.rmtree(discarded, ignore_errors=True)
        if self._path.exists():
            shutil.rmtree(self._path.rename(discarded))
        self._is_damaged = False
        self._floors.clear()
