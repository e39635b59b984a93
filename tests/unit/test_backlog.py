import random
from collections import namedtuple

import pytest

from metroline.agents.backlog import Backlog
from metroline.kafka.assignor import share

Record = namedtuple("Record", "offset key")


@pytest.mark.parametrize("seed", range(50))
def test_keys_keep_their_order_and_a_stop_leaves_no_gap(seed):
    dice = random.Random(seed)
    records = [Record(offset, dice.choice([None, b"", *"aaabcd"])) for offset in range(200)]
    backlog = Backlog(lambda record: record.key, most_held=8)
    for start in range(0, 200, 25):
        backlog.add(records[start : start + 25])
    running, started, stop_after = [], [], dice.randrange(1, 250)
    while True:
        take = backlog.take if len(started) < stop_after else backlog.take_overtaken
        if (dice.random() < 0.6 or not running) and (record := take()):
            if record.key is not None:
                assert record.key not in [other.key for other in running]
                assert all(other < record for other in started if other.key == record.key)
            running.append(record)
            started.append(record)
        elif running:
            backlog.done(running.pop(dice.randrange(len(running))))
        else:
            break
    assert sorted(started) == records[: len(started)]
    assert min(stop_after, 200) <= len(started) <= stop_after + 8


@pytest.mark.parametrize("seed", range(20))
def test_partitions_are_shared_evenly_and_stay_where_they_are(seed):
    dice = random.Random(seed)
    partitions = {topic: range(dice.randint(1, 12)) for topic in "abc"}
    readers = dict.fromkeys(range(dice.randint(1, 5)), "abc")
    given = share(partitions, readers, dict.fromkeys(readers, ()))
    places = sorted(place for places in given.values() for place in places)
    assert places == [(topic, n) for topic, numbers in partitions.items() for n in numbers]
    assert max(map(len, given.values())) - min(map(len, given.values())) <= 1
    assert share(partitions, readers, given) == given
