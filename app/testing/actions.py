"""What the steps of a case do, besides moving the clock and expecting."""

from dataclasses import dataclass
from pathlib import Path

from metroline.config.problems import KeyPath
from metroline.config.project import WITHOUT_LOGINS, Project
from metroline.core.errors import Failure
from metroline.core.suggestions import suggest
from metroline.formats.documents import write_json
from metroline.kafka.records import Outgoing, Record
from metroline.message import as_bytes
from metroline.tables.runs.commands import Cancel, Resume
from metroline.tables.runs.records import FINAL_STATES
from metroline.testing import schemas
from metroline.testing.model import Action, CancelRun, Crash, PlayedOutage, ResumeRun, Send
from metroline.testing.seen_runs import SeenRun
from metroline.testing.simulator import Simulator

_SETTINGS = {**WITHOUT_LOGINS, ("log", "sensitive"): True, ("tables", "partitions"): 1}


@dataclass
class CannotAct(Exception):
    #: From the case's step to the key that is wrong.
    path: KeyPath
    text: str


def load_project(file: Path | None) -> Project:
    """Raises a ConfigError."""
    return Project.load(file, _SETTINGS)


async def act(simulator: Simulator, action: Action, folder: Path) -> None:
    """Raises CannotAct, or a ConfigError for a file that it deploys."""
    if action.send:
        await _send(simulator, action.send)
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
    simulator.append(home, send.topic, Outgoing(key, value, headers))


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
        is_in_doubt = seen.run.state == "in-doubt"
        if is_in_doubt and not (asked.skip or asked.again):
            text = "the run is in doubt. Say `skip: true` if its step was done, or `again: true`."
            raise CannotAct(("resume",), text)
        resume = Resume(seen.id, note=asked.note, go_on_at=asked.from_ or "")
        resume.skip, resume.again = asked.skip, asked.again
        resume.result = write_json(asked.result) if "result" in asked.model_fields_set else None
        _command(simulator, "resume", seen, resume)


def _runs_of(simulator: Simulator, action: str, asked: CancelRun) -> list[SeenRun]:
    """Those of that key that have not ended."""
    every = [one for one in simulator.seen_runs() if asked.flow in (None, one.run.flow)]
    its = [one for one in every if asked.key in (one.run.key, one.run.business_key)]
    if not its:
        hint = suggest(asked.key, [one.key for one in every if one.key]) if every else ""
        raise CannotAct((action,), f"no run has that key. {hint}".rstrip())
    if not (going := [one for one in its if one.run.state not in FINAL_STATES]):
        raise CannotAct((action,), f"the run is {its[-1].run.state}, and nothing follows that.")
    return going


def _command(simulator: Simulator, action: str, seen: SeenRun, command: Cancel | Resume) -> None:
    """A case that asks for what the table ignores would otherwise pass without having tried it."""
    assert simulator.runs
    if seen.id not in simulator.runs.apply(Record(None, command.encode())):
        where = f" at {seen.step}" if seen.step else ""
        doing = " and is being undone" if seen.run.is_undoing else ""
        text = f"does nothing for a run that is {seen.run.state}{where}{doing}."
        raise CannotAct((action,), text)


async def _deploy(simulator: Simulator, file: Path) -> None:
    if not file.is_file():
        raise CannotAct(("deploy",), f"there is no file {file}.")
    project, resources = load_project(file), simulator.resources
    for block, known in (
        ("brokers", resources.clusters.senders),
        ("services", resources.services),
        ("databases", resources.databases),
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
