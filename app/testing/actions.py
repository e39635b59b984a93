"""What the steps of a case do, besides moving the clock and expecting."""

from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path

from metroline.config.problems import KeyPath
from metroline.config.project import WITHOUT_LOGINS, Project
from metroline.core.errors import Failure
from metroline.core.suggestions import suggest
from metroline.flow.replay_plan import plan_of
from metroline.flow.stored_progress import CannotGoOn
from metroline.formats.documents import write_json
from metroline.kafka.records import Outgoing, Record
from metroline.message import as_bytes
from metroline.runs.failures import outline_of
from metroline.runs.refusals import refusal_by
from metroline.sources.build import source_named
from metroline.sources.source import Arrival
from metroline.tables.dead_letters.commands import Restart
from metroline.tables.runs.commands import Cancel, Resume
from metroline.tables.runs.records import FINAL_STATES
from metroline.testing import schemas
from metroline.testing.model import Action, CancelRun, Crash, PlayedOutage, Receive, ResumeRun, Send
from metroline.testing.seen_runs import SeenRun
from metroline.testing.simulator import Simulator

CASE_SETTINGS = {**WITHOUT_LOGINS, ("log", "sensitive"): True, ("tables", "partitions"): 1}


@dataclass
class CannotAct(Exception):
    #: From the case's step to the key that is wrong.
    path: KeyPath
    text: str


def load_project(file: Path | None) -> Project:
    """Raises a ConfigError."""
    return Project.load(file, CASE_SETTINGS)


async def act(simulator: Simulator, action: Action, folder: Path) -> None:
    """Raises CannotAct, or a ConfigError for a file that it deploys."""
    if action.send:
        await _send(simulator, action.send)
    elif action.receive:
        _receive(simulator, action.receive, folder)
    elif action.outage:
        _begin_outage(simulator, action.outage)
    elif action.crash:
        _plan_crash(simulator, action.crash)
    elif action.cancel:
        _cancel(simulator, action.cancel)
    elif action.resume:
        _resume(simulator, action.resume)
    elif action.deploy:
        await _deploy(simulator, folder / action.deploy)


async def _send(simulator: Simulator, send: Send) -> None:
    if not (home := simulator.home_of(send.topic, send.broker)):
        hint = suggest(send.topic, {flow.topic for _, flow in simulator.config.flows()})
        where = f" on {send.broker}" if send.broker else ""
        raise CannotAct(("send", "topic"), f"no flow reads it{where}. {hint}")
    headers = [(name, as_bytes(text)) for name, text in send.headers.items()]
    try:
        key, value = await schemas.content_of(simulator, home, send)
    except Failure as failure:
        raise CannotAct(("send",), f"{failure.message}.") from None
    key = key if send.key_base64 is None else b64decode(send.key_base64)
    value = value if send.value_base64 is None else b64decode(send.value_base64)
    headers += [
        (name, None if raw is None else b64decode(raw)) for name, raw in send.headers_base64
    ]
    simulator.send(home, send.topic, Outgoing(key, value, headers))


def _receive(simulator: Simulator, receive: Receive, folder: Path) -> None:
    config, name = simulator.config, receive.source
    if name not in config.sources:
        raise CannotAct(("receive", "source"), f"there is none. {suggest(name, config.sources)}")
    if (file := folder / receive.file if receive.file else None) and not file.is_file():
        raise CannotAct(("receive", "file"), f"there is no file {file}.")
    content = file.read_bytes() if file else receive.raw_value or b""
    headers = {header: text or "" for header, text in receive.headers.items()}
    arrival = Arrival(content, receive.name or (file.name if file else None), headers)
    try:
        records = source_named(simulator.worker.project, name).play(arrival)
    except Failure as failure:
        raise CannotAct(("receive",), f"{name} refuses it: {failure.message}.") from None
    for topic, record in records:
        put = simulator.send if simulator.home_of(topic, None) else simulator.append
        put(config.broker_of(config.sources[name]), topic, record)


def _begin_outage(simulator: Simulator, outage: PlayedOutage) -> None:
    every = simulator.resources.connectors
    known = {name: one for name, one in every.items() if one.limits.outage}
    if not (service := known.get(outage.service)):
        text = f"no such service has `outage` on. {suggest(outage.service, known)}"
        raise CannotAct(("outage", "service"), text)
    simulator.stand_ins.stop(service, outage.for_.total_seconds())


def _plan_crash(simulator: Simulator, crash: Crash) -> None:
    flows = {name: one for name, one in simulator.worker.flows.items() if one.settings.is_durable}
    if not flows:
        raise CannotAct(("crash",), "needs a flow with `durable: true`.")
    if crash.flow and crash.flow not in flows:
        text = f"no durable flow has that name. {suggest(crash.flow, flows)}"
        raise CannotAct(("crash", "flow"), text)
    chosen = [flows[crash.flow]] if crash.flow else flows.values()
    steps = [one.label for flow in chosen for one in flow.all_stages() if not one.branches]
    if crash.step not in steps:
        text = f"no durable flow has that step. {suggest(crash.step, steps)}"
        raise CannotAct(("crash",), text)
    simulator.crashes.planned.append(crash)


def _cancel(simulator: Simulator, cancel: CancelRun) -> None:
    for seen in _runs_of(simulator, "cancel", cancel):
        _command(simulator, "cancel", seen, Cancel(seen.id, note=cancel.note))


def _resume(simulator: Simulator, asked: ResumeRun) -> None:
    for seen in _runs_of(simulator, "resume", asked):
        resume = Resume(seen.id, note=asked.note, go_on_at=asked.from_ or "")
        resume.skip, resume.again = asked.skip, asked.again
        resume.result = write_json(asked.result) if "result" in asked.model_fields_set else None
        _command(simulator, "resume", seen, resume)


def _runs_of(simulator: Simulator, action: str, asked: CancelRun) -> list[SeenRun]:
    """Those of that key that have not ended, if it has any."""
    every = [one for one in simulator.seen_runs() if asked.flow in (None, one.run.flow)]
    its = [one for one in every if asked.key in (one.run.key, one.run.business_key)]
    if not its:
        hint = suggest(asked.key, [one.key for one in every if one.key]) if every else ""
        raise CannotAct((action,), f"no run has that key. {hint}".rstrip())
    return [one for one in its if one.run.state not in FINAL_STATES] or its


def _command(simulator: Simulator, action: str, seen: SeenRun, command: Cancel | Resume) -> None:
    assert simulator.runs
    flow = simulator.worker.flows.get(seen.run.flow)
    reason = refusal_by(flow, command, seen.run)
    if not reason and flow and isinstance(command, Resume):
        outline = outline_of(flow.steps, seen.journal).encode()
        try:
            plan_of(flow, outline, Restart(command.go_on_at, command.skip))
        except CannotGoOn as refusal:
            reason = refusal.message
    if reason:
        raise CannotAct((action,), f"a worker would refuse that, as {reason.rstrip('.')}.")
    simulator.runs.apply(Record(None, command.encode()))


async def _deploy(simulator: Simulator, file: Path) -> None:
    if not file.is_file():
        raise CannotAct(("deploy",), f"there is no file {file}.")
    project, resources = load_project(file), simulator.resources
    for block, known in (
        ("brokers", resources.clusters.senders),
        ("services", resources.services),
        ("databases", resources.databases),
        ("servers", resources.servers),
    ):
        for name in sorted(getattr(project.config, block).keys() - known.keys()):
            text = f"{block}.{name} is new there. Declare it in the first configuration too."
            raise CannotAct(("deploy",), text)
    if project.config.id != simulator.config.id:
        raise CannotAct(("deploy",), "has another id, so it would be another deployment.")
    for name in simulator.worker.unfinished():
        text = f"{name} has a message that is blocked, held or in an outage. Let it finish first."
        raise CannotAct(("deploy",), text)
    await simulator.deploy(project)
