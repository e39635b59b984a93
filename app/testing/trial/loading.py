"""The project and the stubs of a trial."""

from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from metroline.config.document import Document, dotted, leaves
from metroline.config.flows import FlowSettings
from metroline.config.includes import merge_included
from metroline.config.model import Config
from metroline.config.problems import ConfigError, Problem, problems_of
from metroline.config.project import Overrides, Project
from metroline.core.errors import UsageError
from metroline.core.suggestions import suggest
from metroline.testing.actions import CASE_SETTINGS
from metroline.testing.model import Stubs

_WITH_LOGINS = ("brokers", "services", "bpms", "databases", "servers")


class Loaded(NamedTuple):
    #: As a case has it, with no logins.
    project: Project
    #: With the logins, whose secrets are to be hidden. None if they are not all there.
    whole: Project | None

    def settings_of(self, flow: str) -> FlowSettings:
        flows = {str(path[-1]): one for path, one in self.project.config.flows()}
        if flow not in flows:
            raise UsageError(f"There is no flow {flow}. {suggest(flow, flows)}")
        return flows[flow]

    def with_registries(self, is_real: bool) -> Config:
        """Only the registry knows the schema ids of a real record. Files serve any other."""
        config = self.project.config
        brokers = dict(config.brokers)
        for name, broker in self.whole.config.brokers.items() if self.whole else ():
            if (registry := broker.schema_registry) and (is_real or not registry.files):
                # A trial does not sit out an outage, but fails and says why.
                registry = registry.model_copy(update={"outage": None})
                brokers[name] = broker.model_copy(update={"schema_registry": registry})
        return config.model_copy(update={"brokers": brokers})


def load(file: Path | None, overrides: Overrides) -> Loaded:
    """Raises a ConfigError."""
    parsed: list[Document] = []

    def keep(path: Path) -> Document:
        parsed.append(Document(path))
        merge_included(parsed[0], Document)
        return deepcopy(parsed[0])

    project, problems = Project.read(file, CASE_SETTINGS, keep)
    project.document.refuse(problems)
    return Loaded(project, _whole(parsed[0], overrides))


def load_running(document: Document) -> Loaded:
    """From what a worker has read, with the secrets that have been renewed on disk since."""
    project = Project.read(document.path, CASE_SETTINGS, lambda _: deepcopy(document))[0]
    _whole(deepcopy(document), {})  # The former ones stay hidden too.
    renewed = {}
    for path, text in leaves(document.data):
        if path[0] in _WITH_LOGINS and getattr(text, "files", None):
            with suppress(ConfigError):  # The worker keeps the former one too, and warns.
                renewed[path] = text.refilled()
    return Loaded(project, _whole(document, renewed))


def _whole(document: Document, overrides: Overrides) -> Project | None:
    try:
        return Project.read(document.path, overrides, lambda _: document)[0]
    except ConfigError:  # A trial needs no login, as a case needs none.
        return None


def read_stubs(stubs: dict[str, Any]) -> Stubs:
    """Raises a UsageError."""
    try:
        return Stubs.model_validate(_as_in_a_file(stubs))
    except ValidationError as error:
        raise refusal(list(problems_of(error, ("stubs",)))) from None
    except RecursionError:
        raise UsageError("stubs: they are nested too deeply.") from None


def refusal(problems: list[Problem]) -> UsageError:
    return UsageError(" ".join(f"{dotted(one.path)}: {one.text}" for one in problems[:10]))


def _as_in_a_file(block: Any) -> Any:
    """The model reads a status from text, since that is what a file's scalars are."""
    if isinstance(block, dict):
        return {
            key: one if key in ("json", "rows", "values") else _as_in_a_file(one)
            for key, one in block.items()
        }
    if isinstance(block, list):
        return list(map(_as_in_a_file, block))
    return str(block) if type(block) is int else block
