"""How far a message has come in its flow. It is plain data, so it can be stored and taken up later.

It names steps by what they are and not by their position, so it outlasts a change of the flow.
"""

from typing import Literal, NamedTuple

from metroline.message import Message

#: How a message stands to the step at its place:
#:   after   the step has finished
#:   ended   likewise, and that has ended the flow, or the part of a split
#:   at      the step is next, if its `when` holds
#:   in      the step has been chosen to run. For a split, one of its parts is next.
#:   caught  the step is a `try`, whose `catch` is next
Relation = Literal["after", "ended", "at", "in", "caught"]
START = -1
#: Ends the identity of a step that has no name and acts on nothing, such as a `set` or a `try`.
ANONYMOUS = " (anonymous)"


class StepRef(NamedTuple):
    #: Its `name`, or else its kind and what it acts on.
    identity: str
    #: Of its whole block. It tells apart steps that have no name, and act on the same thing.
    fingerprint: int
    #: What it is called in idempotency keys, which is its identity unless another has that too.
    key: str
    #: For people.
    label: str


class PartPlace(NamedTuple):
    split: int
    part: int
    #: The message that is being split.
    whole: Message
    #: If parts run side by side: a bit for each that has finished, counted from `part`,
    finished: int = 0
    #: and the places of the others that have had an effect. Their `parts` begin with this split.
    beside: tuple["Progress", ...] = ()
    #: Those before `part` that have not finished. There are some only if it has failed for good.
    earlier: tuple[int, ...] = ()


class Progress(NamedTuple):
    #: As it was at that place, with its `vars`.
    message: Message
    #: All steps of the flow as it then was. The numbers below are places in this.
    steps: tuple[StepRef, ...] = ()
    place: int = START
    relation: Relation = "at"
    #: A bit for each step that was still to run.
    ahead: int = 0
    #: The splits that it is inside, outermost first.
    parts: tuple[PartPlace, ...] = ()
    #: The step that has failed, and one that an operator has asked to leave out.
    failed: int | None = None
    left_out: int | None = None

    def parts_from(self, split: int) -> tuple[PartPlace, ...]:
        """Its place in that split, and in those inside it."""
        return self.parts[[one.split for one in self.parts].index(split) :]


def known_to(message: Message, steps: tuple[StepRef, ...]) -> tuple[StepRef, ...]:
    """The steps with the keys that this message has for them."""
    keys = message.step_keys
    return tuple(ref._replace(key=keys.get(ref.key, ref.key)) for ref in steps) if keys else steps
