"""Bytes that declare how they are written are read that way, and leave as they say."""

import pytest
from lxml import etree

from metroline import Message
from metroline.core.errors import Failure, UndecodableValue
from metroline.flow.templates import Template
from metroline.tables.metro.commands import Merge, Put
from metroline.tables.metro.results import merged


def document(name, declares, written=None, mark=""):
    text = f'{mark}<?xml version="1.0" encoding="{declares}"?><a><name>{name}</name></a>'
    return text.encode(written or declares)


DOCUMENTS = [
    ("Köln", document("Köln", "ISO-8859-1")),
    ("Ã¶", document("Ã¶", "ISO-8859-1")),
    ("Łódź", document("Łódź", "windows-1250")),
    ("Łódź", document("Łódź", "UTF-8", mark="\ufeff")),
    ("Łódź", document("Łódź", "UTF-16")),
    ("Łódź", document("Łódź", "UTF-16", "utf-16-be", mark="\ufeff")),
    ("Łódź", document("Łódź", "UTF-16LE")),
    ("Łódź", "<a><name>Łódź</name></a>".encode("utf-16")),
    ("東京", document("東京", "Shift_JIS")),
]


@pytest.mark.parametrize(("name", "value"), DOCUMENTS, ids=range(len(DOCUMENTS)))
def test_xml_is_read_as_it_declares(name, value):
    assert Message(raw_value=value).xml("/a/name") == name


@pytest.mark.parametrize("name", ["Köln", "Ã¶", "€ж"])
@pytest.mark.parametrize("declares", ["ISO-8859-1", "UTF-8", "UTF-16", "Shift_JIS", "unheard-of"])
def test_text_is_written_so_that_its_declaration_is_true(name, declares):
    message = Message(encoding="cp1250").replace(value=document(name, declares, "utf-8").decode())
    assert etree.fromstring(message.raw_value).findtext("name") == name
    assert message.xml("/a/name") == name and f">{name}<" in message.value


def test_a_template_is_written_in_the_encoding_that_it_declares():
    value = document("Köln", "ISO-8859-1")
    assert Message().replace(value=value.decode("latin-1")).raw_value == value


@pytest.mark.parametrize(
    ("declares", "written"), [("UTF-8", "cp1250"), ("utf-16", "utf-8"), ("unheard-of", "utf-8")]
)
def test_a_false_declaration_fails_unless_the_flow_corrects_it(declares, written):
    value = document("Łódź", declares, written)
    with pytest.raises(UndecodableValue, match=r"encoding that it declares.* set `encoding`"):
        Message(raw_value=value).xml("/a")
    assert Message(raw_value=value, encoding=written, encoding_is_set=True).xml("/a") == "Łódź"


def test_no_byte_order_mark_is_inserted():
    message = Message(
        "\ufeffk".encode(), '{"a": "ż"}'.encode("utf-8-sig"), [("h", b"\xef\xbb\xbfv")]
    )
    text = Template("<{{ key }}{{ value }}{{ attributes.h }}{{ json.a }}>").render(message)
    assert text == '<k{"a": "ż"}vż>'


def merge(values, header="", footer="", strip=False):
    *parts, last = [(bytes(12), 0, "line", "c", None, value, [], 0) for value in values]
    asker = Merge(*last, "to", "failure", 0, 1, header.encode(), b",", footer.encode(), strip)
    return merged(asker, [Put(*part) for part in parts]).value


def test_a_merge_has_no_byte_order_mark_inside():
    values = ['"ż"'.encode(encoding) for encoding in ("utf-8-sig", "utf-8", "utf-8-sig")]
    assert merge(values, "[", "]").decode() == '["ż","ż","ż"]'


@pytest.mark.parametrize("declares", ["", "UTF-8", "ISO-8859-1", "GB18030"])
def test_a_merge_of_xml_has_one_encoding_and_declares_that(declares):
    header = f'<?xml version="1.0" encoding="{declares}"?><all>' if declares else "<all>"
    result = merge([value for _, value in DOCUMENTS], header, "</all>", strip=True)
    assert etree.fromstring(result).xpath("//name/text()") == [name for name, _ in DOCUMENTS]


def test_a_merge_keeps_the_bytes_of_xml_that_is_in_its_encoding():
    parts = ["<?xml version='1.0'?><a b='ż'></a>", '<?xml version="1.0" encoding="utf-16"?><ż/>']
    assert merge([part.encode() for part in parts], strip=True).decode() == "<a b='ż'></a>,<ż/>"


def test_a_merge_leaves_bytes_of_no_known_encoding_as_they_are():
    assert merge([b"\xa3\xf3d\x9f", b"\xef\xbb\xbfa"], "[", "]") == b"[\xa3\xf3d\x9f,a]"


@pytest.mark.parametrize(
    ("body", "source"), [(b"\x02\xff", "value"), (b"{}", "json"), (b"<a/>", "xml('/a')")]
)
def test_a_schema_registrys_record_is_named(body, source):
    with pytest.raises(Failure, match=r"schema id 7\b.*Set `format: registry` on"):
        Template(f"{{{{ {source} }}}}").render(Message(raw_value=b"\0\0\0\0\7" + body))
