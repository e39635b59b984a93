"""`write-file`: a file that appears whole or not at all, on this machine or by SFTP."""

import re
from typing import Literal, Self

from pydantic import model_validator

from metroline.config.csv import CsvSettings
from metroline.config.values import Text
from metroline.connectors.servers.session import WriteFile
from metroline.core.errors import UndecodableValue
from metroline.flow.step import StepContext
from metroline.flow.steps.server_step import Content, ServerStep, server_for
from metroline.flow.templates import Expression, Template
from metroline.flow.templates.fields import kind_of
from metroline.message import Message

#: A backslash leads out of the folder on Windows, and a name with a dot first is hidden.
_PLAIN_NAME = re.compile(r"[^./\\\x00-\x1f\x7f\ud800-\udfff][^/\\\x00-\x1f\x7f\ud800-\udfff]*")
LONGEST_NAME = 255


class CsvOutput(CsvSettings):
    rows: Expression | None = None
    """An expression that gives a list of objects. By default, the value is such a list."""
    separator: Literal[",", ";", "\t", "|"] | None = None
    """By default a comma or, with a decimal comma, a semicolon."""

    def of(self, message: Message) -> bytes:
        rows = self.rows.evaluate(message) if self.rows else message.json
        if not isinstance(rows, list | tuple):
            raise UndecodableValue(f"the rows of the csv are {kind_of(rows)}, and not a list")
        return self.layout.write(rows, self.separator or (";" if self.decimal == "," else ","))


class NamedContent(Content):
    name: Template
    """The file's name. It cannot hold a folder."""
    csv: CsvOutput | None = None
    """Or rows that become CSV."""

    @model_validator(mode="after")
    def _is_a_file(self) -> Self:
        if self.csv and (self.value or self.json_):
            raise ValueError("has csv, and also value or json. Keep one of them.")
        if self.name.constant is not None and not _PLAIN_NAME.fullmatch(self.name.constant):
            raise ValueError("its name must not be empty, start with a dot, or hold a folder.")
        return self

    def of(self, message: Message) -> bytes:
        return self.csv.of(message) if self.csv else super().of(message)

    def name_for(self, message: Message) -> str:
        name = self.name.render(message)
        if not _PLAIN_NAME.fullmatch(name) or len(name.encode()) > LONGEST_NAME:
            raise UndecodableValue(
                "the file's name is empty or too long, starts with a dot, or holds a slash or a "
                "control character. `| urlencode` makes a name of other texts"
            )
        return name


class FileOptions(NamedContent):
    folder: Text
    """It is made if it is missing. It cannot be a template."""
    server: Text | None = None
    """One of `servers`, for SFTP. By default, the folder is on the worker's disk."""
    replace: bool = False
    """Overwrite a file of that name that has other content. By default, that fails."""


class WriteAFile(ServerStep):
    """Writes a file."""

    acts_on = ("server", "folder", "name")

    def __init__(self, options: FileOptions, context: StepContext) -> None:
        if "{{" in options.folder:
            raise ValueError("its folder cannot be a template, or a message could choose any.")
        self._options, self._folder = options, options.folder
        if options.server:
            self.server = server_for(context, options.server, "sftp")
        else:
            self.server = context.resources.servers.disk
            self._folder = str(context.folder.absolute() / options.folder)

    def request(self, message: Message) -> WriteFile:
        options = self._options
        return WriteFile(
            self._folder, options.name_for(message), options.of(message), options.replace
        )
