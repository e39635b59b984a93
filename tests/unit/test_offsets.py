import random

import pytest

from metroline.kafka.offsets import Offsets


@pytest.mark.parametrize("seed", range(50))
def test_no_commit_passes_unfinished_work_whatever_the_gaps_and_the_order(seed):
    dice, offsets = random.Random(seed), Offsets()
    unfinished, position = set(), dice.randrange(1000)
    offsets.pass_up_to(position)
    for _ in range(500):
        if unfinished and dice.random() < 0.7:
            offset = dice.choice(sorted(unfinished))
            unfinished.remove(offset)
            offsets.finish(offset)
        elif dice.random() < 0.2:  # A marker, or an aborted batch.
            position += dice.randint(1, 5)
            offsets.pass_up_to(position)
        else:
            chunk = sorted(dice.sample(range(position, position + 10), dice.randint(1, 4)))
            unfinished.update(chunk)
            offsets.begin(chunk)
            position = chunk[-1] + 1
        assert offsets.safe == min(unfinished, default=position)
