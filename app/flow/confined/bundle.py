"""A schema or a stylesheet with all that it imports, read once and only from the project."""

import re
from dataclasses import dataclass, field
from os.path import normpath
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from lxml import etree

from metroline.config.kept_files import to_read
from metroline.formats import charsets

MOST_FILES = 200
MOST_BYTES = 16 << 20
_IMPORT = (
    rb"""(<%b(?:import|include|redefine)\s[^<>]*?(?:schemaLocation|href)\s*=\s*)"""
    rb"""(["'])([^<>]*?)\2"""
)
_LATE_DECLARATION = re.compile(rb"\A(\s+)(<\?xml\s[^>]*>)")


@dataclass
class Bundle:
    main: Path
    project: Path
    #: Compiling it at load fills this. A subprocess gets a copy, and so reads no file again.
    files: dict[Path, bytes] = field(default_factory=dict)

    def name_of(self, path: Path) -> str:
        return str(path.relative_to(self.project) if path.is_relative_to(self.project) else path)

    def read(self, path: Path) -> bytes:
        """Raises a ValueError."""
        if path in self.files:
            return self.files[path]
        name = self.name_of(path)
        if not path.resolve().is_relative_to(self.project.resolve()):
            raise ValueError(f"{name} is outside the project's folder. Copy it there.")
        if not to_read(path).is_file():
            raise ValueError(f"there is no file {name}. An import is relative to its own file.")
        try:
            with to_read(path).open("rb") as file:
                data = file.read(MOST_BYTES + 1)
        except OSError as error:
            raise ValueError(f"{name} cannot be read: {error.strerror}.") from None
        if (
            len(self.files) >= MOST_FILES
            or sum(map(len, [data, *self.files.values()])) > MOST_BYTES
        ):
            raise ValueError(f"has over {MOST_FILES} files or {MOST_BYTES >> 20} MB to import.")
        self.files[path] = data
        return data


def not_fetched(address: str) -> ValueError:
    return ValueError(
        f"refers to {address}, and nothing is fetched. Save that file in the project, and refer "
        "to it by a relative path."
    )


def path_of(url: str) -> Path:
    address = urlsplit(url)
    if address.scheme != "file" or address.netloc:
        raise not_fetched(url)
    return Path(normpath(unquote(address.path)))


def _declaration_first(data: bytes) -> bytes:
    """XML allows nothing before it. The lines that stood there still count, for an error's."""
    return _LATE_DECLARATION.sub(rb"\2\1", data)


def skim(data: bytes) -> Any:
    """The root of as much as can be read, or None. It opens no other file."""
    parser = etree.XMLParser(resolve_entities=False, recover=True)
    return etree.fromstring(_declaration_first(data) or b"<", parser)


def with_valid_imports(data: bytes) -> bytes:
    """libxml2 silently skips an import whose path has a space or a backslash, as on Windows."""
    if (root := skim(data)) is None:
        return data
    encoding = charsets.codec(root.getroottree().docinfo.encoding or "utf-8") or "utf-8"

    def as_address(found: re.Match[bytes]) -> bytes:
        written = found[3].decode(encoding, "replace").strip().replace("\\", "/")
        return found[1] + found[2] + quote(written, safe="/:%#?&;=@").encode() + found[2]

    if not str(root.tag).endswith(("}schema", "}stylesheet", "}transform")):
        return _declaration_first(data)
    # An element with another prefix than the root's, as xi:include, is a stylesheet's output.
    prefix = re.escape(f"{root.prefix}:" if root.prefix else "").encode()
    return re.sub(_IMPORT % prefix, as_address, _declaration_first(data))


class XmlImports(etree.Resolver):
    """Answers every request of libxml2 for a file, be it an import or an external entity."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__()
        self._bundle = bundle
        self._refusal: ValueError | None = None

    def resolve(self, url: Any, public_id: Any, context: Any) -> Any:
        try:
            data = with_valid_imports(self._bundle.read(path_of(url)))
        except ValueError as refusal:
            # libxml2 goes on without an import that fails, and lxml lets it load what we do not.
            self._refusal, data = self._refusal or refusal, b""
        return self.resolve_string(data or b"<", context, base_url=url)

    def compile(self, build: Any) -> Any:
        """What `build` makes of the main file's tree. Raises a ValueError."""
        bundle, parser = self._bundle, etree.XMLParser(resolve_entities=True, no_network=True)
        parser.resolvers.add(self)
        etree.clear_error_log()
        try:
            data = with_valid_imports(bundle.read(bundle.main))
            built = build(etree.fromstring(data, parser, base_url=bundle.main.as_uri()))
        except etree.LxmlError as error:
            raise self._refusal or ValueError(self._describe(error)) from None
        if self._refusal:
            raise self._refusal
        return built

    def _describe(self, error: Any) -> str:
        entries = list(error.error_log.filter_from_errors())
        # libxslt gives the place in one entry, and the cause in another.
        words = dict.fromkeys(one.message.strip().rstrip(".") for one in entries[:3])
        place = self._bundle.name_of(self._bundle.main)
        for one in [one for one in entries if one.filename.startswith("file:")][:1]:
            place = f"{self._bundle.name_of(path_of(one.filename))}:{one.line}"
        return f"{place}: {'; '.join(words) or error}."
