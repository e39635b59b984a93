"""Which parts of a message the console and the API hide."""

from typing import Annotated, Self

from pydantic import model_validator

from metroline.config.values import OneOrMore, Section, Text
from metroline.formats.masks.masker import Mask


class MaskSettings(Section):
    fields: Annotated[tuple[Text, ...], OneOrMore] = ()
    """Names of JSON fields, and of XML elements and attributes, at any depth and in any case."""
    headers: Annotated[tuple[Text, ...], OneOrMore] = ()
    """Names of headers."""

    @model_validator(mode="after")
    def _are_plain_names(self) -> Self:
        for name in self.fields + self.headers:
            if set(name) & set("*,/") or (name in self.fields and set(name) & set(".:")):
                raise ValueError(
                    f'"{name}" would hide nothing. List each name by itself, with no path, prefix '
                    "or pattern, as in [iban, name]."
                )
        return self

    @property
    def names(self) -> Mask:
        both = (self.fields, self.headers)
        return Mask(*(frozenset(name.strip().casefold() for name in names) for names in both))
