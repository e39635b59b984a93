"""Schemas from the project's files, in place of a registry."""

import os
import zlib
from functools import cached_property
from pathlib import Path

from metroline.config.document import read_text
from metroline.config.problems import ConfigError
from metroline.config.schemas import KINDS, RegistrySettings
from metroline.core.run_context import RunContext
from metroline.core.suggestions import suggest
from metroline.formats.schemas.codec import BadSchema, SchemaSource, UnknownSchema

_WHERE = "under schema-registry.files, which stand in for the registry here"


class Files:
    """They are read once, when the first is needed."""

    def __init__(self, settings: RegistrySettings) -> None:
        self._subjects = settings.files

    @cached_property
    def _texts(self) -> dict[Path, str]:
        try:
            return {path: read_text(path) for all in self._subjects.values() for path in all}
        except ConfigError as error:
            raise BadSchema(str(error)) from None

    async def by_id(self, id: int, subject: str, context: RunContext) -> SchemaSource:
        for path, text in self._texts.items():
            if _id_of(text) == id:
                return self._source(path)
        raise UnknownSchema(f"the schema id {id} is not that of any file {_WHERE}")

    async def by_subject(
        self, subject: str, version: int | None, context: RunContext
    ) -> SchemaSource:
        if not (versions := self._subjects.get(subject)):
            hint = suggest(subject, self._subjects) if self._subjects else "Add its file."
            raise UnknownSchema(f"there is no subject {subject} {_WHERE}. {hint}".rstrip(". "))
        if version and version > len(versions):
            raise UnknownSchema(f"{subject} has no version {version} {_WHERE}")
        return self._source(versions[(version or 0) - 1])

    def _source(self, path: Path) -> SchemaSource:
        text, kind = self._texts[path], KINDS[path.suffix.lower()]
        latest = [versions[-1] for versions in self._subjects.values() if path not in versions]
        others = [other for other in latest if KINDS[other.suffix.lower()] == kind]
        # A file may be imported by any end of its path. If two share one, the nearer file gets it.
        references = {
            "/".join(other.parts[-n:]): self._texts[other]
            for other in sorted(others, key=lambda other: -len(other.parts))
            for n in range(1, len(other.parts))
        }
        for other in others:
            name = Path(os.path.relpath(other, path.parent)).as_posix()
            if kind == "JSON" or not name.startswith("../"):  # protoc refuses those.
                references[name] = self._texts[other]
        return SchemaSource(_id_of(text), kind, text, references)


def _id_of(text: str) -> int:
    """So a record is never read by a file that has changed since it was written."""
    return zlib.crc32(text.replace("\r\n", "\n").strip().encode()) % 2**31
