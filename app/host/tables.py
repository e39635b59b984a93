"""Shows Metro's lines and the dead letters as Faust tables, for a user's agents and pages."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

import faust
import msgspec
from faust.stores.base import Store

from metroline.agents.table import Table
from metroline.runtime import Agents
from metroline.tables.browse import PartitionMoved
from metroline.tables.dead_letters import view as letters
from metroline.tables.metro import view as metro


class NotHere(Exception):
    """The key's partition is not on this worker, so whether the key is there is not known."""


class _Committed(Mapping[str, Any]):
    def __init__(self, find: Callable[[str], object], keys: Callable[[], Iterator[str]]) -> None:
        self._find = find
        self._keys = keys

    def __getitem__(self, key: str) -> Any:
        try:
            found = self._find(key)
        except PartitionMoved:
            raise NotHere("This worker does not have that key's partition now.") from None
        if not found:
            raise KeyError(key)
        return msgspec.to_builtins(found)

    def __iter__(self) -> Iterator[str]:
        return self._keys()

    def __len__(self) -> int:
        return sum(1 for _ in self)


class ReadOnlyStore(Store[str, Any]):
    """What is committed on this worker's partitions. Values are as the HTTP API shows them."""

    data: Any

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{self.table_name} is changed only by flows and by the API.")

    __setitem__ = __delitem__ = apply_changelog_batch = reset_state = _refuse
    backup_partition = restore_backup = _refuse


class ReadOnlyTable(faust.Table[str, Any]):
    store: ReadOnlyStore

    @property
    def data(self) -> ReadOnlyStore:  # type: ignore[override]
        return self.store

    def on_key_set(self, key: str, value: Any) -> None:
        self.store[key] = value  # Before Faust would write to the changelog.

    def on_key_del(self, key: str) -> None:
        del self.store[key]


def declare_tables(app: faust.App, agents: Agents) -> None:
    def declare(name: str, help: str, of: Table, find: Any, local_keys: Any) -> None:
        table = ReadOnlyTable(app, name=name, help=help, changelog_topic=app.topic(of.changelog))
        table.store = store = ReadOnlyStore("rocksdb://", app, table)
        store.data = _Committed(partial(find, of.stores, of.partitions), local_keys)
        app.tables.add(table)

    for line in agents.config.metro.lines if agents.metro else ():
        assert agents.metro
        of, help = agents.metro.table, "A Metro line: what is parked or waiting, by correlation."
        find, keys = partial(metro.under, line), partial(metro.correlations, line, of.stores)
        declare(line, help, of, find, keys)
    of, owners = agents.letters.table, agents.letters.owners
    name = "metroline.dead-letters" if "dead-letters" in app.tables else "dead-letters"
    by_id, ids = partial(letters.by_id, owners), partial(letters.ids, of.stores)
    declare(name, "The dead letters, by id.", of, by_id, ids)
