"""The dead letters' table with no broker, and configurations for it."""

from metroline.config.model import Config
from metroline.kafka.records import Record
from metroline.tables.dead_letters.owners import Owners
from metroline.tables.dead_letters.rules import LetterRules, OutputTopics
from metroline.tables.dead_letters.summaries import INDEXES
from metroline.tables.storage.offline import OfflineTask

BROKERS = {"main": {"servers": "127.0.0.1:9092"}}


def owners(brokers=BROKERS, triggers=(), **flows):
    """Each flow is its topic, its group and, among several, its connection."""
    blocks = {"consumers": {}, "triggers": {}}
    for name, fields in flows.items():
        flow = dict(zip(("topic", "group", "broker"), fields, strict=False), steps=[{"log": "x"}])
        blocks["triggers" if name in triggers else "consumers"][name] = flow
    document = {"id": "test", "brokers": brokers, **blocks}
    return Owners(Config.model_validate(document, context={"folder": "."}))


class Table(OfflineTask):
    def __init__(self, path, owners):
        self.owners = owners
        topics = OutputTopics("replays", "runs", 1)
        super().__init__(path, lambda one: LetterRules(topics, self.owners, one), INDEXES)

    def at(self, now, *commands):
        """Return how many replays it sends."""
        return len(self.run(now, [Record(None, c.encode(), timestamp=now) for c in commands]))
