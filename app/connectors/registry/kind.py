"""The check of each schema registry, and of the subjects that flows read and write."""

from collections.abc import Iterable, Mapping

from metroline.core.findings import Finding
from metroline.config.model import Config
from metroline.config.schemas import Subject
from metroline.connectors.registry.registry import Registry
from metroline.core.errors import Failure
from metroline.flow.flow import Flow
from metroline.formats.schemas.codec import UnknownSchema
from metroline.http import Http


async def look_at_schema_files(config: Config) -> list[Finding]:
    findings, http = [], Http()
    for name, broker in config.brokers.items():
        if settings := broker.schema_registry:
            registry = Registry(name, settings.model_copy(update={"url": ""}), http)
            for subject, paths in settings.files.items():
                for version, path in enumerate(paths, 1):
                    try:
                        await registry.of(Subject(subject, version))
                    except Failure as failure:
                        findings.append(Finding("problem", f"{path}: {failure.message}."))
    return findings


async def look_at_registries(
    config: Config, flows: Iterable[Flow], written: Mapping[str, Iterable[Subject]]
) -> list[Finding]:
    """A topic's records name their own schemas, so its usual subject need not exist."""
    findings, http, flows = [], Http(), list(flows)
    try:
        for name, broker in config.brokers.items():
            if broker.schema_registry:
                read = {
                    Subject(f"{flow.settings.topic}-{part}")
                    for flow in flows
                    if flow.decoder and config.broker_of(flow.settings) == name
                    for part, is_read in (
                        ("key", flow.decoder.reads_keys),
                        ("value", flow.decoder.reads_values),
                    )
                    if is_read
                }
                registry = Registry(name, broker.schema_registry, http)
                registry.written.update(written[name])
                findings += await _look_at(registry, name, read, registry.written)
    finally:
        await http.close()
    return findings


async def _look_at(
    registry: Registry, connection: str, read: set[Subject], written: set[Subject]
) -> list[Finding]:
    findings = []
    if not registry.service:
        text = "has no url, so only Metroline can read what is written by its files."
        findings.append(Finding("warning", f"The schema-registry of {connection} {text}"))
    for subject in sorted(read | written, key=str):
        try:
            schema = await registry.of(subject)
            if subject in read:
                schema.check_rules("READ")
        except UnknownSchema as unknown:
            is_written = subject in written
            fix = "Metroline registers none." if is_written else "Is the url right?"
            level = "problem" if is_written else "warning"
            findings.append(Finding(level, f"On {connection}, {unknown}. {fix}"))  # type: ignore[arg-type]
        except Failure as failure:
            findings.append(Finding("problem", f"{subject.subject} cannot be used: {failure}."))
        else:
            text = f"{subject.subject} is {schema.kind}, with the schema id {schema.id}."
            findings.append(Finding("ok", text))
            for rule in schema.rules if subject in written else ():
                if "WRITE" in rule.mode:
                    text = f"has the condition {rule.name}, which Metroline does not check."
                    fix = "Check the same in a `reject` step."
                    findings.append(Finding("warning", f"{subject.subject} {text} {fix}"))
    return findings
