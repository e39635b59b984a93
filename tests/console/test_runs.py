"""A run's page, the map, and trying a message."""

import re

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, USERS, answer, press, rows, tab
from harness.loans import Loans

pytestmark = [*IN_A_BROWSER, pytest.mark.slow]
IBAN = "PL61109010140000071219812874"


@pytest.fixture
def loans(app):
    loans = Loans(app)
    loans.flow |= {"history": {"values": True}, "owner": "lending", "description": "Pays a loan."}
    users = [USERS[0] | {"reveal": True}, {"name": "m", "token": "m", "role": "monitor"}]
    loans.worker = app.start(web={"users": users, "mask": {"fields": "iban"}})
    loans.worker.http.auth = ("olga", "o")
    loans.apply_for("unsure", reserve=[500])
    loans.apply_for("patient", fields={"iban": IBAN})
    eventually(lambda: loans.worker.flow("payout")["runs"] == {"in-doubt": 1, "waiting": 1})
    return loans


def test_a_run_is_found_followed_settled_and_cancelled(loans, browser):
    with tab(browser, loans.worker.url) as page:
        for place in ("#/", "#/flows/payout"):
            page.goto(place)
            expect(page.get_by_text("payout has 1 run in doubt").first).to_be_visible()
        page.get_by_label("reserve", exact=True).get_by_role("link", name="1 in-doubt").click()
        rows(page).filter(has_text="unsure").get_by_role("link").first.click()
        press(page, "Settle")
        page.get_by_label("It has arrived. Go on").check()
        answer(page, "Settle", **{"its answer": '{"id": "by-hand"}'})
        expect(page.get_by_text("It waits for unsure on the line fraud")).to_be_visible()
        loans.answer("unsure")
        expect(page.get_by_role("heading", level=1)).to_contain_text("done")
        expect(page.get_by_label("book", exact=True)).to_contain_text(re.compile("done.*/book"))
        assert loans.paths("unsure") == ["reserve", "book"]

        page.goto("#/metro/fraud")
        expect(rows(page)).to_contain_text("run waits")
        page.goto("#/find?key=patient")
        expect(page.get_by_label("Time line")).to_contain_text("run: waiting at answer")
        page.get_by_role("link", name="Open the run").click()
        expect(page.locator("pre.payload")).to_contain_text('"iban": "***"')
        press(page, "Reveal")
        expect(page.locator("pre.payload")).to_contain_text(IBAN)
        press(page, "Cancel the run")
        answer(page, "Undo and end it", Note="the customer has withdrawn")
        expect(page.get_by_text("Undone by: release.")).to_be_visible()
        expect(page.get_by_label("release", exact=True)).to_contain_text("undone")
        expect(page.get_by_label("book", exact=True)).to_have_class("unvisited")


def test_the_map_leads_to_a_flow_on_which_a_record_is_changed_and_tried(loans, browser):
    with tab(browser, loans.worker.url) as page:
        page.goto("#/map")
        for name in ("service core", "line fraud", f"topic {loans.done}", "flow fraud-answer"):
            expect(page.get_by_label(name, exact=True)).to_be_visible()
        expect(page.get_by_label("flow payout")).to_contain_text(
            re.compile("Pays a loan.*in-doubt", re.S)
        )
        page.get_by_label("flow payout").click()
        page.get_by_text("Show its YAML").click()
        expect(page.get_by_role("region", name="Definition")).to_contain_text("at-most-once: true")

        calls = len(loans.calls)
        page.goto("#/flows/payout/record?partition=0&offset=1")
        page.get_by_role("link", name="Try it").click()
        page.get_by_label("Value").fill('{"loan": "changed", "iban": "***"}')
        press(page, "Try")
        result = page.get_by_role("region", name="Result")
        expect(result).to_contain_text("/reserve?loan=changed")
        page.get_by_label("The answer of services.core").fill('{"json": {"id": 7}}')
        press(page, "Try")
        page.get_by_label("The answer of lines.fraud").fill('{"json": {"decision": "approved"}}')
        press(page, "Try")
        expect(result).to_contain_text("The message would be handled. Nothing was sent.")
        assert len(loans.calls) == calls and IBAN not in page.content()

    with tab(browser, loans.worker.url, token="m") as page:
        for place in ("#/map", "#/flows/payout"):
            page.goto(place)
            expect(page.locator("main")).to_contain_text("in-doubt")
        expect(page.get_by_role("navigation")).not_to_contain_text("Dead letters")
        expect(page.get_by_text("This cannot be shown")).to_have_count(0)
