"""Takes up secrets and certificates that are renewed on disk.

A block is checked again as at the start, and only then are its new values put into the running
configuration. So whoever reads a login from its block at the time of use has the current one.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import SecretStr, ValidationError

from metroline.config.databases import DatabaseSettings
from metroline.config.document import Scalar, dotted, leaves
from metroline.config.problems import ConfigError, KeyPath, problems_of
from metroline.config.project import Project
from metroline.config.secrets import named_secrets, remember_secrets
from metroline.config.values import Section, Secured
from metroline.config.web import User

#: They are no SecretStr, but hold a secret or change together with one.
_WITH_SECRETS = ("username", "client_id", "proxy", "headers")


class Watched:
    """A value that is read only at the start."""

    def __init__(self, path: KeyPath, written: Any) -> None:
        self.name = dotted(path)
        texts = (one for _, one in leaves(written) if isinstance(one, Scalar))
        self.files = [file for text in texts for file in text.files.values()]
        #: Why what is on disk is not in use.
        self.trouble: str | None = None
        self._written = written
        self._seen: object = file_versions(self.files)
        self._tried: object = None

    def look(self) -> bool:
        """True if something new is in use. It reads the disk, so it is not for the event loop."""
        before, self._seen = self._seen, file_versions(self.files)
        # A file can take several writes, and a key comes apart from its certificate.
        if self._seen != before or (self._seen == self._tried and not self.trouble):
            return False
        self._tried = self._seen
        try:
            is_renewed = self._take()
        except (ConfigError, OSError) as error:
            self.trouble = f"{self.name} keeps what it has: {error}"
            return False
        self.trouble = None
        return is_renewed

    def _take(self) -> bool:
        if _refilled(self._written) != self._written:
            raise ConfigError(f"{self.files[0]} has changed, but only logins follow. Restart.")
        return False


class _Block(Watched):
    def __init__(self, project: Project, path: KeyPath, section: Section, block: Any) -> None:
        self.keys = {
            field.alias or name: name
            for name, field in type(section).model_fields.items()
            if field.alias in block
            and (isinstance(getattr(section, name), SecretStr) or name in _WITH_SECRETS)
        }
        super().__init__(path, {key: block[key] for key in self.keys})
        self.files += section.pem_files.values() if isinstance(section, Secured) else ()
        self._seen = file_versions(self.files)
        self._project = project
        self._path = path
        self._section = section
        self._block = block

    def _take(self) -> bool:
        section, block = self._section, self._block | _refilled(self._written)
        try:
            new = type(section).model_validate(block, context={"folder": self._project.folder})
        except ValidationError as error:
            path, text, *_ = next(problems_of(error))
            raise ConfigError(f"{dotted(path)}: {text}" if path else text) from None
        self._vet(new)
        values = {name: getattr(new, name) for name in self.keys.values()}
        if isinstance(new, Secured):
            values["pems"] = new.pems
        is_same = all(getattr(section, name) == value for name, value in values.items())
        if is_same or file_versions(self.files) != self._tried:
            return False
        remember_secrets(self._path, new)
        self._project.secrets.note(named_secrets(self._path, new))
        # In one step, for other threads. A frozen model refuses `setattr`.
        vars(section).update(values | ({"tls": new.tls} if isinstance(new, Secured) else {}))
        return True

    def _vet(self, new: Section) -> None:
        match self._section, new:
            case DatabaseSettings() as old, DatabaseSettings() if old.address != new.address:
                raise ConfigError("the url now names another database. Restart to use that.")
            case User() as old, User():
                users = self._project.config.web.users
                if any(one.password == new.password for one in users if one is not old):
                    raise ConfigError("another user has that token. Give each their own.")


def watched_in(project: Project) -> list[Watched]:
    return [one for one in _find(project, (), project.config, project.document.data) if one.files]


def _find(project: Project, path: KeyPath, value: Any, written: Any) -> Iterator[Watched]:
    """`value` is what the model has made of `written`."""
    if isinstance(written, dict) and isinstance(value, Section):
        yield (block := _Block(project, path, value, written))
        written = {key: one for key, one in written.items() if key not in block.keys}
        value = {f.alias: getattr(value, name) for name, f in type(value).model_fields.items()}
    if isinstance(written, list):
        written = dict(enumerate(written))
        value = dict(enumerate(value)) if isinstance(value, list | tuple) else None
    if isinstance(written, dict):
        for key, one in written.items():
            made = value.get(key) if isinstance(value, dict) else None
            yield from _find(project, (*path, key), made, one)
    else:
        yield Watched(path, written)


def _refilled(written: Any) -> Any:
    if isinstance(written, dict):
        return {key: _refilled(one) for key, one in written.items()}
    return written.refilled() if isinstance(written, Scalar) else written


def file_versions(files: list[Path]) -> list[object]:
    """Links are followed, so one that is swapped counts as a change."""
    versions: list[object] = []
    for file in files:
        try:
            status = file.stat()
            versions.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except OSError as error:
            versions.append(error.errno)
    return versions
