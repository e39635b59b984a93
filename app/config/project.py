"""A configuration together with the files that it came from."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from metroline.config.databases import ANY_URL
from metroline.config.document import Document
from metroline.config.includes import Pattern, merge_included
from metroline.config.kept_files import to_read
from metroline.config.model import Config
from metroline.config.partial_config import is_genuine, salvage
from metroline.config.problems import ConfigError, KeyPath, Problem, problems_of
from metroline.config.rules import broken_rules
from metroline.config.secrets import (
    named_secrets,
    named_variables,
    remember_secrets,
    remember_variables,
)
from metroline.config.servers import SERVER_LOGINS
from metroline.core.secret_references import SecretReferences

#: Values that take the place of the file's. A "*" in a path stands for every key, and None removes.
Overrides = Mapping[KeyPath, Any]
AS_WRITTEN: Overrides = {}
_LOGINS: tuple[str, ...] = ("username", "password", "token", "oauth2", "proxy", "headers")
_LOGINS += ("ca-file", "cert-file", "key-file", "key-password")

#: For commands that reach no broker and no engine, and so should need no secret.
WITHOUT_LOGINS: Overrides = {
    ("brokers", "*", "security"): None,
    **{("bpms", key): None for key in _LOGINS},
    **{("services", "*", key): None for key in _LOGINS},
    **{("brokers", "*", "schema-registry", key): None for key in ("url", *_LOGINS)},
    ("databases", "*", "url"): ANY_URL,
    ("databases", "*", "password"): None,
    **{("servers", "*", key): None for key in SERVER_LOGINS},
    **{("sources", "*", "http", key): None for key in ("token", "users", "hmac", "tls")},
    **{("web", key): None for key in ("bind", "url", "users", "oidc", "tls")},
    ("alerts",): None,
}


@dataclass(frozen=True)
class Project:
    config: Config
    document: Document
    secrets: SecretReferences = field(default_factory=SecretReferences)
    includes: tuple[Pattern, ...] = ()
    #: Steps add theirs as they are built.
    step_files: set[Path] = field(default_factory=set)

    @property
    def files(self) -> list[Path]:
        """Its own, those that `include` would match now, and those of the steps built so far.

        Secrets and certificates are not among them, as they are renewed with no reload.
        """
        matched = (file for pattern in self.includes for file in pattern.matches())
        own = (self.document.path, *self.document.included, *matched)
        return sorted({file.absolute() for file in own} | self.step_files)

    @property
    def folders(self) -> list[Path]:
        """Those of its own files, each once, with the main one first."""
        every = (one.folder for one in (self.document, *self.document.included.values()))
        return list(dict.fromkeys(Path(os.path.normpath(folder)) for folder in every))

    def folder_of(self, path: KeyPath) -> Path:
        """What the paths in that block are relative to."""
        return self.document.source_of(path).folder

    @property
    def folder(self) -> Path:
        return self.document.folder

    @staticmethod
    def default_path() -> Path:
        return Path(os.environ.get("METROLINE_CONFIG") or "metroline.yaml")

    @classmethod
    def load(cls, path: Path | None = None, overrides: Overrides = AS_WRITTEN) -> Self:
        """Raises a ConfigError that lists what is wrong."""
        project, problems = cls.read(path, overrides)
        project.document.refuse(problems)
        return project

    @classmethod
    def read(
        cls,
        path: Path | None,
        overrides: Overrides = AS_WRITTEN,
        open: Callable[[Path], Document] = Document,
    ) -> tuple[Self, list[Problem]]:
        """If there are problems, the project is only good for finding more of them."""
        path = path or cls.default_path()
        if not to_read(path).exists():
            raise ConfigError(
                f"{path}: there is no such file. Name the configuration with --config or "
                "METROLINE_CONFIG, or start a project with `metroline init DIR`."
            )
        document = open(path)
        includes = tuple(merge_included(document, open))
        for place, value in overrides.items():
            document.override(place, value)
        problems, context = list(document.problems), {"folder": path.absolute().parent}
        try:
            config = Config.model_validate(document.data, context=context)
            problems += broken_rules(config)
        except ValidationError as error:
            found = list(problems_of(error))
            # Where a variable is not set, the empty value is no second mistake.
            unset = {p.path[:end] for p in problems for end in (None, -1) if p.line is None}
            problems += [one for one in found if one.path not in unset]
            try:
                config = Config.model_validate(salvage(document.data, found), context=context)
            except ValidationError:
                raise ConfigError(*document.describe(problems)) from None
            problems += [one for one in broken_rules(config) if is_genuine(one, found)]
        remember_secrets((), config)
        remember_variables(document.data)
        secrets = SecretReferences([*named_variables(document.data), *named_secrets((), config)])
        return cls(config, document, secrets, includes), problems

    def with_options(self, web_port: int | None, data_dir: Path | None) -> Self:
        """What the command line says takes the place of what the file says."""
        web = self.config.web.model_copy(update={"port": web_port or self.config.web.port})
        changes = {"web": web, "data_dir": (data_dir or self.config.data_dir).absolute()}
        return replace(self, config=self.config.model_copy(update=changes))
