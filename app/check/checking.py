"""`metroline check`."""

import asyncio
from collections.abc import Callable
from itertools import filterfalse
from pathlib import Path

from metroline.alerts import unusable_alerts
from metroline.check.collector import look_at_collector
from metroline.check.issuer import look_at_issuer
from metroline.check.offline import warnings_of
from metroline.check.online import look_outside
from metroline.check.stand_ins import StandIns
from metroline.config.document import Document
from metroline.config.problems import ConfigError
from metroline.config.project import Overrides, Project
from metroline.connectors.resources import Resources
from metroline.core.findings import Finding
from metroline.flow.build import try_to_build
from metroline.http import Http
from metroline.sources.build import build_sources, look_at_folders
from metroline.sources.source import Source
from metroline.tracing import missing_extra


def check_project(
    config_file: Path | None, overrides_for: Callable[[Path | None], Overrides], offline: bool
) -> tuple[list[Finding], int]:
    """The findings, and the exit status."""
    stand_ins, http = StandIns(), Http()
    opening = stand_ins.open if offline else Document
    try:
        overrides = {} if offline else overrides_for(config_file)
        while True:
            project, problems = Project.read(config_file, overrides, opening)
            if stand_ins.try_others(problems):
                continue
            resources = Resources.open(project.config, http)
            flows, of_steps = try_to_build(project, resources)
            sources, of_sources = build_sources(project, resources.servers)
            of_steps += of_sources
            if not stand_ins.try_others(of_steps):
                break
    except ConfigError as error:
        return [Finding("problem", line) for line in str(error).splitlines()], error.exit_status
    of_steps += [*missing_extra(project.config), *unusable_alerts(project.config)]
    genuine = filterfalse(stand_ins.is_the_cause, problems + of_steps)
    findings = [Finding("problem", line) for line in project.document.describe(genuine)]
    faults = asyncio.run(Resources.open(project.config, http).registries.load_files(project.config))
    findings += [Finding("problem", fault) for fault in faults]
    status = ConfigError.exit_status if findings else 0
    if not status:
        count = len(project.document.included)
        others = f", {count} included file{'s' * (count > 1)}" if count else ""
        findings.append(
            Finding("ok", f"{project.document.path}{others} and its scripts are sound.")
        )
    if names := ", ".join(stand_ins.absent):
        text = f"Absent here, and so not checked: {names}. `check` without --offline needs them."
        findings.append(Finding("warning", text))
    findings += [Finding("warning", line) for line in warnings_of(project)]
    if not (offline or problems):  # A mistake in a step does not hide those outside.
        findings += asyncio.run(look_outside(project.config, flows))
        findings += asyncio.run(
            _look_at_systems(project, resources, http, {} if of_sources else sources)
        )
        findings += asyncio.run(look_at_issuer(project.config.web.oidc))
        findings += look_at_collector(project.config)
    return findings, status or int(any(finding.level == "problem" for finding in findings))


async def _look_at_systems(
    project: Project, resources: Resources, http: Http, sources: dict[str, Source]
) -> list[Finding]:
    resources.ignore_rates()
    try:
        findings = [one for kind in resources.kinds for one in await kind.check(project)]
        return findings + await look_at_folders(sources)
    finally:
        await asyncio.gather(resources.close(), http.close())
