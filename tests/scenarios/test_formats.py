"""Schemas, stylesheets, number keys and forwarded headers on a real worker."""

import pytest

from harness import eventually
from harness.manual import ROOT, save_files
from harness.worker import metroline

LOOPS = '<xsl:for-each select="//*">' * 12 + "</xsl:for-each>" * 12
STYLESHEET = f"""<xsl:stylesheet version="1.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
<xsl:import href="styles/lines.xsl"/><xsl:template match="/*[count(*) > 1]">{LOOPS}</xsl:template>
<xsl:template match="/"><xsl:apply-templates select="*[count(*) > 1]"/><xsl:apply-imports/>
</xsl:template></xsl:stylesheet>"""


def payments(*ibans):
    rows = "".join(f"<Tx><Amt>1</Amt><IBAN>{one}</IBAN></Tx>" for one in ibans)
    return f'<Document xmlns="urn:payments">{rows}</Document>'


@pytest.mark.slow
def test_bad_files_become_letters_that_are_found_and_mended_by_their_number(kafka, app, endpoint):
    topic, app = kafka.family(), app.with_tables()
    folder = app.file(consumers={}).parent
    save_files(ROOT / "docs/formats.md", folder)
    (folder / "loops.xsl").write_text(STYLESHEET)
    call = {"url": endpoint.url, "forward-headers": ["ce_*"], "headers": {"Key": "{{ key }}"}}
    steps = [{"validate": {"xsd": "schemas/payments.xsd"}}, {"xslt": "loops.xsl"}, {"http": call}]
    flow = {"topic": topic, "key-format": "long", "limits": {"cpu": "300ms"}, "steps": steps}
    worker, config = app.start(consumers={"flow": flow}), app.file(consumers={"flow": flow})
    kafka.send(topic, payments("PL611", "PL612", "PL613"), key=(1).to_bytes(8))
    kafka.send(topic, payments("private"), key=(4242).to_bytes(8))
    metroline("send", "-c", config, topic, "--key=-3", "-H", "ce_type=paid", payments("PL614"))

    letters = {one["key"]["decoded"]: one for one in worker.await_letters(2)}
    assert "limits.cpu" in letters["1"]["error"]["message"]
    assert "/Document/Tx/IBAN (line 1): The value 'private'" in letters["4242"]["error"]["message"]
    [sent] = eventually(lambda: endpoint.calls_of("PL614;1\n"))
    assert (sent.headers["Key"], sent.headers["ce-type"]) == ("-3", "paid")
    assert "private" not in worker.log
    assert "key -3" in metroline("tail", "-c", config, topic, "--exit").stdout

    id = letters["4242"]["id"]
    assert [one["id"] for one in worker.await_letters(1, q="4242")] == [id]
    found = worker.get("/api/find", params={"key": "4242"}).json()["items"]
    assert id in [one.get("letter") for one in found]
    body = {"since": "2020-01-01T00:00:00Z", "key": "-3", "dry-run": True}
    eventually(lambda: worker.post("/api/flows/flow/reprocess", body).json()["count"] == 1)
    mended = worker.cli("dlt", "replay", id, "--key", "43", "--value", payments("PL615"))
    assert mended.returncode == 0, mended.stderr
    assert eventually(lambda: endpoint.calls_of("PL615;1\n"))[0].headers["Key"] == "43"
