"""`validate` and `xslt`, in their real subprocesses."""

import asyncio
import json
import os
import signal
import socket

import psutil
import pytest

from metroline import Message
from metroline.config.problems import ConfigError
from metroline.core.errors import Failure
from metroline.core.limits import Limits
from metroline.core.run_context import RunContext
from metroline.flow.confined import pool

from harness.project import load

XS = 'xmlns:xs="http://www.w3.org/2001/XMLSchema"'
PAYMENTS = f"""<xs:schema {XS} xmlns="urn:pay" targetNamespace="urn:pay"
  elementFormDefault="qualified"><xs:include schemaLocation="common types/iban.xsd"/>
<xs:element name="Document"><xs:complexType><xs:sequence>
  <xs:element name="Id" type="xs:string"/>
  <xs:element name="Tx" maxOccurs="unbounded"><xs:complexType>
    <xs:sequence><xs:element name="IBAN" type="Iban"/></xs:sequence>
    <xs:attribute name="Amt" type="xs:decimal"/>
  </xs:complexType></xs:element>
</xs:sequence></xs:complexType></xs:element></xs:schema>"""
LIMITS = Limits(0.3, 16 << 20)


def iban(pattern="[A-Z]{2}[0-9]+"):
    return f"""<xs:schema {XS}><xs:simpleType name="Iban"><xs:restriction base="xs:string">
    <xs:pattern value="{pattern}"/></xs:restriction></xs:simpleType></xs:schema>"""


def payments(*ibans, amount="1"):
    rows = "".join(f'\n<Tx Amt="{amount}"><IBAN>{one}</IBAN></Tx>' for one in ibans)
    return f'<Document xmlns="urn:pay"><Id/>{rows}</Document>'


def sheet(body="", top="", version="1.0"):
    return f"""<xsl:stylesheet version="{version}" xmlns:xsl="http://www.w3.org/1999/XSL/Transform"
    xmlns:exsl="http://exslt.org/common" extension-element-prefixes="exsl">{top}
    <xsl:template match="/">{body}</xsl:template></xsl:stylesheet>"""


@pytest.fixture
def build(tmp_path):
    """A step whose file is the first of `files`."""

    def build(kind, files):
        for name, text in files.items():
            (path := tmp_path / "my żółć" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        main = next(iter(files))
        step = {kind: main} if kind == "xslt" else {"validate": {kind: main}}
        text = f"consumers: {{c: {{topic: t, steps: [{json.dumps(step)}]}}}}"
        return load(tmp_path / "my żółć", text)[1]["c"].stages[0].step

    return build


def run(step, *values, limits=LIMITS):
    """For each value, the next message or the failure. They all run at once, and as a batch."""

    async def every():
        messages = [Message(limits=limits).replace(value=value) for value in values]
        runs = [step.run(message, RunContext()) for message in messages]
        alone = await asyncio.gather(*runs, return_exceptions=True)
        for index, result in (await step.apply_all(dict(enumerate(messages)))).items():
            assert repr(result) == repr(alone[index])
        return alone

    return asyncio.run(every())


def test_an_xsd_names_each_place_but_not_in_the_log(build):
    step = build("xsd", {"xsd/pay.xsd": PAYMENTS, "xsd/common types/iban.xsd": iban()})
    wrong = payments("PL1", "private", "PL3").replace('"1"', '"1,5"', 1)
    values = [payments("PL1"), wrong, payments(*["x"] * 20_000), wrong.replace(":pay", ":v2"), "{}"]
    good, bad, many, other, no_xml = run(step, *values, limits=Limits())
    assert good.value == values[0]
    assert "/Document/Tx[1]/@Amt (line 2): '1,5' is not a valid" in bad.message
    assert "/Document/Tx[2]/IBAN (line 3): The value 'private' is not accepted" in bad.message
    assert bad.discreet == "the value does not fit xsd/pay.xsd in 2 places"
    assert "in over 100 places, of which the first" in many.message
    assert len(many.message) < 1900
    assert "no such element in urn:v2" in other.message
    assert "is not XML" in no_xml.message
    assert not any(one.retryable for one in (bad, many, other, no_xml))


def test_a_pattern_that_backtracks_fails_only_its_message(build):
    files = {"pay.xsd": PAYMENTS, "common types/iban.xsd": iban("(a{1,2}|aa|a)*b")}
    slow, good = run(build("xsd", files), payments(*["a" * 70] * 50), payments("ab"))
    assert (slow.type, slow.retryable) == ("LimitExceeded", False)
    assert isinstance(good, Message)


@pytest.mark.parametrize("id", [{}, {"$id": "https://shop.invalid/schemas/order.json"}])
def test_a_json_schema_names_each_place_but_not_in_the_log(build, id):
    lines = {"items": {"anyOf": [{"type": "null"}, {"$ref": "../common/line.json"}]}}
    order = {"required": ["id"], "additionalProperties": False}
    order["properties"] = {"id": {}, "day": {"format": "date"}, "lines": lines}
    line = {"properties": {"n": {"$ref": "n.json#/$defs/n"}, "sku": {"type": "string"}}}
    files = {
        "s/order.json": "\ufeff" + json.dumps(id | order),
        "common/line.json": json.dumps(line),
    }
    files["common/n.json"] = '{"$defs": {"n": {"multipleOf": 0.01}}}'
    wrong = {"day": "2030-02-30", "lines": [None, {"n": 0.001, "sku": 7}], "private": 1, "b": 2}
    step = build("json-schema", files)
    good, bad, null = run(step, '{"id": 1, "lines": [{"n": 19.99}]}', json.dumps(wrong), None)
    assert isinstance(good, Message)
    assert sorted(bad.message.partition(": ")[2].split("; ")) == [
        "b is not in the schema",
        'day breaks the rule format: "date"',
        "id is missing",
        "lines[1].n breaks the rule multipleOf: 0.01",
        "lines[1].sku must be of the type string, but is a number",
        "private is not in the schema",
    ]
    assert bad.discreet == "the value does not fit s/order.json in 6 places"
    assert (null.type, null.retryable) == ("InvalidJson", False)


def test_a_value_with_too_many_faults_to_gather_still_has_its_first_named(build):
    step = build("json-schema", {"s.json": '{"items": {"required": ["a", "b", "c", "d"]}}'})
    bad, good = run(step, json.dumps([{}] * 50_000), "[]", limits=Limits(0.5, 32 << 20))
    assert bad.message.endswith("in at least 1 place: [0].a is missing")
    assert isinstance(good, Message)


@pytest.mark.parametrize(
    ("output", "data"),
    [
        ('method="text" encoding="windows-1250"', "żółć<".encode("cp1250")),
        ('omit-xml-declaration="yes" encoding="utf-8"', "<b>żółć&lt;</b>\n".encode()),
        ("", '<?xml version="1.0"?>\n<b>żółć&lt;</b>\n'.encode()),
    ],
)
def test_a_stylesheet_imports_and_writes_as_its_output_says(build, output, data):
    files = {"a.xsl": sheet('<b><xsl:value-of select="."/></b>', '<xsl:import href="lib/o.xsl"/>')}
    files["lib/o.xsl"] = sheet(top=f"<xsl:output {output}/>")
    [made] = run(build("xslt", files), "<a>żółć&lt;</a>")
    assert made.raw_value.rstrip() == data.rstrip()
    assert "żółć" in made.value


def test_an_include_that_a_stylesheet_writes_is_no_import(build):
    body = '<a xmlns:xi="urn:xi"><xi:include href="{name(*)} ż"/><import href="a\\b"/></a>'
    [made] = run(build("xslt", {"a.xsl": sheet(body, '<xsl:output encoding="utf-8"/>')}), "<b/>")
    assert '<xi:include href="b ż"/><import href="a\\b"/>' in made.value


def test_an_import_is_named_in_the_encoding_of_its_file(build, tmp_path):
    build("xslt", {"ż ó.xsl": sheet("<b/>")})
    main = sheet("<xsl:apply-imports/>", '<xsl:import href="ż ó.xsl"/>')
    main = f'<?xml version="1.0" encoding="windows-1250"?>{main}'.encode("cp1250")
    assert "<b/>" in run(build("xslt", {"a.xsl": main}), "<a/>")[0].value


def test_text_that_its_encoding_lacks_fails_and_is_not_written_as_a_reference(build):
    top = '<xsl:output method="text" encoding="windows-1250"/>'
    step = build("xslt", {"a.xsl": sheet('<xsl:value-of select="."/>', top)})
    bad, good = run(step, "<a>Muñoz</a>", "<a>żółć &amp;#38;</a>")
    assert (bad.type, bad.retryable) == ("XsltFailed", False)
    assert "ñ" in bad.message
    assert "ñ" not in bad.discreet
    assert good.value == "żółć &#38;"


def test_a_stylesheet_that_misbehaves_fails_only_its_message(build, tmp_path):
    (secret := tmp_path / "other.xml").write_text("<a>private</a>")
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a"
        again = '<xsl:call-template name="{}"><xsl:with-param name="p" select="{}"/>'
        again += "</xsl:call-template>"
        deeds = {
            "read": (f"<xsl:copy-of select=\"document('{secret}')\"/>", "reads or writes"),
            "call": (f"<xsl:copy-of select=\"document('{address}')\"/>", "reads or writes"),
            "write": (f'<exsl:document href="{tmp_path}/out"><a/></exsl:document>', "or writes"),
            "recurse": (again.format("recurse", "1"), "without end"),
            "grow": (again.format("grow", "concat($p, $p, 'x')"), "16MB of limits.memory"),
            "loop": ('<xsl:for-each select="//*">' * 9 + "</xsl:for-each>" * 9, "limits.cpu"),
            "newer": ("<xsl:value-of select=\"upper-case('a')\"/>", "XSLT 1.0 and EXSLT do not"),
            "stop": ('<xsl:message terminate="yes">private</xsl:message>', "failed"),
        }
        top = "".join(
            f'<xsl:template name="{name}" match="{name}"><xsl:param name="p"/>{body}</xsl:template>'
            for name, (body, _) in deeds.items()
        )
        step = build("xslt", {"a.xsl": sheet("<xsl:apply-templates/>", top)})
        values = [one for n in deeds for one in (f"<{n}>{'<i/>' * 50}</{n}>", f"<ok>{n}</ok>")]
        results = run(step, *values)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    for name, failure, good in zip(deeds, results[::2], results[1::2], strict=True):
        assert deeds[name][1] in failure.discreet, failure.message
        assert ("private" in failure.message) == (name == "stop")
        assert "private" not in failure.discreet
        assert not failure.retryable
        assert good.value.split()[-1] == name
    assert not (tmp_path / "out").exists()


def test_a_batch_gets_the_answers_before_one_that_ends_its_job(build, monkeypatch):
    monkeypatch.setattr("metroline.flow.confined.pool.SLOW_CHANGE_SECONDS", 60)
    step = build("json-schema", {"s.json": '{"items": {"required": ["a", "b", "c", "d"]}}'})
    values = ["[]", "[{}]", "{", json.dumps([{}] * 50_000), "[]"]
    messages = [Message(limits=Limits(0.5, 32 << 20)).replace(value=value) for value in values]

    async def batches():
        await step.run(messages[0], RunContext())
        return [await step.apply_all(dict(enumerate(its))) for its in (messages, messages[:1])]

    first, second = asyncio.run(batches())
    assert [isinstance(one, Message) for one in first.values()] == [True, False, False, False]
    assert first[3].message.endswith("in at least 1 place: [0].a is missing")
    assert second == {0: messages[0]}


def test_a_batch_names_the_value_that_has_passed_a_limit(build, monkeypatch):
    monkeypatch.setattr("metroline.flow.confined.pool.SLOW_CHANGE_SECONDS", 60)
    loops = '<xsl:for-each select="//*">' * 9 + "</xsl:for-each>" * 9
    step = build("xslt", {"a.xsl": sheet(f"{loops}<done/>")})
    values = ["<a/>", "<a/>", f"<a>{'<i/>' * 50}</a>", "<a/>"]
    messages = [Message(limits=LIMITS).replace(value=value) for value in values]
    results = asyncio.run(step.apply_all(dict(enumerate(messages))))
    assert [isinstance(one, Message) for one in results.values()] == [True, True, False]
    assert "limits.cpu" in results[2].message


def test_a_subprocess_that_was_killed_is_replaced(build):
    step = build("xslt", {"a.xsl": sheet("<b/>")})
    run(step, "<a/>")
    ours = [p for p in psutil.Process().children() if "confined" in " ".join(p.cmdline())]
    children = [child for one in ours for child in one.children()]
    assert children
    for child in children:
        child.kill()
    assert not psutil.wait_procs(ours, timeout=20)[1]
    assert not isinstance(run(step, "<a/>")[0], Failure)


def test_a_subprocess_that_dies_during_a_batch_is_logged(build, monkeypatch, caplog):
    step, ask = build("xslt", {"a.xsl": sheet("<b/>")}), pool._Subprocess.ask

    def die(process, job):
        os.killpg(process._process.pid, signal.SIGKILL)
        return ask(process, job)

    monkeypatch.setattr(pool._Subprocess, "ask", die)
    assert asyncio.run(step.apply_all({0: Message().replace(value="<a/>")})) == {}
    assert "run again one by one, since the subprocess for" in caplog.text


def importing(place):
    return f'<xs:schema {XS}><xs:import namespace="urn:b" schemaLocation="{place}"/></xs:schema>'


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("xslt", sheet('<xsl:value-of select="1 to 3"/>', version="2.0"), "main is XSLT 2.0"),
        ("xslt", sheet(top='<xsl:include href="newer"/>'), "newer is XSLT 3.0"),
        ("xslt", sheet('<xsl:value-of select="1 +"/>'), "main:3: .*select"),
        ("xslt", "\n\n" + sheet('<xsl:value-of select="1 +"/>'), "main:5: "),
        ("xslt", '\n<?xml version="1.0"?>\n' + sheet('<xsl:if test="+"/>'), "main:5: "),
        ("xslt", sheet('<xsl:for-each-group select="*"/>'), "main:3: .* no xsl:for-each-group"),
        ("xslt", sheet('<a><xsl:attribute name="b" select="1"/></a>'), "no select on xsl:attr"),
        ("xslt", sheet('<xsl:value-of select="*" separator=","/>'), "no separator on"),
        ("xslt", sheet(top='<xsl:import href="../outside"/>'), "outside the project"),
        ("xslt", sheet(top='<xsl:import href="link"/>'), "link is outside the project"),
        ("xslt", '<!DOCTYPE a [<!ENTITY e SYSTEM "../outside">]>' + sheet("&e;"), "outside the"),
        ("xslt", "", "main"),
        ("xsd", importing("../outside"), "outside the project"),
        ("xsd", importing("a b.xsd"), "there is no file a b.xsd"),
        ("xsd", importing("absent.xsd"), "there is no file absent.xsd"),
        ("xsd", importing("ADDRESS"), "nothing is fetched"),
        ("xsd", f'<xs:schema {XS}>\n<xs:element name="a" type="b"/></xs:schema>', "main:2: "),
        ("json-schema", '{"$ref": "../outside"}', "outside the project"),
        ("json-schema", '{"$ref": "ADDRESS"}', "nothing is fetched"),
        ("json-schema", '{"type": "text"}', "main is no JSON Schema"),
        ("json-schema", "type: object", "main is not JSON"),
    ],
    ids=lambda text: text[:12],
)
def test_is_refused_at_load(build, tmp_path, kind, text, words):
    (tmp_path / "outside").write_text(sheet())
    (tmp_path / "my żółć").mkdir()
    (tmp_path / "my żółć/link").symlink_to(tmp_path / "outside")
    with socket.create_server(("127.0.0.1", 0)) as server:
        text = text.replace("ADDRESS", f"http://127.0.0.1:{server.getsockname()[1]}/a")
        with pytest.raises(ConfigError, match=words):
            build(kind, {"main": text, "newer": sheet(version="3.0")})
