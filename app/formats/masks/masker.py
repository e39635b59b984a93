"""Hides the named fields of JSON and XML, and whatever repeats their values."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, NamedTuple

from lxml import etree

from metroline.core.errors import Failure
from metroline.core.redaction import HIDDEN
from metroline.formats.charsets import BOM
from metroline.formats.documents import Xml, read_json, write_json
from metroline.formats.masks.quotes import Quotes, without_quotes


class Mask(NamedTuple):
    """The names are in lower case."""

    fields: frozenset[str] = frozenset()
    headers: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.fields or self.headers)

    @classmethod
    def of_all(cls, masks: Iterable["Mask"]) -> "Mask":
        return cls(*(frozenset().union(*names) for names in zip(*masks, strict=True)))


def document_of(text: str) -> Any:
    """A JSON object or array, or the root of XML. None for anything else, which has no fields."""
    text = text.lstrip(BOM).lstrip()
    try:
        if text.startswith("<"):
            return Xml(text, {}).tree.getroot()
        return read_json(text) if text.startswith(("{", "[")) else None
    except (Failure, UnicodeError):
        return None


def text_of(document: Any) -> str:
    if etree.iselement(document):
        return etree.tostring(document, encoding="unicode")
    return write_json(document).decode()


def local_name(tag: Any) -> str:
    """Empty for a comment."""
    return tag.rpartition("}")[2].casefold() if isinstance(tag, str) else ""


class Masker:
    """For what belongs to one message. Have it `learn` all of that before it shows any of it."""

    def __init__(self, mask: Mask) -> None:
        self.mask = mask
        #: The message could not be read, so any text may quote what is to be hidden.
        self.is_blind = False
        self._quotes = Quotes(mask.fields | mask.headers)
        self._documents: dict[str, Any] = {}

    def learn(self, text: str) -> bool:
        """False if it is neither JSON nor XML."""
        if text not in self._documents:
            self._documents[text] = document = document_of(text)
            if document is None:
                self._quotes.add_named_in(text)
            else:
                self.learn_content(document)
        return self._documents[text] is not None

    def learn_content(self, content: Any) -> None:
        leaves = self._xml_leaves if etree.iselement(content) else self._json_leaves
        for text, is_hidden in leaves(content, False):
            (self._quotes.add if is_hidden else self._quotes.add_named_in)(text)

    def learn_header(self, name: str, text: str) -> None:
        (self._quotes.add if self.hides_header(name) else self._quotes.add_named_in)(text)

    def hides_header(self, name: str) -> bool:
        return name.casefold() in self.mask.headers or name.casefold() in self.mask.fields

    def value(self, text: str) -> str | None:
        """None if it is hidden whole."""
        if not self.mask.fields or not text.strip():
            return self.text(text)
        if not self.learn(text):
            return None
        before = self._documents[text]
        shown = text_of(self.hidden_in(before))
        # Its own spelling is kept only if that holds nothing more, such as a repeated JSON key.
        return text if shown == text_of(before) and self.text(text) == text else shown

    def text(self, text: str) -> str:
        return self._quotes.hide_in(text)

    def error(self, text: str, type: str = "") -> str:
        return without_quotes(text, type) if self.is_blind and text else self.text(text)

    def hidden_in(self, content: Any) -> Any:
        """A copy, with the same shape down to the fields that are hidden."""
        if etree.iselement(content):
            self._hide_in_xml(content := deepcopy(content))
            return content
        if isinstance(content, dict):
            fields = self.mask.fields
            return {
                name: HIDDEN if name.casefold() in fields else self.hidden_in(one)
                for name, one in content.items()
            }
        if isinstance(content, list):
            return list(map(self.hidden_in, content))
        if isinstance(content, str):
            return self.text(content)
        is_number = content is not None and not isinstance(content, bool)
        return HIDDEN if is_number and HIDDEN in self.text(str(content)) else content

    def _hide_in_xml(self, element: Any) -> None:
        if local_name(element.tag) in self.mask.fields:
            element.clear(keep_tail=True)
            element.text = HIDDEN
            return
        for name, text in element.attrib.items() if local_name(element.tag) else ():
            element.set(name, HIDDEN if local_name(name) in self.mask.fields else self.text(text))
        element.text = element.text and self.text(element.text)
        for child in element:
            self._hide_in_xml(child)
            child.tail = child.tail and self.text(child.tail)

    def _json_leaves(self, content: Any, is_hidden: bool) -> Iterator[tuple[str, bool]]:
        if isinstance(content, dict):
            for name, one in content.items():
                is_named = str(name).casefold() in self.mask.fields
                yield from self._json_leaves(one, is_hidden or is_named)
        elif isinstance(content, list | tuple):
            for one in content:
                yield from self._json_leaves(one, is_hidden)
        elif isinstance(content, str):
            yield content, is_hidden
        elif is_hidden and content is not None and not isinstance(content, bool):
            yield str(content), True

    def _xml_leaves(self, element: Any, is_hidden: bool) -> Iterator[tuple[str, bool]]:
        is_hidden = is_hidden or local_name(element.tag) in self.mask.fields
        yield element.text or "", is_hidden
        for name, text in element.attrib.items():
            yield text, is_hidden or local_name(name) in self.mask.fields
        for child in element:
            yield from self._xml_leaves(child, is_hidden)
            yield child.tail or "", is_hidden
