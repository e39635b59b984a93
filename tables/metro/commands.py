"""Metro's commands. Each carries all of its settings, so a deploy changes none in flight."""

from hashlib import blake2b
from typing import Annotated

import msgspec

from metroline.kafka.records import Outgoing
from metroline.tables.format import Guarded, Millis, Reader, Span, Stored, StoredHeaders

OPERATION_BYTES = 12
SLOT_BYTES = 16

Operation = Annotated[bytes, msgspec.Meta(min_length=OPERATION_BYTES, max_length=OPERATION_BYTES)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=249)]


# A copy costs half of what a new one does.
_operation_hash = blake2b(digest_size=OPERATION_BYTES).copy
_slot_hash = blake2b(digest_size=SLOT_BYTES).copy


def operation_id(message_id: str, flow: str, step: str) -> bytes:
    (digest := _operation_hash()).update(f"{message_id}\0{flow}\0{step}".encode())
    return digest.digest()


def slot_of(line: str, correlation: str) -> bytes:
    (digest := _slot_hash()).update(f"{line}\0{correlation}".encode())
    return digest.digest()


def partition_of(slot: bytes, partitions: int) -> int:
    return int.from_bytes(slot[:4]) % partitions


class Command(Stored):
    #: The same for every repeat of one step on one message.
    operation: Operation
    #: For how long a repeat is recognised.
    window: Span
    line: Name
    correlation: str | None

    @property
    def slot(self) -> bytes:
        """Where one correlation's messages meet. A message without one has its own."""
        if self.correlation is None:
            return self.operation.ljust(SLOT_BYTES, b"\0")
        return slot_of(self.line, self.correlation)

    def record(self, partitions: int) -> Outgoing:
        return Outgoing(None, self.encode(), (), partition_of(self.slot, partitions))


class Carrier(Command):
    key: bytes | None
    value: bytes | None
    headers: StoredHeaders
    #: The timestamp of the message's own record.
    sent_at: Millis

    @property
    def size(self) -> int:
        return len(self.key or b"") + len(self.value or b"")


class Put(Carrier, tag=1):
    ttl: Span = 0
    expired: str = ""


class TakeCommand(Carrier):
    to: Name
    failure: Name
    wait: Span


class Get(TakeCommand, tag=2):
    all: bool = False


class Merge(TakeCommand, tag=3):
    expect: Span = 1
    header: bytes = b""
    demarcator: bytes = b""
    footer: bytes = b""
    strip_xml_declarations: bool = False
    #: Release 0.1.0 ignores these. It joins by the frame above, and fails when the wait ends.
    partial: bool = False
    only_json: bool = False
    #: Once it is refused: which of its parts is not JSON, from 1. The key cannot say so, as an
    #: older worker would not know that reason.
    bad_part: Span = 0


class Wait(TakeCommand, Guarded, tag=5):
    """A run's `wait-for`. Its `to` and `failure` are the commands of the table of runs."""

    run: bytes
    #: That of the run.
    partition: Span
    expect: Span


class Withdraw(Command, Guarded, tag=6):
    """Its run no longer waits. If it has been answered already, the run parks that again."""

    wait: bytes


class Exit(Command, tag=4):
    to: Name
    #: If set, only messages with a lower number leave, and none once the topic has refused them.
    before: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0
    #: The slot and the number of the one message that is to leave. Release 0.1.0 does not know
    #: this, so the correlation is then one that no message has.
    only: bytes = b""
    #: An operator waits to learn how many it has sent. Its operation then starts with its time.
    is_counted: bool = False

    def records(self, partitions: int) -> list[Outgoing]:
        if self.correlation is not None:
            return [self.record(partitions)]
        return [Outgoing(None, self.encode(), (), number) for number in range(partitions)]


Asker = Get | Merge | Wait
read_command = Reader[Put | Asker | Exit | Withdraw](Put | Asker | Exit | Withdraw).read
read_put = Reader[Put](Put).read
read_asker = Reader[Asker](Asker).read
