"""The schema registries of a project, and the check of the subjects that flows read and write."""

from collections.abc import Iterable

from metroline.config.model import Config
from metroline.config.project import Project
from metroline.config.schemas import Subject
from metroline.connectors.connector import Connector
from metroline.connectors.kind import Kind
from metroline.connectors.registry.registry import Registry
from metroline.connectors.stubs import Stubbing
from metroline.core.errors import Failure
from metroline.core.findings import Finding
from metroline.formats.schemas.codec import UnknownSchema


class Registries(Kind[Registry]):
    """By the name of the connection."""

    def open(self, case: Stubbing | None) -> dict[str, Registry]:
        declared = ((name, broker.schema_registry) for name, broker in self.config.brokers.items())
        return {name: Registry(name, of, self.http) for name, of in declared if of}

    def connectors(self) -> Iterable[Connector]:
        return [one.service for one in self.values() if one.service]

    async def check(self, project: Project) -> list[Finding]:
        """A topic's records name their own schemas, so its usual subject need not exist."""
        findings, config = [], project.config
        for name, registry in self.items():
            read = {
                Subject(f"{flow.topic}-{part}")
                for _, flow in config.flows()
                for part, format in (("key", flow.key_format), ("value", flow.format))
                if format == "registry" and config.broker_of(flow) == name
            }
            findings += await _look_at(registry, name, read, registry.written)
        return findings

    async def load_files(self, config: Config) -> list[str]:
        """Compile each schema file, and say what is wrong with those that fail."""
        faults = []
        for name, registry in self.items():
            settings = config.brokers[name].schema_registry
            assert settings
            if registry.service:  # It would ask its server, and not read the files.
                registry = Registry(name, settings.model_copy(update={"url": ""}), self.http)
            for subject, paths in settings.files.items():
                for version, path in enumerate(paths, 1):
                    try:
                        await registry.of(Subject(subject, version))
                    except Failure as failure:
                        faults.append(f"{path}: {failure.message}.")
        return faults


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
