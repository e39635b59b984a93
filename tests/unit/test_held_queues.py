"""The queues of held keys, apart from the lane that runs them."""

from contextlib import closing

from metroline.kafka.records import Record
from metroline.tables.held_keys.queues import INDEXES, HeldKeys, name_of
from metroline.tables.storage.state_store import StateStore


def test_a_key_is_listed_while_its_transaction_is_under_way(tmp_path):
    with closing(StateStore(tmp_path, INDEXES)) as store:
        keys, (a, b) = HeldKeys(store, "g", "x"), map(name_of, (b"a", b"b"))
        keys.add(a, keys.add(a, None, Record(b"a", b"", (), 1)), Record(b"a", b"", (), 5))
        store.write(keys.take_changes())
        keys.confirm()
        keys.add(b, None, Record(b"b", b"", (), 3))
        keys.take_changes()
        keys.pop(a, keys.queue(a), 0)
        assert keys.by_offset(0, 9) == [(3, b), (5, a)] and keys.by_offset(4, 1) == [(5, a)]
