"""XSLT 1.0 with EXSLT, by libxslt."""

import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from lxml import etree

from metroline.core.errors import Failure
from metroline.flow.confined.bundle import Bundle, XmlImports, path_of, skim, with_valid_imports
from metroline.flow.confined.program import Verdicts
from metroline.flow.confined.xslt_version import XSL, refuse_a_later_version
from metroline.formats import charsets
from metroline.formats.documents import Xml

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
                refuse_a_later_version(bundle.name_of(path), data)
        declared = _output(bundle, bundle.main, "encoding") or "utf-8"
        if not (encoding := charsets.codec(declared)):
            raise ValueError(f"{self._name} has an unknown encoding in xsl:output: {declared}.")
        self._encoding = encoding
        self._is_text = _output(bundle, bundle.main, "method") == "text"

    def parse(self, content: str | bytes | None) -> Any:
        return Xml(content, {}).tree

    def run(self, document: Any, verdicts: Verdicts) -> tuple[bytes, str]:
        """The result as `xsl:output` has it written, and its encoding."""
        try:
            result = self._transform(document)
        except etree.XSLTApplyError as error:
            raise self._failure(error) from None
        data = bytes(result)
        if self._is_text:
            self._refuse_lost_characters(data)
        return data, self._encoding

    def _refuse_lost_characters(self, data: bytes) -> None:
        """libxml2 writes what the encoding lacks as &#241;, which in plain text is no letter."""
        for number in map(int, re.findall(rb"&#([0-9]{3,6});", data)):
            character = chr(number)
            if not 0xD800 <= number < 0xE000 and not character.encode(self._encoding, "ignore"):
                summary = (
                    f"{self._name} wrote a character that {self._encoding} does not have. Replace "
                    "it with translate(), or give xsl:output another encoding"
                )
                raise _failed(summary, f"{character}, U+{number:04X}")

    def _failure(self, error: Exception) -> Failure:
        entries = list(self._transform.error_log)
        texts = [" ".join(one.message.split()) for one in entries]
        known = [(text, its) for text in texts for sign, its in _CAUSES.items() if sign in text]
        words = known[0][0] if known else "; ".join(dict.fromkeys(texts[-8:]))
        line = next((f" at line {one.line}" for one in entries if one.line > 0), "")
        cause = f": {known[0][1]}" if known else ""
        return _failed(f"{self._name} failed{line}{cause}", words or str(error))


def _failed(summary: str, words: str) -> Failure:
    """The `words` can quote the value."""
    failure = Failure(f"{summary} ({words[:_MOST_WORDS]})", type="XsltFailed")
    failure.discreet = summary
    return failure


def _output(bundle: Bundle, path: Path, attribute: str) -> str | None:
    """lxml cannot tell it of a result with no root. Imports stand first, and the last wins."""
    tags = (f"{XSL}{name}" for name in ("output", "import", "include"))
    for one in skim(with_valid_imports(bundle.read(path))).iterchildren(*tags, reversed=True):
        setting: str | None = one.get(attribute)
        if address := one.get("href"):
            setting = _output(bundle, path_of(urljoin(path.as_uri(), address)), attribute)
        if setting:
            return setting
    return None
