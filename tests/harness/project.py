"""Projects that are loaded in the test's own process."""

import asyncio
from textwrap import dedent

from metroline.config.project import Project
from metroline.connectors.resources import Resources
from metroline.flow.build import build_flows, try_to_build
from metroline.http import Http

HEAD = "id: test\nbrokers: {main: {servers: '127.0.0.1:9092'}}\n"


def load(folder, text, head=HEAD, http=None, senders={}):  # noqa: B006
    """Return the configuration and its flows. The first line of `text` is line 3."""
    (folder / "ok.js").write_text("function callService() {}")
    file = folder / "metroline.yaml"
    file.write_text(head + dedent(text).lstrip("\n"), encoding="utf-8")
    project = Project.load(file)
    resources = Resources.open(project.config, http)
    for name, cluster in resources.clusters.items():
        cluster.sender = senders.get(name)
    return project.config, build_flows(project, resources)


def check_kind(file, kind):
    """What `check` finds of one kind of system, such as `bpms`."""

    async def check():
        project, http = Project.read(file, {})[0], Http()
        try_to_build(project, resources := Resources.open(project.config, http))
        try:
            return await getattr(resources, kind).check(project)
        finally:
            await http.close()

    return asyncio.run(check())
