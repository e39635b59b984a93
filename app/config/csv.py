"""`csv`: how the rows of a file become JSON objects, and the other way round."""

import re
from datetime import date, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from metroline.config.values import AnyCase, Encoding, Section, Text
from metroline.formats.csv_cells import ColumnType
from metroline.formats.csv_table import CsvLayout

_AS_IN_JAVA = {"yyyy": "%Y", "yy": "%y", "mmm": "%b", "mm": "%m", "m": "%m", "dd": "%d", "d": "%d"}


def _date_format(written: str) -> str:
    text, day = written, date(2027, 11, 23)
    if "%" not in text:
        text = re.sub("|".join(_AS_IN_JAVA), lambda part: _AS_IN_JAVA[part[0]], text.lower())
    try:
        is_whole = datetime.strptime(day.strftime(text), text).date() == day
    except (ValueError, re.error):
        is_whole = False
    if not is_whole:
        raise ValueError("must have a day, a month and a year, such as dd/MM/yyyy or %d.%m.%y.")
    return text


def _as_texts(columns: Any) -> Any:
    is_list = isinstance(columns, list) and all(isinstance(name, str) for name in columns)
    return dict.fromkeys(columns, "text") if is_list else columns


_Columns = dict[Text, Annotated[ColumnType, AnyCase]]
_MARKS = {"point": ".", "comma": ","}


class CsvSettings(Section):
    columns: Annotated[
        _Columns,
        Field(min_length=1),
        BeforeValidator(_as_texts, json_schema_input_type=_Columns | list[str]),
    ]
    """Each with its type: text, number, date or boolean. In a plain list, all are text."""
    encoding: Encoding = "utf-8"
    """That of a file that has no byte order mark."""
    decimal: Annotated[
        Literal[".", ","] | None, BeforeValidator(lambda mark: _MARKS.get(str(mark), mark))
    ] = None
    """The decimal mark. Without it, a number such as 1,234 is refused."""
    date_format: Annotated[Text, AfterValidator(_date_format)] | None = None
    """Such as dd/MM/yyyy. Without it, a date such as 03/04/2027 is refused."""
    totals: Annotated[Literal["skip", "keep"] | None, AnyCase] = None
    """For a row that starts with a word such as Total. Without it, such a row is refused."""

    @property
    def layout(self) -> CsvLayout:
        return CsvLayout(self.columns, self.encoding, self.decimal, self.date_format, self.totals)
