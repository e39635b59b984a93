"""From the configuration's blocks to sources, with every mistake placed at its line."""

import os
from collections.abc import Iterator

from metroline.config.problems import Problem
from metroline.config.project import Project
from metroline.config.web import is_loopback
from metroline.connectors.servers.kind import Servers
from metroline.core.errors import Failure
from metroline.core.findings import Finding
from metroline.sources.files import Files
from metroline.sources.mqtt import MqttSubscription
from metroline.sources.opcua import OpcuaSubscription
from metroline.sources.owned import OwnedSource
from metroline.sources.source import Source
from metroline.sources.webhook import Webhook


def source_named(project: Project, name: str) -> Source:
    """Enough to play it. Raises a ConfigError."""
    problems: list[Problem] = []
    source = _source(project, name, problems)
    project.document.refuse(problems)
    assert source
    return source


def _source(project: Project, name: str, problems: list[Problem]) -> Source | None:
    config, kind = project.config, project.config.sources[name].kind
    try:
        if kind == "files":
            return Files(name, config, project.folder_of(("sources", name)))
        kinds = {"http": Webhook, "mqtt": MqttSubscription, "opcua": OpcuaSubscription}
        return kinds[kind](name, config)
    except ValueError as error:
        problems.append(Problem(("sources", name, "key"), str(error)))
        return None


def build_sources(project: Project, servers: Servers) -> tuple[dict[str, Source], list[Problem]]:
    sources, problems = {}, list[Problem]()
    for name, settings in project.config.sources.items():
        if not (source := _source(project, name, problems)):
            continue
        sources[name], path = source, ("sources", name, settings.kind)
        if (http := settings.http) and not (http.has_login or is_loopback(http.address[0])):
            text = (
                f"{http.address[0]} can be reached from other machines. Add a token, users, hmac "
                "or tls.ca-file, or listen on 127.0.0.1."
            )
            problems.append(Problem((*path, "listen"), text))
        if isinstance(source, OwnedSource):
            source.server = servers.get(settings.server or "", servers.disk)
            try:
                if settings.server in servers:
                    source.server.prepare(project.folder_of(("servers", source.server.name)))
            except ValueError as error:
                problems.append(Problem((*path, "server"), str(error)))
    return sources, [*problems, *_clashes(sources)]


def _clashes(sources: dict[str, Source]) -> Iterator[Problem]:
    """Two that take from one place would each get only some of it."""
    firsts: dict[object, str] = {}
    for name, source in sources.items():
        path, server, mqtt = ("sources", name), source.settings.server, source.settings.mqtt
        if isinstance(source, Files) and source.settings.files:
            plain = os.path.normpath if server else os.path.realpath
            folder, *targets = map(plain, (source.folder, source.done, source.failed))
            if folder in targets:
                yield Problem(path, "`done` and `failed` must be other folders than `folder`.")
            place = (server, folder, source.settings.files.pattern.lower())
            if (first := firsts.setdefault(place, name)) != name:
                yield Problem(path, f"has the folder and the pattern of {first}. Change one.")
        elif mqtt:
            id = mqtt.client_id or f"{source.config.id}-{name}"
            if (first := firsts.setdefault((server, id), name)) != name:
                yield Problem(
                    path, f"has the client-id of {first}. Each would throw the other off."
                )


async def look_at_folders(sources: dict[str, Source]) -> list[Finding]:
    """For `check`, once it has tried the servers."""
    findings = []
    for source in sources.values():
        if isinstance(source, Files):
            try:
                async with source.server.session() as system:
                    count = len(await system.files_in(source.folder))
                text = f"The folder of {source.name} can be listed, and has {count:,} files."
                findings.append(Finding("ok", text))
            except Failure as failure:
                findings.append(Finding("problem", f"The source {source.name}: {failure.message}."))
    return findings
