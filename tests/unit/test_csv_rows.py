"""A CSV file as a spreadsheet saved it reads like a clean one, or its fault is named."""

import io

import pytest

from metroline.formats.csv_rows import LONGEST_LINE, CsvReader, InvalidCsv

CLEAN = 'code,unit name\n007,"Stück, lose"\nKG,"two\nlines"\n'
ROWS = [{"code": "007", "unit_name": "Stück, lose"}, {"code": "KG", "unit_name": "two\nlines"}]
SEMICOLONS = 'code;unit name\n007;Stück, lose\nKG;"two\nlines"\n'


def read(data, wanted=("code",), **options):
    data = data.encode() if isinstance(data, str) else data
    with io.BufferedReader(io.BytesIO(data)) as file:
        return list(CsvReader(file, wanted, **options))


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        SEMICOLONS,
        SEMICOLONS.replace(";", "\t").encode("utf-16"),
        ("\ufeff" + CLEAN).encode("utf-16-be"),
        "\ufeff" + SEMICOLONS,
        "sep=^\n" + SEMICOLONS.replace(";", "^"),
        'Units, by code;\n"as of\ntoday";\n;\n' + SEMICOLONS,
        "Code\n\n" + SEMICOLONS,
        CLEAN.replace("\nKG", "\n\n,\n ,, \nKG") + ",\n\n",
        CLEAN.replace("code,unit name", " CODE , Unit  Name"),
        CLEAN.replace("007,", '"=""007""", '),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        ',code,unit name,,\n,007,"Stück, lose",,\n,KG,"two\nlines",,',
        'unit name|code\nStück, lose|007\n"two\nlines"|KG\n',
    ],
)
def test_a_saved_file_reads_like_a_clean_one(saved):
    assert [row.cells for row in read(saved)] == ROWS


def test_a_row_knows_its_line_and_a_wanted_column_its_spelling():
    rows = read("title\n" + CLEAN + "\nL\n", ["unitName", "Code"])
    assert [row.line for row in rows] == [3, 4, 7]
    assert rows[-1].cells == {"Code": "L", "unitName": ""}


def test_another_encoding_is_read_once_it_is_named():
    assert [row.cells for row in read(CLEAN.encode("cp1250"), encoding="windows-1250")] == ROWS


@pytest.mark.parametrize(
    ("saved", "said"),
    [
        (b"PK\x03\x04\x14\0", "line 1: this is a workbook"),
        (b"\xd0\xcf\x11\xe0\xa1", "line 1: this is a workbook"),
        (CLEAN.encode("cp1250"), "line 2: it is not utf-8 text.*`encoding`"),
        (CLEAN.encode("utf-16")[:-1], "it is not utf-16 text"),
        (CLEAN.encode("utf-16-le"), "line 1: .*`encoding: utf-16-le`"),
        ("", "the file is empty"),
        ("id,name\n1,a\n", "no header with the column code"),
        ("code,name,Name\n", "columns 2 and 3 have the same name"),
        ("code,name\n1,a\n2,b, c\n", "line 3: the row has more cells"),
        ('code,name\n1,"a\n2,b\n', "line 2: a quote is not closed"),
        pytest.param("code\n" + "x" * (LONGEST_LINE + 1), "line 2: it is longer", id="long"),
    ],
)
def test_what_cannot_be_read_is_named(saved, said):
    with pytest.raises(InvalidCsv, match=said):
        read(saved)


def test_the_first_row_comes_before_the_file_is_read():
    with io.BufferedReader(io.BytesIO(b"code,name\n" + b"1,a\n" * 250_000)) as file:
        reader = CsvReader(file, ["code"])
        assert next(iter(reader)).line == 2
        assert file.tell() < 100_000
