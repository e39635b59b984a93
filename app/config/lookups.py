"""`lookups`: the tables of codes that templates read."""

from typing import Annotated, Any, Literal, Self

from pydantic import model_validator

from metroline.config.values import AnyCase, Encoding, File, OneOrMore, Section, Text

MAPPING_SUFFIXES = (".yaml", ".yml", ".json")


class LookupSettings(Section):
    file: File | None = None
    """A CSV file, or a mapping in a .yaml or .json file."""
    values: dict[str, Any] | None = None
    """In place of `file`: each code, with what it stands for."""
    key: Text | None = None
    """The column of a CSV file that holds the codes."""
    columns: Annotated[tuple[Text, ...], OneOrMore] = ()
    """The columns that a CSV file must have, as templates spell them. By default, all it has."""
    encoding: Encoding = "utf-8"
    """That of a CSV file that has no byte order mark."""
    codes: Annotated[Literal["exact", "loose"] | None, AnyCase] = None
    """Whether letter case and leading zeros tell codes apart. By default such a near miss fails."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.file is None) == (self.values is None):
            raise ValueError("needs either a `file`, or its codes under `values`.")
        if self.file and self.file.suffix.lower() not in MAPPING_SUFFIXES:
            if not self.key:
                raise ValueError("needs `key`, the name of the column that holds the codes.")
        elif idle := sorted(self.model_fields_set & {"key", "columns", "encoding"}):
            raise ValueError(f"is a mapping, and `{idle[0]}` is only for a CSV file. Remove it.")
        return self
