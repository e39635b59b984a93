"""The pages that were there before runs show them too."""

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, USERS, rows, tab
from harness.loans import Loans

pytestmark = [*IN_A_BROWSER, pytest.mark.slow]


def test_a_run_is_seen_on_the_overview_in_a_search_and_on_its_line(app, browser):
    loans = Loans(app)
    worker = app.start(web={"users": USERS})
    worker.http.auth = ("olga", "o")
    loans.apply_for("unsure", reserve=[500])
    loans.apply_for("patient")
    eventually(lambda: worker.flow("payout")["runs"] == {"in-doubt": 1, "waiting": 1})
    with tab(browser, worker.url) as page:
        for place in ("#/", "#/flows/payout"):
            page.goto(place)
            expect(page.get_by_text("payout has 1 run in doubt").first).to_be_visible()
        page.goto("#/find?key=patient")
        expect(page.get_by_label("Time line")).to_contain_text("run: waiting at answer")
        page.goto("#/metro/fraud")
        expect(rows(page)).to_contain_text("run waits")
