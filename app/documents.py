"""A value read as JSON or as XML."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from lxml import etree

from metroline.exact_float import ExactFloat
from metroline.failure import Failure

#: Also libxml2's own limit.
MAX_DEPTH = 256


class InvalidJson(Failure):
    pass


class InvalidXml(Failure):
    pass


def _plain(value: object) -> object:
    if isinstance(value, ExactFloat):
        return msgspec.Raw(repr(value))
    text = str(value)  # What a template left undefined raises here, and names itself.
    if isinstance(value, str):
        return text
    raise InvalidJson(f"a {type(value).__name__} cannot be written as JSON")


_decode = msgspec.json.Decoder(float_hook=ExactFloat).decode
write_json = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def read_json(text: str | None, what: str = "the value") -> Any:
    if not text:
        raise InvalidJson(f"{what} is {'null' if text is None else 'empty'}, and so not JSON")
    too_deep = f"{what} is JSON that is nested more than {MAX_DEPTH} levels deep"
    try:
        content = _decode(text)
    except msgspec.DecodeError as error:
        cause = str(error).removeprefix("JSON is malformed: ")
        if "truncated" in cause:
            cause = f"it ends too early (byte {len(text.encode())})"
        raise InvalidJson(f"{what} is not JSON: {cause}") from None
    except RecursionError:
        raise InvalidJson(too_deep) from None
    if len(text) > 2 * MAX_DEPTH and text.count("[") + text.count("{") > MAX_DEPTH:
        level = [content]
        for _ in range(MAX_DEPTH):
            inner = (item.values() if type(item) is dict else item for item in level)
            level = [item for items in inner for item in items if type(item) in (dict, list)]
        if level:
            raise InvalidJson(too_deep)
    return content


class Xml:
    """No entity is expanded, and nothing is fetched."""

    def __init__(self, text: str | None, namespaces: Mapping[str, str]) -> None:
        if not text:
            raise InvalidXml(f"the value is {'null' if text is None else 'empty'}, and so not XML")
        # The text is decoded already, whatever its declaration says.
        parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
        try:
            self._tree = etree.fromstring(text.lstrip().encode(), parser).getroottree()
        except etree.XMLSyntaxError as error:
            raise _describe(error) from None
        declarations = self._tree.docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise InvalidXml("the value is XML that declares entities, which are not expanded")
        self._namespaces = tuple(namespaces.items())

    def find(self, path: str) -> list[str | float | bool]:
        """The text of each match, or the one result of a function such as count()."""
        try:
            found = _compile(path, self._namespaces)(self._tree)
        except etree.XPathError as error:
            fix = ". Declare it under xml-namespaces" if "prefix" in str(error) else ""
            raise about_path(InvalidXml, path, f"is wrong: {error}{fix}") from None
        if isinstance(found, list):
            return [_text_of(match) if etree.iselement(match) else str(match) for match in found]
        return [int(found) if isinstance(found, float) and found.is_integer() else found]


def about_path(kind: type[Failure], path: str, text: str) -> Failure:
    """What a path quotes can come from the payload."""
    failure = kind(f"the XPath {path} {text}")
    failure.discreet = f"the XPath {re.sub(_QUOTED, '***', path)} {text}"
    return failure


def check_path(path: str) -> None:
    try:
        _compile(path, ())
    except etree.XPathError:
        raise ValueError(f"{path} is not an XPath.") from None


_QUOTED = "'[^']*'|\"[^\"]*\""
_text_of = etree.XPath("string()", smart_strings=False)


@lru_cache(maxsize=1000)
def _compile(path: str, namespaces: tuple[tuple[str, str], ...]) -> etree.XPath:
    return etree.XPath(path, namespaces=dict(namespaces), smart_strings=False, regexp=False)


def _describe(error: etree.XMLSyntaxError) -> InvalidXml:
    if "depth" in error.msg:
        return InvalidXml(f"the value is XML that is nested more than {MAX_DEPTH} levels deep")
    failure = InvalidXml(f"the value is not XML: {error.msg}")
    failure.discreet = "the value is not XML: line {}, column {}".format(*error.position)
    return failure
