"""Projects that are loaded in the test's own process."""

from textwrap import dedent

from metroline.config.project import Project
from metroline.connectors.registry.registry import registries_of
from metroline.connectors.service.service import Service
from metroline.connectors.sql.database import Database
from metroline.flow.build import build_flows
from metroline.flow.step import Resources

HEAD = "id: test\nbrokers: {main: {servers: '127.0.0.1:9092'}}\n"


def load(folder, text, head=HEAD, **resources):
    """Return the configuration and its flows. The first line of `text` is line 3."""
    (folder / "ok.js").write_text("function callService() {}")
    file = folder / "metroline.yaml"
    file.write_text(head + dedent(text).lstrip("\n"), encoding="utf-8")
    project = Project.load(file)
    defaults = {"senders": {"main": None}, "http": None, "engine": None}
    defaults["services"] = {n: Service(n, of, None) for n, of in project.config.remotes.items()}
    defaults["registries"] = registries_of(project.config, resources.get("http"))
    defaults["databases"] = {n: Database(n, of) for n, of in project.config.databases.items()}
    return project.config, build_flows(project, Resources(**defaults | resources))
