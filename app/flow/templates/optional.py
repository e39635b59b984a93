"""A header or a query parameter that `$when` can leave out. Its `render` then gives None."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic import Field, WrapValidator

from metroline.config.values import Section, not_null
from metroline.flow.templates.text import Condition, HeaderTemplate, Template
from metroline.message import Message

_NotNull = not_null("Give it a text, or remove it to leave the name out.")


class _Conditional(Section):
    when: Annotated[Condition, Field(alias="$when")]
    """What must be true for `$value` to be used."""
    value: Any
    otherwise: Any

    def render(self, message: Message) -> str | None:
        chosen = self.value if self.when.holds(message) else self.otherwise
        return chosen.render(message) if chosen else None


class ConditionalText(_Conditional):
    value: Annotated[Template, Field(alias="$value")]
    """The text."""
    otherwise: Annotated[Template | None, _NotNull, Field(alias="$else")] = None
    """The text otherwise. By default, the name is left out."""


class ConditionalHeader(_Conditional):
    value: Annotated[HeaderTemplate, Field(alias="$value")]
    """The text."""
    otherwise: Annotated[HeaderTemplate | None, _NotNull, Field(alias="$else")] = None
    """The text otherwise. By default, the header is left out."""


def _either(text: Any, conditional: type[_Conditional]) -> WrapValidator:
    """A plain union would report the mistakes of both forms."""

    def validate(written: Any, as_text: Callable[[Any], Any]) -> Any:
        if isinstance(written, dict) and any(key.startswith("$") for key in written):
            return conditional.model_validate(written)
        return as_text(written)

    return WrapValidator(validate, json_schema_input_type=text | conditional)


class _Optional(Protocol):
    def render(self, message: Message, /) -> str | None: ...


if TYPE_CHECKING:
    OptionalText = _Optional
    OptionalHeader = _Optional
else:
    OptionalText = Annotated[Template, _either(Template, ConditionalText)]
    OptionalHeader = Annotated[HeaderTemplate, _either(HeaderTemplate, ConditionalHeader)]
