"""The checks that need only the project's files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from metroline.check.effects import doubtful_effects
from metroline.config.document import leaves, read_text
from metroline.config.flows import FlowSettings
from metroline.config.problems import ConfigError, KeyPath, Problem
from metroline.config.project import Project
from metroline.core.suggestions import suggest
from metroline.flow.beside_steps import STEP_LISTS
from metroline.flow.templates.compiler import reads_field, unknown_names
from metroline.flow.templates.directives import EXPRESSIONS, item_names
from metroline.flow.templates.fields import FIELDS
from metroline.scripts import rhino

MOST_GROUPS = 50
_NO_TEMPLATES = ("script", "python", "name", "remove-attributes")


class _Option(NamedTuple):
    """A text in a step."""

    place: KeyPath
    #: That of its step, or of what stands beside that.
    key: str
    text: str
    is_in_a_split: bool
    #: The names that the `$each` blocks around it give.
    items: tuple[str, ...]


def warnings_of(project: Project) -> list[str]:
    """Of what loads, but will not do what its author means."""
    problems = [*_event_hubs(project), *_many_groups(project), *_idle_settings(project)]
    problems += doubtful_effects(project)
    for path, settings in project.config.flows():
        for option in _options(path, settings):
            if option.key not in _NO_TEMPLATES:
                problems += _unknown_names(option)
            if option.key == "reject":
                problems += _idle_rejection(project, str(path[-1]), option.place, len(path))
    libraries = [os.path.relpath(one, project.folder) for one in project.config.scripts.libraries]
    files = (*scripts_of(project), *libraries)
    in_scripts = [line for name in files for line in _script_warnings(project, name)]
    return [*project.document.describe(problems), *in_scripts]


def _event_hubs(project: Project) -> Iterator[Problem]:
    """No cluster tells which codecs it takes, except by refusing a record."""
    for name, broker in project.config.brokers.items():
        is_azure = any(".servicebus." in server.lower() for server in broker.servers)
        if is_azure and broker.compression not in ("gzip", "none"):
            text = f"Azure Event Hubs refuses {broker.compression}. Set `compression: none`."
            yield Problem(("brokers", name, "servers"), text)


def _many_groups(project: Project) -> Iterator[Problem]:
    config, groups = project.config, set()
    for path, settings in config.flows():
        groups.add((config.broker_of(settings), config.group_of(settings)))
        if len(groups) > MOST_GROUPS:
            text = (
                f"the flows have more than {MOST_GROUPS} groups. Each costs a worker 10 threads, "
                "and with 200 it has stopped answering. Share groups, or split the application."
            )
            yield Problem((*path, "group"), text)
            return


def scripts_of(project: Project) -> list[str]:
    scripts: set[str] = set()
    for path, settings in project.config.flows():
        names = [one.text for one in _options(path, settings) if one.key == "script"]
        for name in filter(None, [settings.script, *names]):
            scripts.add(os.path.relpath(project.folder_of(path) / name, project.folder))
    return sorted(scripts)


def _options(path: KeyPath, settings: FlowSettings) -> Iterator[_Option]:
    steps = {"steps": settings.steps, "on-failure": settings.on_failure}
    for place, text in leaves(steps, path):
        if not isinstance(text, str):
            continue
        at, is_in_a_split = len(path) + 2, False
        while True:
            if place[at : at + 2] == ("split", "steps") and place[at + 3 :]:
                at, is_in_a_split = at + 3, True
            elif place[at] in STEP_LISTS and place[at + 2 :]:
                at += 2
            else:
                break
        items = tuple(item_names(steps, place[len(path) :]))
        yield _Option(place, str(place[at]), text, is_in_a_split, items)


def _unknown_names(option: _Option) -> Iterator[Problem]:
    place, key, text, is_in_a_split, items = option
    is_expression = key in ("when", "if") or (key, place[-1]) in (
        ("split", "json"),
        ("write-file", "rows"),
        ("email", "rows"),
    )
    is_expression |= place[-1] in EXPRESSIONS
    with suppress(ValueError):  # That it does not compile is a problem of its own.
        for name in sorted(unknown_names(text, is_expression).difference(items)):
            yield Problem(place, f"{name} will be undefined. {suggest(name, (*items, *FIELDS))}")
        if not is_in_a_split and reads_field("part", text, is_expression):
            yield Problem(place, "part will be null, as only the steps of a split have one.")


def _idle_rejection(project: Project, flow: str, place: KeyPath, depth: int) -> Iterator[Problem]:
    if place[depth] == "on-failure":
        yield Problem(place, "is only logged here, as the message has failed already. Use `log`.")
    elif settings := project.config.triggers.get(flow):
        if not project.config.waits_for_transfer(settings):
            text = "makes no dead letter in a trigger that does not wait. Use a consumer."
            yield Problem(place, text)
        elif "rejected" not in settings.model_fields_set:
            text = "will block the trigger. Give it `rejected: dead-letter`, or `rejected: block`."
            yield Problem(place, text)


def _idle_settings(project: Project) -> Iterator[Problem]:
    for flow, settings in project.config.triggers.items():
        waits = project.config.waits_for_transfer(settings)
        idle = {"stop_timeout"} if waits else {"ordering", "max_backoff", "rejected"}
        idle |= {"concurrency"} if waits and settings.ordering == "topic" else set()
        for name in sorted(idle & settings.model_fields_set):
            text = "has no effect with this wait-for-transfer and ordering. Remove it."
            yield Problem(("triggers", flow, name.replace("_", "-")), text)


def _script_warnings(project: Project, name: str) -> Iterator[str]:
    with suppress(ConfigError):  # Likewise.
        source = read_text(project.folder / name)
        has_time_zone = "time_zone" in project.config.scripts.model_fields_set
        for line, text in sorted(set(rhino.differences(source, has_time_zone))):
            yield f"{name}:{line}: {text}"
        if "api.process" in source and "bpms" not in (project.document.data or ()):
            yield f"{name}: api.process needs an engine. Add `bpms: {{url: ...}}`."
