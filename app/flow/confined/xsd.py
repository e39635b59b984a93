"""XML Schema 1.0, by libxml2."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any

from lxml import etree

from metroline.core.limits import LimitExceeded
from metroline.flow.confined.bundle import Bundle, XmlImports
from metroline.flow.confined.program import MOST_PLACES, Verdicts, misfit
from metroline.formats.documents import Xml

_CODES = etree.ErrorTypes
#: What the place says already.
_OWN_NAME = re.compile(r"^Element '[^']*'(?:, attribute '([^']*)')?: (?:\[facet '\w+'\] )?")
_LONG_VALUE = re.compile(r"(?s)^((?:The value )?'.{60}).{10,}(' (?:is|has) )")


class Xsd:
    def __init__(self, bundle: Bundle) -> None:
        self._name = bundle.name_of(bundle.main)
        self._schema = XmlImports(bundle).compile(etree.XMLSchema)

    def parse(self, content: str | bytes | None) -> Any:
        return Xml(content, {}).tree

    def run(self, document: Any, verdicts: Verdicts) -> None:
        entries, paths = [], _Paths(document.getroot())

        def note(entry: Any) -> None:
            if entry.domain == etree.ErrorDomains.SCHEMASV:
                entries.append(entry)
            if len(entries) > MOST_PLACES:  # The path of each costs a walk over its siblings.
                verdicts.abort(misfit(self._name, [_describe(one, paths) for one in entries]))

        etree.use_global_python_log(_Listener(note))
        try:
            if self._schema.validate(document):
                return
        except etree.XMLSchemaValidateError:
            raise LimitExceeded(
                f"libxml2 gave up on checking the value against {self._name}, as it does when a "
                "pattern backtracks too much. Simplify the schema's patterns"
            ) from None
        raise misfit(self._name, [_describe(one, paths) for one in entries])


class _Listener(etree.PyErrorLog):
    """lxml's only way to hear of an error while the validation still runs."""

    def __init__(self, note: Callable[[Any], None]) -> None:
        super().__init__()
        self._note = note

    def receive(self, log_entry: Any) -> None:
        self._note(log_entry)

    def clear(self) -> None:
        """lxml expects this of a log, and this one keeps nothing."""


def _describe(entry: Any, paths: "_Paths") -> str:
    place, text = paths.by_names(entry.path or ""), entry.message
    if entry.type == _CODES.SCHEMAV_CVC_ELT_1:  # Usually another version of the standard.
        its = etree.QName(paths.root).namespace or "no namespace"
        return f"{place} (line {entry.line}): the schema has no such element in {its}"
    if own := _OWN_NAME.match(text):
        place, text = place + (f"/@{own[1]}" if own[1] else ""), text[own.end() :]
        namespace = re.match(r"Element '(\{.*?\})?", own[0])
        if namespace and namespace[1]:  # Any other namespace may be the very mistake.
            text = text.replace(namespace[1], "")
    text = _LONG_VALUE.sub(r"\1…\2", text[:100_000]).rstrip(".")
    return f"{place} (line {entry.line}): {text}"


class _Paths:
    """libxml2 writes /*/*[2] for elements in a default namespace. This gives their names."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._children = cache(self._list_children)

    def _list_children(self, parent: Any) -> dict[str, list[Any]]:
        """By their name as it is written, and all of them as `*`."""
        children = [self.root] if parent is None else list(parent.iterchildren("*"))
        found = {"*": children}
        for child in children:
            found.setdefault(_written_name(child), []).append(child)
        return found

    def by_names(self, path: str) -> str:
        named, element = "", None
        for name, number in re.findall(r"/([^/\[]+)(?:\[(\d+)\])?", path):
            siblings, at = self._children(element), int(number or 1) - 1
            if at >= len(siblings.get(name, ())):
                return path
            element = siblings[name][at]
            alike = siblings[name := _written_name(element)]
            named += f"/{name}[{alike.index(element) + 1}]" if len(alike) > 1 else f"/{name}"
        return named


def _written_name(element: Any) -> str:
    name: str = element.tag.rpartition("}")[2]
    return f"{element.prefix}:{name}" if element.prefix else name
