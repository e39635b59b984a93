"""A value read as JSON or as XML."""

import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import msgspec
from lxml import etree

from metroline.core.errors import Failure, UndecodableValue
from metroline.core.limits import DEFAULT_LIMITS, Limits, run_within, try_in_a_child
from metroline.formats import charsets
from metroline.formats.exact_float import ExactFloat
from metroline.formats.xpath import XPath

T = TypeVar("T")

#: Also libxml2's own limit.
MAX_DEPTH = 256
_WRONG_ENCODING = (etree.ErrorTypes.ERR_INVALID_ENCODING, etree.ErrorTypes.ERR_UNSUPPORTED_ENCODING)


class InvalidJson(Failure):
    pass


class InvalidXml(Failure):
    pass


class NoMatch(Failure):
    pass


def _plain(value: object) -> object:
    if isinstance(value, ExactFloat):
        return msgspec.Raw(value.digits)
    text = str(value)  # What a template left undefined raises here, and names itself.
    if isinstance(value, str):
        return text
    raise InvalidJson(f"a {type(value).__name__} cannot be written as JSON")


_decode = msgspec.json.Decoder(float_hook=ExactFloat).decode
write_json = msgspec.json.Encoder(enc_hook=_plain, decimal_format="number").encode


def _may_be_too_deep(data: bytes) -> bool:
    return len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH


def read_short_json(data: bytes | None) -> Any:
    """Straight from UTF-8, if it cannot be too deep. None where `read_json` has to say more."""
    if data and (len(data) <= 2 * MAX_DEPTH or not _may_be_too_deep(data)):
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
    return None


#: Every escape is matched, so that the second half of an escaped backslash starts none.
_ESCAPE = re.compile(rb"(?i)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2})|.)")


def _decode_halves(decode: Callable[[bytes], T], data: bytes) -> T:
    """Java and JavaScript can cut a text in the middle of an emoji. That half reads as U+FFFD."""
    try:
        return decode(data)
    except msgspec.DecodeError:
        return decode(_ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], data))


def _cause_of(error: msgspec.DecodeError, data: bytes) -> str:
    cause = str(error).removeprefix("JSON is malformed: ")
    if "truncated" in cause:
        return f"it ends too early (byte {len(data)})"
    place = re.search(r"\(byte (\d+)\)", cause)
    if place and (word := re.match(rb"(?i)-?(nan|inf(inity)?)\b", data[int(place[1]) :])):
        return (
            f"it has a bare {word[0].decode()} {place[0]}, and JSON has no such number. Its "
            "producer must write null, or put it in quotes"
        )
    return cause


def read_json(text: str | None, what: str = "the value") -> Any:
    if not text:
        raise InvalidJson(f"{what} is {'null' if text is None else 'empty'}, and so not JSON")
    too_deep = f"{what} is JSON that is nested more than {MAX_DEPTH} levels deep"
    try:
        content = _decode_halves(_decode, data := text.encode())
    except msgspec.DecodeError as error:
        raise InvalidJson(f"{what} is not JSON: {_cause_of(error, data)}") from None
    except RecursionError:
        raise InvalidJson(too_deep) from None
    if _may_be_too_deep(data):
        level = [content]
        for _ in range(MAX_DEPTH):
            inner = (item.values() if type(item) is dict else item for item in level)
            level = [item for items in inner for item in items if type(item) in (dict, list)]
        if level:
            raise InvalidJson(too_deep)
    return content


_skim = msgspec.json.Decoder(msgspec.Raw).decode


def is_json(data: bytes) -> bool:
    """In UTF-8. Nothing is built of it."""
    try:
        _decode_halves(_skim, data.decode("utf-8-sig").encode())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return False
    return True


def _parse(data: bytes, encoding: str | None = None) -> Any:
    """No entity is expanded, and nothing is fetched."""
    parser = etree.XMLParser(encoding=encoding, resolve_entities=False, no_network=True)
    tree = etree.fromstring(data.lstrip(), parser).getroottree()
    for note in parser.error_log:  # One that an outer DTD might declare would be left out.
        if note.type == etree.ErrorTypes.WAR_UNDECLARED_ENTITY:
            raise etree.XMLSyntaxError(note.message, note.type, note.line, note.column)
    return tree


def xml_in(encoding: str, data: bytes) -> bytes:
    """A document, written again if it is in another encoding. What is no document stays."""
    try:
        tree = _parse(data)
    except etree.XMLSyntaxError:
        return data
    # Of UTF-16 that has only its mark to say so, libxml2 reports UTF-8. XML itself has no zeros.
    if charsets.codec(tree.docinfo.encoding) == encoding and b"\0" not in data:
        return data
    return etree.tostring(tree, encoding="unicode").encode(encoding, "xmlcharrefreplace")


class Xml:
    def __init__(
        self,
        content: str | bytes | None,
        namespaces: Mapping[str, str],
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        """Bytes are read as they declare. Text is decoded already, whatever it declares."""
        if not content:
            state = "null" if content is None else "empty"
            raise InvalidXml(f"the value is {state}, and so not XML")
        try:
            is_text = isinstance(content, str)
            data = content.encode() if isinstance(content, str) else content
            self.tree = _parse(data, "utf-8" if is_text else None)
        except etree.XMLSyntaxError as error:
            raise _describe(error) from None
        declarations = self.tree.docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise InvalidXml("the value is XML that declares entities, which are not expanded")
        self._namespaces = tuple(namespaces.items())
        self._limits, self._length = limits, len(data)

    @cached_property
    def _size(self) -> float:
        """In nodes. Reading a hundred bytes of text costs about as much as visiting one."""
        return float(self.tree.xpath("count(//*) + count(//@*)")) + self._length / 100

    def _within_limits(self, path: str, search: Callable[[Any], T]) -> T:
        """libxml2 cannot be stopped, so a search that may be long is tried in a child first."""

        def run(tree: Any) -> T:
            if (degree := _degree_of(path)) > 1 and self._size**degree > _MOST_VISITS:
                try_in_a_child(lambda: search(tree))
            return search(tree)

        return run_within(self._limits, run, self.tree)

    def find(self, path: str, may_miss: bool = False) -> list[str | float | bool]:
        """The text of each match, or the one result of a function such as count().

        Unless it `may_miss`, NaN and a forgotten namespace raise NoMatch, and do not pass for none.
        """
        try:
            compiled = _compile(path, self._namespaces)
            found = self._within_limits(path, compiled.search)
        except etree.XPathError as error:
            fix = ". Declare it under xml-namespaces" if "prefix" in str(error) else ""
            raise about_path(InvalidXml, path, f"is wrong: {error}{fix}") from None
        if may_miss or (found and found not in ([0], [""])):
            return found or []
        if not found or not any(":" in name for name in compiled.names):
            self._refuse_a_forgotten_namespace(path, compiled.names)
        if compiled.sums:  # A count may well ask which version a document has.
            self._refuse_another_namespace(path, compiled.names, dict(self._namespaces).values())
        if found is None:
            text = "gives no number: it reads what is missing or is not one, or divides by zero"
            raise about_path(NoMatch, path, text)
        return found

    def nodes(self, path: str) -> list[Any]:
        """For a split. A document of another version must not pass for one that has no parts."""
        compiled = _compile(path, self._namespaces)
        try:
            found = self._within_limits(path, compiled.nodes)
        except etree.XPathError as error:
            raise about_path(InvalidXml, path, f"is wrong: {error}") from None
        if found is None:
            raise about_path(InvalidXml, path, "must find elements, and not work out a value")
        if not found:
            self._refuse_a_forgotten_namespace(path, compiled.names)
            self._refuse_another_namespace(path, compiled.names)
        return found

    def _refuse_another_namespace(
        self, path: str, names: list[str], allowed: Collection[str] = ()
    ) -> None:
        for prefix, _, name in (name.partition(":") for name in names if ":" in name):
            uri = dict(self._namespaces).get(prefix)
            element = next(self.tree.iter(f"{{*}}{name}"), None)
            if element is not None and next(self.tree.iter(f"{{{uri}}}{name}"), None) is None:
                its = etree.QName(element).namespace or "no namespace"
                if its not in allowed:
                    text = f"has no match, as {name} is in {its}, and {prefix} stands for {uri}"
                    raise about_path(NoMatch, path, text)

    def _refuse_a_forgotten_namespace(self, path: str, names: list[str]) -> None:
        for name in names:
            if ":" in name or next(self.tree.iter(name), None) is not None:
                continue
            if (element := next(self.tree.iter(f"{{*}}{name}"), None)) is not None:
                uri = etree.QName(element).namespace
                prefix = next((known for known, its in self._namespaces if its == uri), None)
                declare = "" if prefix else f'Add `xml-namespaces: {{n: "{uri}"}}`. '
                text = f"has no match, as {name} is in a namespace. "
                raise about_path(NoMatch, path, f"{text}{declare}Write {prefix or 'n'}:{name}")


def about_path(kind: type[Failure], path: str, text: str) -> Failure:
    """What a path quotes can come from the payload."""
    failure = kind(f"the XPath {path} {text}")
    failure.discreet = f"the XPath {re.sub(_QUOTED, '***', path)} {text}"
    return failure


def check_path(path: str, namespaces: Mapping[str, str] | None = None) -> None:
    try:
        names = _compile(path, ()).names
    except etree.XPathError:
        raise ValueError(f"{path} is not an XPath.") from None
    for prefix, colon, _ in (name.partition(":") for name in names):
        if colon and namespaces is not None and prefix not in (*namespaces, "xml"):
            raise ValueError(f"the prefix {prefix} is unknown. Declare it under xml-namespaces.")


_QUOTED = "'[^']*'|\"[^\"]*\""


#: So many visits of nodes take libxml2 a fraction of a second.
_MOST_VISITS = 2_000_000
#: What merges or compares two sets of nodes, which libxml2 does pair by pair.
_PAIRWISE = re.compile(r"\||\.\.|::|[\w\])*.]\s*//|[=<>]\s*[^\s\d'=<>-]")


@lru_cache(maxsize=1000)
def _degree_of(path: str) -> int:
    """A search takes up to about the document's size to this power. It errs on the high side."""
    path = re.sub(_QUOTED, "''", path)
    depth = deepest = 0
    for token in re.findall(r"\[|\]|::|\.\.|//|(?<=[\[(,|=<>+*\s-])/", path):
        depth += (token[0] == "[") - (token == "]")
        if token not in ("[", "]"):  # It leaves the node that the predicate is about.
            deepest = max(deepest, depth)
    return max(1 + deepest, 1 + bool(_PAIRWISE.search(path)))


@lru_cache(maxsize=1000)
def _compile(path: str, namespaces: tuple[tuple[str, str], ...]) -> XPath:
    return XPath(path, dict(namespaces))


def _describe(error: etree.XMLSyntaxError) -> Failure:
    # UTF-8 that declares UTF-16 stops making sense in the middle of its declaration.
    if error.code in _WRONG_ENCODING or error.msg.startswith("Blank needed here"):
        return UndecodableValue(
            f"the value is not XML in the encoding that it declares, or else in UTF-8 (line "
            f"{error.lineno}). If its producer uses another encoding, set `encoding` on the flow"
        )
    if "depth" in error.msg:
        return InvalidXml(f"the value is XML that is nested more than {MAX_DEPTH} levels deep")
    failure = InvalidXml(f"the value is not XML: {error.msg}")
    failure.discreet = "the value is not XML: line {}, column {}".format(*error.position)
    return failure
