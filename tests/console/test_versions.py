"""An operator sees which version of a flow runs, whose it is, and when workers disagree."""

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, MARKUP, tab

pytestmark = IN_A_BROWSER


@pytest.mark.slow
def test_workers_that_disagree_are_named(app, kafka, browser):
    topics = [kafka.family() for _ in range(3)]
    same = {"topic": topics[0], "steps": [{"log": "a"}], "owner": "Sales", "description": MARKUP}
    changed = {"topic": topics[1], "steps": [{"log": "a"}]}
    old = app.start(consumers={"same": same, "changed": changed})
    changed = changed | {"steps": [{"log": "b"}]}
    added = changed | {"topic": topics[2]}
    new = app.start(consumers={"same": same, "changed": changed, "added": added})
    for worker in (old, new):
        eventually(lambda worker=worker: len(worker.flow("changed")["versions"]) == 2)
    version = old.flow("same")["version"]
    assert old.flow("same")["versions"] == [
        {"version": version, "workers": sorted([old.url, new.url])}
    ]
    status = old.cli("status").stdout
    assert f"  {new.flow('changed')['version']}: {new.url}\n" in status
    assert f"added runs only on {new.url}." in status
    assert version in status and "Sales" in status and "same is not" not in status
    with tab(browser, new.url) as page:
        page.goto("#/")
        attention = page.get_by_label("Needs attention")
        expect(attention).to_contain_text("changed is not the same on all workers")
        expect(attention).to_contain_text(f"Without it{old.url}")
        expect(page.get_by_label("same", exact=True)).to_contain_text(f"{version} · Sales")
        page.goto("#/flows/same")
        expect(page.get_by_role("main")).to_contain_text(f"{MARKUP}OwnerSalesVersion{version}")
