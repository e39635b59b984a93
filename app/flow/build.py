"""From the configuration's blocks to flows, with every mistake placed at its line."""

from typing import Any

from metroline.config.flows import FlowSettings
from metroline.config.problems import KeyPath, Problem
from metroline.config.project import Project
from metroline.connectors.resources import Resources
from metroline.flow.decoding import Decoder, registry_of
from metroline.flow.flow import Flow
from metroline.flow.lookup_files import load_lookups
from metroline.flow.stage_builder import StageBuilder, Surroundings
from metroline.flow.step import StepContext
from metroline.flow.templates import Template
from metroline.flow.templates.lookups import Lookups
from metroline.flow.templates.scope import Scope, compiling_in, current_scope


def build_flows(project: Project, resources: Resources) -> dict[str, Flow]:
    """Raises a ConfigError that lists the problems of all flows."""
    flows, problems = try_to_build(project, resources)
    project.document.refuse(problems)
    return flows


def try_to_build(project: Project, resources: Resources) -> tuple[dict[str, Flow], list[Problem]]:
    problems: list[Problem] = []
    flows, tables = {}, load_lookups(project, problems)
    for path, settings in project.config.flows():
        context = StepContext(project, resources, str(path[-1]), settings)
        with compiling_in(Scope(Lookups(tables), {})):
            flows[context.flow] = _flow(path, context, problems)
    return flows, problems


def _flow(path: KeyPath, context: StepContext, problems: list[Problem]) -> Flow:
    config, settings = context.project.config, context.settings
    builder, consumer = StageBuilder(context, problems), config.all_consumers.get(context.flow)
    outermost = Surroundings(retry=config.retry_of(consumer) if consumer else None)
    stages = builder.stages((*path, "steps"), settings.steps, outermost)
    if settings.script:
        named = {"name": "script"} if settings.is_durable else {}
        stages = list(
            filter(None, [builder.stage(path, {"script": settings.script, **named}, outermost)])
        )
    failing = Surroundings("on-failure ", within="on-failure")
    flow = Flow(
        context.flow,
        settings,
        config,
        stages,
        builder.stages((*path, "on-failure"), settings.on_failure, failing),
        context.targets,
        context.services,
        _decoder(path, context, problems),
        context.resources.clock,
        context.stats,
        tuple(builder.refs),
        builder.identities.positional_keys,
        _template(path, settings, "business-key", problems),
        message_id=_template(path, settings, "message-id", problems),
        secrets=context.project.secrets,
        lines=context.lines,
        document=context.project.document,
    )
    for table in current_scope().lookups.used.values():
        context.files.add_digest(table.digest)
    written = _written(path, context)
    flow.version = context.files.version_of(settings.kind, written, context.folder)
    return flow


def _written(path: KeyPath, context: StepContext) -> dict[str, Any]:
    block = context.project.document.data[path[0]][path[1]]
    return block if isinstance(block, dict) else {}


def _decoder(path: KeyPath, context: StepContext, problems: list[Problem]) -> Decoder | None:
    settings = context.settings
    if "registry" not in (settings.format, settings.key_format):
        return None if settings.key_format == "text" else Decoder(None, settings)
    try:
        registry = registry_of(context.resources, context.project.config.broker_of(settings))
    except ValueError as error:
        key = "format" if settings.format == "registry" else "key-format"
        problems.append(Problem((*path, key), str(error)))
        return None
    context.services.update(filter(None, [registry.service]))
    return Decoder(registry, settings)


def _template(
    path: KeyPath, settings: FlowSettings, key: str, problems: list[Problem]
) -> Template | None:
    try:
        source = getattr(settings, key.replace("-", "_"), None)
        template = Template(source) if source else None
        if template and template.constant is not None and key == "message-id":
            raise ValueError('is the same for every record. Use a template, such as "{{ key }}".')
        return template
    except ValueError as error:
        problems.append(Problem((*path, key), str(error)))
        return None
