"""Templates that give text, and conditions."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote

from jinja2 import nodes
from pydantic_core import CoreSchema, core_schema
from yarl import URL

from metroline.config.values import topic_name
from metroline.flow.templates.compiler import compile_lone, compile_text, parse, pieces_of
from metroline.flow.templates.fields import NotText, TemplateFailed, text_of
from metroline.flow.templates.filters import UrlEncoded
from metroline.message import Message

#: Marks where an empty text was inserted.
_NOTHING = "\0"
_CONTROLS = re.compile(r"[\x00-\x1f\x7f]")


class _FromText:
    """Makes a class a type of option, which pydantic builds from the option's text."""

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        def build(text: Any, as_text: Callable[[Any], str]) -> Any:
            as_text(text)  # Its copy no longer knows what came from the environment.
            return cls(text)  # type: ignore[call-arg]

        return core_schema.no_info_wrap_validator_function(build, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, str]:
        return {"format": "template"}


class Template(_FromText):
    def __init__(self, source: str) -> None:
        self.source = source
        tree = parse(source)
        self.render = compile_text(tree, str, str)
        pieces = pieces_of(tree)
        is_literal = pieces is not None and all(isinstance(p, nodes.TemplateData) for p in pieces)
        #: Its text, if that is the same for every message.
        self.constant = self.render(Message()) if is_literal else None


class LogTemplate(Template):
    """Only people read it, so a byte of a key or a header that is not UTF-8 shows as \\xNN."""

    def __init__(self, source: str) -> None:
        super().__init__(source)
        self.render = compile_text(parse(source), str, str, _readable)


def _readable(value: Any, source: str) -> str:
    is_binary = isinstance(value, NotText)
    return bytes(value).decode(errors="backslashreplace") if is_binary else text_of(value, source)


class TopicTemplate(Template):
    def __init__(self, source: str) -> None:
        super().__init__(source)
        if self.constant is not None:
            topic_name(self.constant)
            return
        text = self.render

        def render(message: Message) -> str:
            try:
                return topic_name(text(message))
            except ValueError as error:
                raise TemplateFailed(f"the topic {error}") from None

        self.render = render


class HeaderTemplate(_FromText):
    """HTTP cannot carry a line break in a header, so control characters are percent-encoded."""

    def __init__(self, source: str) -> None:
        escape = partial(_CONTROLS.sub, lambda match: quote(match[0]))
        self.render = compile_text(parse(source, trim=True), escape, escape)


class UrlTemplate(_FromText):
    def __init__(self, source: str) -> None:
        if not re.match(r"https?://[^/?#]", source):
            raise ValueError("must start with http:// or https://, and a host.")
        tree = parse(source, trim=True)
        self._text = compile_text(tree, _escape_for_url, _keep_for_url)
        if "{" not in source:
            try:
                self.render(Message())
            except TemplateFailed as failure:
                raise ValueError(f"{failure}.") from None

    def render(self, message: Message) -> URL:
        return _as_url(self._text(message))


class PathTemplate(_FromText):
    """No message can make it lead to another host."""

    def __init__(self, source: str) -> None:
        if re.match(r"\s*\w+://", source):
            raise ValueError("must be a path such as /customers/7. The service has the address.")
        self._text = compile_text(parse(source, trim=True), _escape_for_url, _keep_for_url)

    def after(self, address: str) -> Callable[[Message], URL]:
        def render(message: Message) -> URL:
            path = self._text(message)
            return _as_url(address + ("" if path[:1] in "/?" else "/") + path)

        return render


def _keep_for_url(text: str) -> str:
    return quote(text, safe="!#$%&'()*+,/:;=?@[]")


def _escape_for_url(text: str) -> str:
    return (text if isinstance(text, UrlEncoded) else quote(text, safe="")) or _NOTHING


@lru_cache(maxsize=256)
def _as_url(text: str) -> URL:
    if _NOTHING in text.partition("?")[0].split("/"):  # /customers/ is not one customer.
        raise TemplateFailed("a part of the url's path is empty, and would lead elsewhere")
    try:
        url = URL(text.replace(_NOTHING, ""), encoded=True)
        has_address = url.raw_host and url.port
    except ValueError:
        has_address = None
    if not has_address:
        raise TemplateFailed("the url has no valid host and port")
    if "/." in text and {".", ".."} & set(url.raw_parts):  # Servers resolve these, however encoded.
        raise TemplateFailed("a part of the url's path is only dots, and would lead elsewhere")
    return url


class Expression(_FromText):
    """With or without its braces."""

    _EXAMPLE = "json.items"

    def __init__(self, source: str) -> None:
        evaluate = compile_lone(parse(source, is_expression=True))
        if evaluate is None:
            raise ValueError(f"must be one expression, such as {self._EXAMPLE}.")
        self.source = source
        self.evaluate = evaluate

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: Any) -> dict[str, str]:
        return {"format": "expression"}


class Condition(Expression):
    _EXAMPLE = "json.amount > 100"

    def __init__(self, source: str) -> None:
        super().__init__(source)
        evaluate = self.evaluate
        self.holds: Callable[[Message], bool] = lambda message: bool(evaluate(message))
