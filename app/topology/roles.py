"""What a topic is to the flow or table that uses it, and the rights that follow from that."""

from dataclasses import dataclass
from enum import Enum

from metroline.kafka.admin.topic_spec import TopicSpec

#: DescribeConfigs lets a worker notice a wrong cleanup.policy or retention. It works without.
_ALL = ("Read", "Write", "DescribeConfigs")


class Role(Enum):
    SOURCE = "read by {}", ("Read",)
    DUE_TIMES = "the due times of {}", _ALL
    RETRIES = "retries of {}", _ALL
    DLT = "the DLT of {}", _ALL
    HELD = "the held keys of {}", _ALL
    TARGET = "written by {}", ("Write",)
    RATES = "the rates of {}", _ALL
    BACKLOG = "the backlog of {}", _ALL
    ALERTS = "for the alerts that were sent", _ALL
    #: Spring has left it. It is read if it exists, and never created.
    TAKEN_OVER = "taken over by {}", ("Read",)
    CONTROL = "for pauses and the backup of offsets", _ALL
    POSITIONS = "the position of {}", _ALL
    TABLE = "for {}", _ALL
    TABLE_OUTPUT = "for {}", ("Write",)

    def __init__(self, wording: str, rights: tuple[str, ...]) -> None:
        self.wording, self.rights = wording, rights


@dataclass(frozen=True)
class TopicUse:
    """One flow's or table's use of one topic. A topic can have several."""

    connection: str
    spec: TopicSpec
    role: Role
    #: The flow's name, or the table's title.
    user: str = ""
    #: The group that reads it, whose offsets say what is still needed there.
    group: str | None = None
    #: The group that may have read it before, whose offsets are only looked at.
    older_group: str | None = None
    #: True if flows run without it.
    is_optional: bool = False
    #: Those that write it: by name or, where its partitions are not known, by what they start with.
    transactional_ids: tuple[str, ...] = ()
    id_prefix: str | None = None

    @property
    def topic(self) -> str:
        return self.spec.name

    def __str__(self) -> str:
        return self.role.wording.format(self.user)
