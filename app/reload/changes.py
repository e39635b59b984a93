"""What differs between the configuration that runs and the one on disk."""

from collections.abc import Iterator
from typing import Any

from metroline.config.document import dotted, leaves
from metroline.config.flows import FLOW_SECTIONS, ConsumerSettings
from metroline.config.model import Config
from metroline.config.problems import KeyPath
from metroline.config.project import Project
from metroline.config.values import Section
from metroline.flow.flow import Flow
from metroline.flow.steps.script import RunScript

#: Any other key of the file needs a restart.
RELOADED = {*FLOW_SECTIONS, "services", "databases", "lookups", "metro"}
RELOADED |= {"include", "script", "scripts", "xml-namespaces"}
_ONLY_FOR_PEOPLE = ("description", "owner")


def _fields(section: Section) -> dict[str, Any]:
    fields = type(section).model_fields
    return {field.alias or name: getattr(section, name) for name, field in fields.items()}


def _at(block: Any, path: KeyPath) -> Any:
    for key in path:
        block = _fields(block) if isinstance(block, Section) else block
        block = block.get(key) if isinstance(block, dict) else None
    return block


def differences(old: Project, new: Project, path: KeyPath) -> Iterator[KeyPath]:
    """The keys within a block that differ both as they are written and in their effect.

    A secret that was renewed differs only in the first way, and an option of the command only
    in the second.
    """
    if _at(old.document.data, path) == _at(new.document.data, path):
        return
    before, after = (_at(one.config, path) for one in (old, new))
    before, after = (_fields(one) if isinstance(one, Section) else one for one in (before, after))
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from differences(old, new, (*path, key))
    elif before != after:
        yield path


def needing_a_restart(old: Project, new: Project, has_metro: bool) -> list[str]:
    fixed = (key for key in _fields(old.config) if key not in RELOADED)
    names = [dotted(path) for key in fixed for path in differences(old, new, (key,))]
    if new.config.metro.lines and not has_metro:
        names.append("metro.lines, which was empty")
    for name, broker in new.config.brokers.items() if not names else ():
        if broker.max_batch > old.config.brokers[name].max_batch:
            names.append(f"a limits.record beyond the max-batch of {name}")
    return names


def with_what_stays(old: Project, new: Project) -> Config:
    """The new one, with the running blocks in which renewed secrets are put."""
    fields = Config.model_fields
    kept = {n: getattr(old.config, n) for n, f in fields.items() if f.alias not in RELOADED}
    for key in ("services", "databases"):
        before, after = getattr(old.config, key), getattr(new.config, key)
        same = {n for n in before if not any(differences(old, new, (key, n)))}
        kept[key] = {name: before[name] if name in same else one for name, one in after.items()}
    return new.config.model_copy(update=kept)


def is_changed(running: Flow, built: Flow, old: Project, new: Project) -> bool:
    return _all_it_uses(running, old) != _all_it_uses(built, new)


def _all_it_uses(flow: Flow, project: Project) -> list[object]:
    """Its version leaves out the values of variables, and all that is declared elsewhere."""
    config, settings = project.config, flow.settings
    path = (f"{settings.kind}s", flow.name)
    block = _at(project.document.data, path)
    written = {key: value for key, value in block.items() if key not in _ONLY_FOR_PEOPLE}
    texts = {str(text) for _, text in leaves(written)}
    steps = [getattr(one.step, "__wrapped__", one.step) for one in flow.all_stages()]
    scripts = [step for step in steps if isinstance(step, RunScript)]
    named = texts | {name for name in config.services for one in scripts if one.may_call(name)}
    lines = {name: line for name, line in config.metro.lines.items() if name in texts}
    may_read_xml = any(word in repr(written) for word in ("xml", "python"))
    return [
        flow.version,
        written,
        # `with_what_stays` has kept the very objects that have not changed.
        {name: id(one) for name, one in config.services.items() if name in named},
        {name: id(one) for name, one in config.databases.items() if name in texts},
        lines,
        (lines or settings.is_durable) and config.dedupe_window_of(settings),
        isinstance(settings, ConsumerSettings) and config.retry_of(settings),
        bool(scripts) and config.scripts.time_zone,
        may_read_xml and config.xml_namespaces,
    ]
