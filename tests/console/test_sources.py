"""Sources on the overview and on the map."""

import pytest
from playwright.sync_api import expect

from harness.doors import await_state


@pytest.mark.slow
def test_a_source_shows_its_trouble_and_its_counts_and_can_be_paused(kafka, app, page):
    files = {"folder": "in", "settle": 0, "every": "100ms"}
    source = {"files": files, "csv": {"columns": {"n": "number"}}, "to": kafka.topic()}
    worker = app.with_tables().start(sources={"nightly": source})
    page.goto(worker.url)
    attention = page.get_by_label("Needs attention")
    row = page.get_by_label("Sources").get_by_role("row").last
    expect(attention).to_contain_text("The source nightly is failing")
    expect(attention).to_contain_text("No such file or directory")

    (app.folder / "new").mkdir()
    app.write("new/good.csv", "n\n1\n2\n3\n")
    app.write("new/<b>bad.csv", "n\nmany\n")
    (app.folder / "new").rename(app.folder / "in")
    expect(attention).to_contain_text("<b>bad.csv was moved")
    expect(row.locator("[data-name=Written]")).to_contain_text("3 ")
    expect(row.locator("[data-name=Refused]")).to_have_text("1")

    row.get_by_role("button", name="Pause nightly").click()
    page.get_by_role("dialog").get_by_role("button", name="Pause", exact=True).click()
    expect(row).to_contain_text("paused")
    page.get_by_role("link", name="Map").click()
    expect(page.get_by_label("source nightly")).to_contain_text("paused")
    page.go_back()
    row.get_by_role("button", name="Resume nightly").click()
    page.get_by_role("dialog").get_by_role("button", name="Resume", exact=True).click()
    await_state(worker, "running")
