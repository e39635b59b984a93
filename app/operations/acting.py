"""What all actions that change something have in common."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from metroline.cluster.questions import Asker
from metroline.core import clock
from metroline.kafka.producer import NotWritten
from metroline.kafka.records import Outgoing
from metroline.operations.errors import Forbidden, InDoubt, Unavailable

RESEND_SECONDS = 1.0


def operator(asker: Asker) -> str:
    """The name of the user, who must be allowed to change things."""
    if asker.role != "operator":
        raise Forbidden(f"{asker.name} is a {asker.role}. This needs the role operator.")
    return asker.name


async def deliver(
    asker: Asker, send: Callable[[Outgoing], Awaitable[None]], commands: Sequence[Outgoing]
) -> None:
    """For commands that count once. Only sending one again ends the doubt whether it was stored."""
    deadline, is_in_doubt = clock.monotonic() + asker.timeout(0), False

    async def refusal_of(command: Outgoing) -> NotWritten | None:
        try:
            await send(command)
        except NotWritten as refusal:
            return refusal
        return None

    while True:
        ends = await asyncio.gather(*map(refusal_of, commands))
        if not (refusals := [refusal for refusal in ends if refusal]):
            return
        is_in_doubt |= len(refusals) < len(ends) or any(one.may_be_written for one in refusals)
        if not is_in_doubt or clock.monotonic() > deadline:
            raise not_written(refusals[0], is_in_doubt)
        commands = [command for command, refusal in zip(commands, ends, strict=True) if refusal]
        await asyncio.sleep(RESEND_SECONDS)


def not_written(refusal: NotWritten, is_in_doubt: bool) -> Unavailable:
    if is_in_doubt:
        return InDoubt(f"It is not confirmed, but may still happen: {refusal}.")
    return Unavailable(f"Nothing was changed: {refusal}.")
