"""`metroline check`."""

import asyncio
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path

from metroline.check.collector import look_at_collector
from metroline.connectors.sql.kind import look_at_databases
from metroline.connectors.engine.kind import look_at_engine
from metroline.core.findings import Finding
from metroline.check.issuer import look_at_issuer
from metroline.check.offline import warnings_of
from metroline.check.online import look_outside
from metroline.connectors.registry.kind import look_at_registries, look_at_schema_files
from metroline.connectors.service.kind import look_at_services
from metroline.check.stand_ins import StandIns
from metroline.config.document import Document
from metroline.config.problems import ConfigError
from metroline.config.project import Overrides, Project
from metroline.flow.build import try_to_build
from metroline.topology.inventory import take_inventory
from metroline.tracing import missing_extra
from metroline.worker import Clients


def check_project(
    config_file: Path | None, overrides_for: Callable[[Path | None], Overrides], offline: bool
) -> tuple[list[Finding], int]:
    """The findings, and the exit status."""
    stand_ins = StandIns()
    opening = stand_ins.open if offline else Document
    try:
        overrides = {} if offline else overrides_for(config_file)
        while True:
            project, problems = Project.read(config_file, overrides, opening)
            if stand_ins.try_others(problems):
                continue
            resources = Clients(project.config).resources
            flows, of_steps = try_to_build(project, resources)
            if not stand_ins.try_others(of_steps):
                break
    except ConfigError as error:
        return [Finding("problem", line) for line in str(error).splitlines()], error.exit_status
    of_steps += missing_extra(project.config)
    genuine = filterfalse(stand_ins.is_the_cause, problems + of_steps)
    findings = [Finding("problem", line) for line in project.document.describe(genuine)]
    findings += asyncio.run(look_at_schema_files(project.config))
    status = ConfigError.exit_status if findings else 0
    if not status:
        findings.append(Finding("ok", f"{project.document.path} and its scripts are sound."))
    if names := ", ".join(stand_ins.absent):
        text = f"Absent here, and so not checked: {names}. `check` without --offline needs them."
        findings.append(Finding("warning", text))
    findings += [Finding("warning", line) for line in warnings_of(project)]
    if not (offline or problems):  # A mistake in a step does not hide those outside.
        findings += asyncio.run(look_outside(project.config, take_inventory(project.config, flows)))
        findings += asyncio.run(look_at_engine(project))
        findings += asyncio.run(look_at_issuer(project.config.web.oidc))
        findings += asyncio.run(look_at_services(project.config))
        written = {name: registry.written for name, registry in resources.registries.items()}
        findings += asyncio.run(look_at_registries(project.config, flows.values(), written))
        findings += asyncio.run(look_at_databases(project))
        findings += look_at_collector(project.config)
    return findings, status or int(any(finding.level == "problem" for finding in findings))
