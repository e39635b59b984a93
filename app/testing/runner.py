"""Runs cases, and says how each went."""

import asyncio
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, redirect_stdout
from dataclasses import dataclass, field
from io import StringIO
from itertools import zip_longest
from os.path import relpath
from pathlib import Path

import msgspec
from lxml import etree

from metroline.config.document import Document
from metroline.config.problems import ConfigError, KeyPath, Problem
from metroline.config.project import Project
from metroline.config.values import MILLISECOND
from metroline.connectors.resources import KINDS
from metroline.core import clock
from metroline.core.printable import printable
from metroline.core.suggestions import suggest
from metroline.formats.documents import write_json
from metroline.testing.actions import CannotAct, act, load_project
from metroline.testing.expecting import Difference, differences
from metroline.testing.model import Action, Case, Expect, Stubs, read_cases
from metroline.testing.simulator import Endless, Simulator

LOG_LINES = 20
_LOG_FORMAT = logging.Formatter("%(flow)s: %(message)s", defaults={"flow": "metro"})


@dataclass
class CaseResult:
    file: str
    name: str
    seconds: float = 0.0
    #: Lines of text. There are none if it passed.
    failure: list[str] = field(default_factory=list)
    #: All that the flows have logged, if that was asked for.
    log: list[str] = field(default_factory=list)


def run_cases(
    config_file: Path | None, path: Path | None, with_log: bool = False
) -> Iterator[CaseResult]:
    """Raises a ConfigError."""
    project = load_project(config_file)
    of_teams = [] if path else [Path(relpath(one / "tests")) for one in project.folders[1:]]
    path = path or project.document.path.parent / "tests"
    files = [file for place in (path, *of_teams) for file in _case_files(place)]
    read = [read_cases(file) for file in files if file.exists()]
    if not any(cases for _, cases in read):
        raise ConfigError(f"{path}: there are no cases. Write some in a .yaml file there.")
    for document, cases in read:
        for index, case in enumerate(cases):
            yield run_case(project, document, index, case, with_log)


def _case_files(path: Path) -> list[Path]:
    return sorted([*path.glob("*.yaml"), *path.glob("*.yml")]) if path.is_dir() else [path]


def run_case(
    project: Project, document: Document, index: int, case: Case, with_log: bool = False
) -> CaseResult:
    outcome, began, log = CaseResult(str(document.path), case.name), clock.monotonic(), StringIO()
    flows = [str(path[-1]) for path, _ in project.config.flows()]
    if case.only and case.only not in flows:
        text = f"there is no such flow. {suggest(case.only, flows)}"
        outcome.failure = list(map(printable, document.describe([Problem((index, "only"), text)])))
        return outcome
    logging.basicConfig(stream=log, level=logging.INFO, force=True)
    logging.root.handlers[0].setFormatter(_LOG_FORMAT)
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(log):
        simulator = Simulator(project, case.stubs, Path(folder), case.only)
        with closing(simulator):
            outcome.failure = asyncio.run(_play_and_stop(simulator, document, (index,), case))
    lines = log.getvalue().splitlines()
    if with_log:
        outcome.log = list(map(printable, lines))
    elif outcome.failure and lines:
        outcome.failure += ["The flows logged:", *(f"  {line}" for line in lines[-LOG_LINES:])]
    outcome.failure = list(map(printable, outcome.failure))
    outcome.seconds = clock.monotonic() - began
    return outcome


async def _play_and_stop(
    simulator: Simulator, document: Document, path: KeyPath, case: Case
) -> list[str]:
    try:
        return await _play(simulator, document, path, case)
    finally:
        if simulator.runs:
            await simulator.runs.kill()


async def _play(simulator: Simulator, document: Document, path: KeyPath, case: Case) -> list[str]:
    actions = [((*path, "steps", at), action) for at, action in enumerate(case.steps)]
    start, end = Action.model_construct(), Action.model_construct(expect=case.expect)
    if strays := list(stray_stubs(simulator, path, case.stubs)):
        return document.describe(strays)
    # The case's clock would not wait for protoc, so schemas are compiled before it starts.
    if faults := await simulator.resources.registries.load_files(simulator.config):
        return faults
    await simulator.start()
    for place, action in [(path, start), *actions, (path, end)]:
        try:
            await act(simulator, action, document.path.parent)
        except CannotAct as refusal:
            return document.describe([Problem((*place, *refusal.path), refusal.text)])
        except ConfigError as error:
            return str(error).splitlines()
        if action.expect and (stray := _stray_topic(simulator, place, action.expect)):
            return document.describe([stray])
        try:
            await simulator.advance(action.advance // MILLISECOND if action.advance else 0)
        except Endless as endless:
            return document.describe([Problem(place, str(endless))])
        if simulator.stand_ins.unstubbed:
            return document.describe([Problem(place, simulator.stand_ins.unstubbed[0])])
        found = sorted(differences(action.expect, simulator), key=str) if action.expect else []
        if found:
            return [line for one in found for line in _show(document, (*place, "expect"), one)]
    for place, action in actions:
        if any(crash is action.crash for crash in simulator.crashes.planned):
            text = "no run has come to that step since. Put `crash` before what leads to it."
            return document.describe([Problem((*place, "crash"), text)])
    return []


def stray_stubs(simulator: Simulator, path: KeyPath, stubs: Stubs) -> Iterator[Problem]:
    """Those of `http` would answer for a misspelt service, and the case could pass."""
    systems = {kind: getattr(simulator.resources, kind) for kind in KINDS}
    systems["servers"] = {**systems["servers"], "disk": None}
    for kind, known in {**systems, "lines": simulator.config.metro.lines}.items():
        given = getattr(stubs, kind, None)
        for name in given.keys() - known.keys() if isinstance(given, dict) else ():
            text = f"there is none of that name. {suggest(name, known)}"
            yield Problem((*path, "stubs", kind, name), text)


def _stray_topic(simulator: Simulator, place: KeyPath, expect: Expect) -> Problem | None:
    """A misspelt topic would stay empty, and the case could pass."""
    for topic in expect.topics:
        if simulator.all_topics and topic not in simulator.all_topics:
            text = f"no flow reads or writes it. {suggest(topic, sorted(simulator.all_topics))}"
            return Problem((*place, "expect", "topics", topic), text)
    return None


def _show(document: Document, path: KeyPath, difference: Difference) -> Iterator[str]:
    yield from document.describe([Problem((*path, *difference.path), "differs")])
    left, right = (
        [title, *msgspec.json.format(write_json(content)).decode().split("\n")]
        for title, content in (("expected", difference.expected), ("actual", difference.actual))
    )
    width = min(max(map(len, left)), 60)
    for row, (one, other) in enumerate(zip_longest(left, right, fillvalue="")):
        yield f"  {one:{width}} {'≠' if row and one != other else ' '} {other}".rstrip()


def as_junit(outcomes: Sequence[CaseResult]) -> bytes:
    failures = sum(bool(outcome.failure) for outcome in outcomes)
    suite = etree.Element(
        "testsuite", name="metroline", tests=str(len(outcomes)), failures=str(failures)
    )
    for outcome in outcomes:
        names = {"classname": printable(outcome.file), "name": printable(outcome.name)}
        case = etree.SubElement(suite, "testcase", names, time=f"{outcome.seconds:.3f}")
        if outcome.failure:
            etree.SubElement(case, "failure", message=outcome.failure[0]).text = "\n".join(
                outcome.failure
            )
        if outcome.log:
            etree.SubElement(case, "system-out").text = "\n".join(outcome.log)
    return etree.tostring(suite, encoding="utf-8", xml_declaration=True, pretty_print=True)
