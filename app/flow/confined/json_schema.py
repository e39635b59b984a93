"""A JSON Schema in a file, with the files that it refers to."""

import posixpath
from collections.abc import Iterator
from os.path import normpath
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from metroline.core.errors import Failure
from metroline.flow.confined.bundle import Bundle, not_fetched
from metroline.flow.confined.program import MOST_PLACES, Verdicts, misfit
from metroline.formats import charsets
from metroline.formats.documents import read_json, write_json
from metroline.formats.schemas.codec import Misfit, SchemaSource
from metroline.formats.schemas.json_validator import JsonValidator

#: The library gathers every error before it gives the first, which from this size on can be dear.
_LARGE = 50_000
#: Keywords that hold values, and those whose keys are names that the author has chosen.
_DATA = ("const", "default", "enum", "examples")
_NAMED = ("$defs", "definitions", "dependencies", "dependentSchemas", "properties")


class JsonSchemaFile:
    def __init__(self, bundle: Bundle) -> None:
        self._name = bundle.name_of(bundle.main)
        texts = _texts_of(bundle)
        try:
            source = SchemaSource(0, "JSON", texts[bundle.main.name], texts)
            self._validator = JsonValidator(source, checks_formats=True)
        except ValueError as error:
            place = ".".join(["$", *map(str, getattr(error, "instance_path", []))])
            why = getattr(error, "message", error)
            raise ValueError(f"{self._name} is no JSON Schema: {place}: {why}.") from None

    def parse(self, content: str | None) -> bytes:
        return write_json(read_json(content))

    def run(self, document: bytes, verdicts: Verdicts) -> None:
        if len(document) > _LARGE:
            try:
                self._validator.check(document)
                return
            except Misfit as first:
                verdicts.fall_back_on(misfit(self._name, [_describe(first)], are_all=False))
        if found := self._validator.misfits(document, MOST_PLACES + 1):
            raise misfit(self._name, list(map(_describe, found)))


def _describe(found: Misfit) -> str:
    return f"{found.field or 'it'} {found.text}"


def _texts_of(bundle: Bundle) -> dict[str, str]:
    """By their path from the main file's folder."""
    texts, waiting = dict[str, str](), [bundle.main.name]
    ids, addresses = set[str](), set[str]()
    while waiting:
        if (name := waiting.pop()) in texts:
            continue
        path = Path(normpath(bundle.main.parent / unquote(name)))
        try:
            texts[name] = charsets.read(bundle.read(path), "utf-8")
            schema = read_json(texts[name], bundle.name_of(path))
        except UnicodeDecodeError:
            raise ValueError(f"{bundle.name_of(path)} is not UTF-8. Save it as that.") from None
        except Failure as failure:
            raise ValueError(f"{failure.message}.") from None
        ids.update(own := {*_addresses(schema, "$id"), *_addresses(schema, "id")})
        for address in set(_addresses(schema, "$ref")) - own:
            if urlsplit(address).scheme:
                addresses.add(address)
            else:
                waiting.append(posixpath.normpath(posixpath.join(posixpath.dirname(name), address)))
    for address in sorted(addresses - ids):
        if urlsplit(address).hostname != "json-schema.org":  # The library holds the drafts.
            raise not_fetched(address)
    if len({urljoin("file:///", name) for name in texts}) < len(texts):
        raise ValueError("refers to two files whose paths differ only by ../. Rename one of them.")
    return texts


def _addresses(node: Any, keyword: str) -> Iterator[str]:
    """Without their fragments."""
    if isinstance(node, list):
        for item in node:
            yield from _addresses(item, keyword)
    elif isinstance(node, dict):
        for name, item in node.items():
            if name == keyword and isinstance(item, str):
                yield from filter(None, [urldefrag(item).url])
            elif name in _NAMED and isinstance(item, dict):
                yield from _addresses(list(item.values()), keyword)
            elif name not in _DATA:
                yield from _addresses(item, keyword)
