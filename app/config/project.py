"""A configuration together with the file that it came from."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from metroline.config.document import Document
from metroline.config.model import Config
from metroline.config.problems import ConfigError, problems_of
from metroline.config.rules import broken_rules


@dataclass(frozen=True)
class Project:
    config: Config
    document: Document

    @property
    def folder(self) -> Path:
        return self.document.path.absolute().parent

    @staticmethod
    def default_path() -> Path:
        return Path(os.environ.get("METROLINE_CONFIG") or "metroline.yaml")

    @classmethod
    def load(cls, path: Path | None = None) -> Self:
        """Raises a ConfigError that lists what is wrong."""
        path = path or cls.default_path()
        if not path.exists():
            raise ConfigError(
                f"{path}: there is no such file. Name the configuration with --config or "
                "METROLINE_CONFIG."
            )
        document = Document(path)
        problems = []
        try:
            context = {"folder": path.absolute().parent}
            config = Config.model_validate(document.data, context=context)
            problems += broken_rules(config)
        except ValidationError as error:
            problems += problems_of(error)
        document.refuse(problems)
        return cls(config, document)

    def with_options(self, web_port: int | None, data_dir: Path | None) -> Self:
        """What the command line says takes the place of what the file says."""
        web = self.config.web.model_copy(update={"port": web_port or self.config.web.port})
        changes = {"web": web, "data_dir": (data_dir or self.config.data_dir).absolute()}
        return replace(self, config=self.config.model_copy(update=changes))
