"""Which of the engine's refusals are tried again at once, and how often."""

import asyncio

import pytest

from metroline.connectors.engine import races
from metroline.connectors.engine.races import MOST_TRIES, Races
from metroline.connectors.engine.rest import Refusal

NULL = 'Cannot invoke "x" because the return value of "{}.getExecution()" is null'
ENTITY = "org.camunda.bpm.engine.impl.persistence.entity.EventSubscriptionEntity"


@pytest.mark.parametrize(
    ("refusal", "tries"),
    [
        (Refusal(500, "RestException", "Cannot trigger: ENGINE-03005 Execution of"), MOST_TRIES),
        (Refusal(500, "ProcessEngineException", "in the persistence layer", 10000), MOST_TRIES),
        (Refusal(500, "NullPointerException", NULL.format(ENTITY)), MOST_TRIES),
        (Refusal(500, "NullPointerException", ""), 3),
        (Refusal(500, "NullPointerException", NULL.format("com.bank.Scoring")), 1),
        (Refusal(500, "ProcessEngineException", "in the persistence layer", 10002), 1),
        (Refusal(500, "RestException", "Cannot trigger: Unknown property used in expression"), 1),
        (Refusal(400, "RestException", "MismatchingMessageCorrelationException", 0), 1),
    ],
)
def test_only_a_lost_race_is_tried_again_and_not_for_ever(refusal, tries, monkeypatch):
    monkeypatch.setattr(races, "LONGEST_PAUSE_SECONDS", 0)
    calls = []

    async def call():
        calls.append(1)
        raise refusal

    with pytest.raises(Refusal):
        asyncio.run(Races().win("instance", call))
    assert len(calls) == tries
