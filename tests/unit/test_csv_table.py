"""Typed CSV, read and written."""

import json
import random
from decimal import Decimal

import pytest

from metroline.config.csv import CsvSettings
from metroline.core.errors import UndecodableValue
from metroline.formats.csv_rows import as_file

PIECES = 'aż ,;|"\n'


def layout(columns, **settings):
    return CsvSettings.model_validate({"columns": columns, **settings}).layout


def cell(kind, text, **settings):
    [row] = layout({"a": "text", "b": kind}, **settings).read(as_file(f"a|b\n1|{text}\n".encode()))
    return row.fault.message if row.fault else json.loads(row.json, parse_float=str)["b"]


@pytest.mark.parametrize(
    "text",
    ["-1234.50", "-1234,50", "-1,234.50", "-1.234,50", "-1 234,50", "-1\xa0234,50", "-1'234.50",
     "(1,234.50)", "1.234,50-", "\u22121234.50", "-001234.50"],
)  # fmt: skip
def test_a_number_is_the_same_however_it_is_spelled(text):
    assert cell("number", text) == "-1234.50"


@pytest.mark.parametrize(
    ("text", "decimal", "outcome"),
    [
        ("1,234", ",", "1.234"),
        ("1,234", "point", 1234),
        ("1.234", ",", 1234),
        ("0,125", None, "0.125"),
        ("1.234.567", None, 1234567),
        ("12,34,567.5", None, "1234567.5"),
        (".5", None, "0.5"),
        ("1.225e+01", None, "1.225e+01"),
        ("", None, None),
        ("12345678901234567890.123456789", None, "12345678901234567890.123456789"),
    ],
)
def test_numbers(text, decimal, outcome):
    assert cell("number", text, decimal=decimal) == outcome


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3",
        "1.2.3",
        "12 34",
        "--1",
        "NaN",
        "1e999",
        "\u0663",
        "5%",
        "-",
        "1,234.567,8",
        "1.234 567.890",
    ],
)
def test_what_is_no_number(text):
    assert cell("number", text) == "line 2: the cell in the column b is not a number"


@pytest.mark.parametrize(
    "text",
    ["2027-01-31", "2027/1/31", "31.01.2027", "31/01/2027", "1/31/2027", "31-Jan-2027",
     "January 31, 2027", "20270131", "2027-01-31 00:00:00", "1/31/2027 0:00"],
)  # fmt: skip
def test_a_date_is_the_same_however_it_is_spelled(text):
    assert cell("date", text) == "2027-01-31"


@pytest.mark.parametrize(
    ("kind", "text", "setting"),
    [
        ("number", "1,234", "decimal"),
        ("number", "12.345", "decimal"),
        ("date", "03/04/2027", "date-format"),
        ("date", "31.01.27", "date-format"),
        ("date", "46418", "date-format"),
    ],
)
def test_what_is_ambiguous_names_its_line_its_column_and_the_setting(kind, text, setting):
    fault = cell(kind, text)
    assert fault.startswith("line 2: the cell in the column b") and f"`{setting}" in fault
    assert text not in fault


def test_a_setting_is_obeyed_even_where_another_reading_would_do():
    for format in ("MM/dd/yyyy", "%m/%d/%Y"):
        assert cell("date", "03/04/2027", **{"date-format": format}) == "2027-03-04"
        assert "is not a date" in cell("date", "31/01/2027", **{"date-format": format})
    assert "is not a number with" in cell("number", "12.5", decimal=",")


def test_a_row_that_is_too_wide_is_one_bad_row():
    rows = list(layout(["a", "b"]).read(as_file(b"a,b\n1,2,5\n3,4\n")))
    assert [(row.line, bool(row.fault)) for row in rows] == [(2, True), (3, False)]


def test_a_file_that_is_cut_off_in_a_row_is_told_from_one_that_leaves_out_empty_cells():
    def faults(content):
        return [bool(row.fault) for row in layout(["a", "b"]).read(as_file(content))]

    assert faults(b"a,b,c\n1,2\n3,12") == [False, True]
    assert faults(b"a,b,c\n1,2\n3,12\n\x1a") == faults(b"a,b\n1,2\n3,12") == [False, False]


def test_a_row_of_totals_is_not_taken_for_data_unasked():
    def faults(**settings):
        rows = layout({"a": "text", "n": "number"}, **settings).read(as_file(b"a,n\nx,1\nTotal:,1"))
        return [bool(row.fault) for row in rows]

    assert (faults(), faults(totals="skip")) == ([False, True], [False])
    assert faults(totals="keep") == [False, False]


def test_a_text_is_never_written_as_a_formula():
    texts = ["=1+1", "+1", "-1", "@A", "\t=1", " =1"]
    written = layout(["a", "n"]).write([{"a": text, "n": -1} for text in texts], ",")
    assert written.decode().split("\r\n")[1:-1] == [f"'{text},-1" for text in texts]
    with pytest.raises(UndecodableValue, match="n of row 1 is not a number"):
        layout({"n": "number"}).write([{"n": "=1+1"}], ",")


@pytest.mark.parametrize("seed", range(10))
def test_what_is_written_is_read_back(seed):
    chance = random.Random(seed)
    columns = {"t": "text", "n": "number", "d": "date", "b": "boolean"}
    table = layout(columns, decimal=chance.choice(".,"), **{"date-format": "MM/dd/yyyy"})
    rows = [
        {
            "t": f"0{''.join(chance.choices(PIECES, k=5))}0",
            "n": Decimal(chance.randint(-(10**20), 10**20)).scaleb(-chance.randrange(20)),
            "d": f"2027-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}",
            "b": chance.choice([True, False, None]),
        }
        for _ in range(50)
    ]
    read = table.read(as_file(table.write(rows, chance.choice(",;\t|"))))
    assert [json.loads(row.json, parse_float=Decimal) for row in read] == rows
