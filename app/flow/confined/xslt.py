"""XSLT 1.0 with EXSLT, by libxslt."""

from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from metroline.core.errors import Failure
from metroline.flow.confined.bundle import Bundle, XmlImports, path_of, with_valid_imports
from metroline.flow.confined.program import Verdicts
from metroline.formats import charsets
from metroline.formats.documents import Xml

_XSL = "{http://www.w3.org/1999/XSL/Transform}"
#: By libxslt's words. These causes quote nothing of the value, so the log may have them.
_CAUSES = {
    "rights for": "it reads or writes a file or an address, which no stylesheet may do. Put a "
    "table of codes into a variable, and read that with exsl:node-set()",
    "infinite template recursion": "its templates call each other too deeply, or without end",
    "Unregistered function": "it calls a function that XSLT 1.0 and EXSLT do not have",
}
_MOST_WORDS = 1000


class Xslt:
    def __init__(self, bundle: Bundle) -> None:
        self._name = bundle.name_of(bundle.main)
        build = partial(etree.XSLT, access_control=etree.XSLTAccessControl.DENY_ALL)
        try:
            self._transform = XmlImports(bundle).compile(build)
        finally:  # A later version explains any other error.
            for path, data in bundle.files.items():
                _refuse_a_later_version(bundle.name_of(path), data)
        declared = _output_encoding(bundle, bundle.main) or "utf-8"
        if not (encoding := charsets.codec(declared)):
            raise ValueError(f"{self._name} has an unknown encoding in xsl:output: {declared}.")
        self._encoding = encoding

    def parse(self, content: str | bytes | None) -> Any:
        return Xml(content, {}).tree

    def run(self, document: Any, verdicts: Verdicts) -> tuple[bytes, str]:
        """The result as `xsl:output` has it written, and its encoding."""
        try:
            result = self._transform(document)
        except etree.XSLTApplyError as error:
            raise self._failure(error) from None
        return bytes(result), self._encoding

    def _failure(self, error: Exception) -> Failure:
        entries = list(self._transform.error_log)
        texts = [" ".join(one.message.split()) for one in entries]
        known = [(text, its) for text in texts for sign, its in _CAUSES.items() if sign in text]
        words = known[0][0] if known else "; ".join(dict.fromkeys(texts[-8:]))
        line = next((f" at line {one.line}" for one in entries if one.line > 0), "")
        cause = f": {known[0][1]}" if known else ""
        summary = f"{self._name} failed{line}{cause}"
        failure = Failure(f"{summary} ({(words or str(error))[:_MOST_WORDS]})", type="XsltFailed")
        failure.discreet = summary
        return failure


def _skim(data: bytes) -> Any:
    parser = etree.XMLParser(resolve_entities=False, recover=True)
    return etree.fromstring(with_valid_imports(data) or b"<", parser)


def _output_encoding(bundle: Bundle, path: Path) -> str | None:
    """lxml cannot tell that of a result with no root. Imports stand first, and the last wins."""
    tags = (f"{_XSL}{name}" for name in ("output", "import", "include"))
    for one in _skim(bundle.read(path)).iterchildren(*tags, reversed=True):
        encoding: str | None = one.get("encoding")
        if address := one.get("href"):
            encoding = _output_encoding(bundle, path_of(urljoin(path.as_uri(), address)))
        if encoding:
            return encoding
    return None


def _refuse_a_later_version(name: str, data: bytes) -> None:
    """libxslt would run what it knows of it, and silently leave out the rest."""
    if (root := _skim(data)) is None:
        return
    version = root.get("version" if str(root.tag).startswith(_XSL) else f"{_XSL}version", "1")
    if version.strip().partition(".")[0] != "1":
        raise ValueError(
            f"{name} is XSLT {version}, and only XSLT 1.0 with EXSLT can be run. If it uses "
            'nothing newer, write version="1.0". Otherwise rewrite those parts.'
        )
