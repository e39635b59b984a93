"""Checks that a cluster allows the sessions, commits and transactions that a worker needs."""

from collections.abc import AsyncIterator, Iterator, Mapping
from datetime import timedelta

from metroline.config.brokers import Broker
from metroline.config.model import Config
from metroline.config.values import in_words
from metroline.core.findings import Finding, Level
from metroline.kafka.admin.admin import Admin
from metroline.kafka.admin.writing_ids import TOO_LONG_MS, ask_for_idempotence, ask_for_transactions
from metroline.kafka.errors import BROKER_ERRORS, ID_DENIED, code_of, describe
from metroline.kafka.group.commit_metadata import LEAST_CHARACTERS, MOST_CHARACTERS
from metroline.kafka.transactions import TRANSACTION_SECONDS
from metroline.topology.inventory import Inventory

_LONGEST = "transaction.max.timeout.ms"
_NEED_TRANSACTIONS = (
    "Metro, runs, sources, keep-order, the dead-letter view and replay need transactions."
)


async def look_at_cluster(
    config: Config, name: str, inventory: Inventory, admin: Admin
) -> AsyncIterator[Finding]:
    """Raises one of BROKER_ERRORS."""
    has_transactions = bool(inventory.transactional_ids or inventory.id_prefixes)
    needs_tables = _needs_tables(config) and inventory.transactional_ids
    level: Level = "problem" if needs_tables or inventory.id_prefixes else "warning"
    if limits := await admin.broker_settings():
        for finding in shortfalls(name, admin.broker, limits, level if has_transactions else None):
            yield finding
    else:
        text = "hides its settings, so its limits on sessions, commits and transactions"
        yield Finding("ok", f"{name} {text} were not checked.")
    if written := [a.name for a in inventory.acls if a.kind == "topic" and "Write" in a.operations]:
        try:
            await ask_for_idempotence(admin.broker)
        except BROKER_ERRORS as error:
            text = f"{name} allows no idempotent producer, so nothing can be written"
            is_needed = not all(map(inventory.is_optional, written))
            yield Finding("problem" if is_needed else "warning", f"{text}: {describe(error)}.")
    if (longest := limits.get(_LONGEST, "")).isdecimal() and int(longest) >= TOO_LONG_MS:
        yield Finding("ok", f"Transactions on {name} were not tried: it would disturb the workers.")
        return
    try:
        async for finding in _transactional_ids(config, name, inventory, admin.broker):
            yield finding
    except BROKER_ERRORS as error:
        yield Finding(
            level,
            f"{name} starts no transaction: {describe(error)}. {_NEED_TRANSACTIONS} With under "
            "three brokers, see transaction.state.log.replication.factor.",
        )


def _needs_tables(config: Config) -> bool:
    """Flows can run without the dead-letter view."""
    return bool(config.metro.lines) or config.has_durable_flows


async def _transactional_ids(
    config: Config, name: str, inventory: Inventory, broker: Broker
) -> AsyncIterator[Finding]:
    async def is_denied(id: str) -> bool:
        try:
            await ask_for_transactions(broker, id)
        except BROKER_ERRORS as error:
            if code_of(error) != ID_DENIED:
                raise
            return True
        return False

    if denied := [one for one in inventory.transactional_ids if await is_denied(one)]:
        text = f"An ACL denies {len(denied)} transactional ids on {name}, such as {denied[0]}."
        yield Finding("problem" if _needs_tables(config) else "warning", text)
    for prefix in inventory.id_prefixes:
        if await is_denied(f"{prefix}0"):
            text = f"An ACL denies the transactional ids that start with {prefix} on {name}."
            yield Finding("problem", f"{text} `metroline topics` lists the rights needed.")


def shortfalls(
    name: str, broker: Broker, limits: Mapping[str, str], of_transactions: Level | None
) -> Iterator[Finding]:
    """Judge one broker's settings. A hosted cluster shows only some, and the rest pass."""
    numbers = {setting: int(value) for setting, value in limits.items() if value.isdecimal()}
    session = broker.session_timeout // timedelta(milliseconds=1)
    least, most = (numbers.get(f"group.{end}.session.timeout.ms") for end in ("min", "max"))
    if (nearest := min(max(session, least or 0), most or session)) != session:
        yield Finding(
            "problem",
            f"{name} lets nobody join a group with a session-timeout of "
            f"{in_words(broker.session_timeout)}. Set it to "
            f"{in_words(timedelta(milliseconds=nearest))}, the nearest that it allows.",
        )
    needed = TRANSACTION_SECONDS * 1000
    if of_transactions and (longest := numbers.get(_LONGEST, needed)) < needed:
        text = f"{name} has {_LONGEST}={longest}. Ask for {needed} or more."
        yield Finding(of_transactions, f"{text} {_NEED_TRANSACTIONS}")
    if (room := numbers.get("offset.metadata.max.bytes", MOST_CHARACTERS)) < MOST_CHARACTERS:
        is_enough = room >= LEAST_CHARACTERS
        effect = "a crash can repeat more records" if is_enough else "no offset can be committed"
        yield Finding(
            "warning" if is_enough else "problem",
            f"{name} has offset.metadata.max.bytes={room}, so {effect}. Ask for {MOST_CHARACTERS}.",
        )
    if limits.get("log.cleaner.enable") == "false":
        text = "compacts nothing (log.cleaner.enable=false), so changelogs and restores only grow"
        yield Finding("warning", f"{name} {text}.")
    protocol = limits.get("inter.broker.protocol.version", "")
    if broker.compression == "zstd" and protocol.startswith(("0.", "1.", "2.0")):
        text = f"{name} has inter.broker.protocol.version={protocol}, and so refuses zstd."
        yield Finding("problem", f"{text} Set `compression: lz4`.")
