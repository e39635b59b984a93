"""What a template can see of a message, and how that becomes text."""

from collections.abc import Callable
from decimal import Decimal
from operator import attrgetter
from typing import Any, NoReturn

from jinja2 import StrictUndefined, Undefined

from metroline.core.errors import Failure
from metroline.formats.documents import write_json
from metroline.formats.exact_float import exact
from metroline.message import EscapedBytes, Message

FIELDS = (
    *("key", "value", "json", "xml", "attributes", "topic", "partition", "offset", "timestamp"),
    *("id", "attempt", "flow", "vars", "on_start", "error", "part", "now", "raw_value"),
    "raw_key",
)


class TemplateFailed(Failure):
    pass


def quoting(text: str, data: object) -> TemplateFailed:
    """`data` takes the place of the {} in the text, but not in the log."""
    failure = TemplateFailed(text.replace("{}", f'"{str(data)[:100]}"', 1))
    failure.discreet = text.replace("{}", "***", 1)
    return failure


class Missing(StrictUndefined):
    __slots__ = ()

    def __init__(
        self,
        hint: str | None = None,
        *,
        name: str | None = None,
        failure: Callable[[str], TemplateFailed] = TemplateFailed,
        **_: Any,
    ) -> None:
        super().__init__(hint or f"{name} is undefined", exc=failure)  # type: ignore[arg-type]


class NotText:
    """A key or a header that is not UTF-8. Any text for it would stand for other bytes."""

    __slots__ = ("_data", "_name")

    def __init__(self, data: bytes, name: str) -> None:
        self._data, self._name = data, name

    def __bytes__(self) -> bytes:
        return self._data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NotText) and self._data == other._data

    def __hash__(self) -> int:
        return hash(self._data)

    def refuse(self, *_: Any) -> NoReturn:
        raise TemplateFailed(
            f"{self._name} is bytes that are not UTF-8 text. Add `| b64encode`. `publish` keeps "
            "the bytes of a key or a header that it does not set"
        )

    __str__ = __repr__ = __iter__ = __contains__ = __getitem__ = refuse


def _key(message: Message) -> Any:
    return NotText(key.data, "key") if type(key := message.key) is EscapedBytes else key


def _attributes(message: Message) -> dict[str, Any]:
    if EscapedBytes not in map(type, (texts := message.attributes).values()):
        return texts
    return {
        name: NotText(text.data, f"the header {name}") if type(text) is EscapedBytes else text
        for name, text in texts.items()
    }


READERS: dict[str, Callable[[Message], Any]] = {name: attrgetter(name) for name in FIELDS}
READERS |= {"key": _key, "attributes": _attributes}


def look_up(owner: Any, name: Any, source: str) -> Any:
    """`owner.name`, where a field always wins over a method, and a method is never data."""
    if isinstance(owner, Undefined):
        return owner
    try:
        return exact(owner[name])
    except (LookupError, TypeError):
        found = attribute_of(owner, name)
    return Missing(name=source) if found is Missing else found


def attribute_of(owner: Any, name: Any) -> Any:
    """Such as a reply's `status`. Those of Python's own numbers and lists are not data."""
    if isinstance(owner, dict | list | int | float) or not isinstance(name, str) or name[:1] == "_":
        return Missing
    return Missing if callable(found := getattr(owner, name, Missing)) else found


def look_up_computed(owner: Any, name: Any, source: str, turn: Any = None) -> Any:
    """`owner[name]`, where the source does not show the name. `turn` is a loop's index."""
    found = look_up(owner, defined(name), source)
    if not isinstance(found, Undefined) or isinstance(owner, Undefined):
        return found
    text = f"{source} is undefined: there is no {{}}"
    if isinstance(owner, dict) and type(name) is int and str(name) in owner:
        text += " as a number. Add `| string`"
    text += f" (item {turn} of the loop)" if turn else ""
    return Missing(text, failure=lambda text: quoting(text, name))


def follow(item: Any, attribute: str | int | None) -> Any:
    """The `attribute` argument of Jinja's filters, such as 'lines.0.price'."""
    for name in () if attribute is None else str(attribute).split("."):
        item = look_up(item, int(name) if name.isdigit() else name, f"an item's {attribute}")
    return item


def kind_of(value: Any) -> str:
    if isinstance(value, NotText):
        value.refuse()
    kinds: dict[Any, str] = {bool: "true or false", int | float | Decimal: "a number", str: "text"}
    kinds |= {type(None): "null", dict: "an object", list | tuple: "a list", bytes: "bytes"}
    named = (name for kind, name in kinds.items() if isinstance(value, kind))
    return next(named, f"a {type(value).__name__}")


def defined(value: Any) -> Any:
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    return value


def text_of(value: Any, source: str) -> str:
    if isinstance(value, str):
        return value
    if type(value) is Undefined:  # What `x if c` gives without an `else`.
        return ""
    if defined(value) is None:
        raise TemplateFailed(f"{source} is null. To allow that, add `| default('', true)`")
    if isinstance(value, bool | dict | list | tuple):
        return write_json(value).decode()
    if isinstance(value, int | float | Decimal | NotText):  # The last one refuses.
        return str(value)
    if isinstance(value, bytes):
        raise TemplateFailed(f"{source} is bytes, and not text. Add `| b64encode`")
    raise TemplateFailed(f"{source} is not data. Choose one of its fields, or add `| list`")
