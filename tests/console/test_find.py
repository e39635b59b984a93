"""From the login, through the search box, to each message."""

import re

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, press, rows, tab

pytestmark = [*IN_A_BROWSER, pytest.mark.slow]


def test_she_logs_in_follows_a_key_to_each_of_its_places_and_logs_out(plant, browser):
    plant.letters("refused", key="order-7")
    plant.park("parked part", key="order-7")
    plant.endpoint.fail("not yet")
    plant.send("patient", "not yet", key="order-7")
    eventually(lambda: plant.worker.flow("patient")["next-attempt"])
    with tab(browser, plant.worker.url, token=None) as page:
        page.goto("#/jobs")
        page.get_by_label("Name").fill("olga")
        page.get_by_label("Password").fill("o")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Jobs")
        page.keyboard.press("/")
        page.keyboard.type(" order-7 \n")
        places = page.get_by_label("Time line").get_by_role("listitem")
        for state, label, there in (
            ("dead letter in picky", "Open the letter", page.locator("pre.payload")),
            ("handled in park", "Read the record", page.locator("pre.payload")),
            ("parked on the line a", "Open on its line", page.locator("pre.payload")),
            ("waits for a retry in patient", "Open in its flow", rows(page, "Waiting")),
        ):
            places.filter(has_text=state).get_by_role("link", name=label).click()
            expect(there).to_contain_text(re.compile("refused|parked part|503"))
            page.go_back()

        page.context.clear_cookies()
        page.get_by_label("Name").fill("olga")
        page.get_by_label("Password").fill("o")
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Where is order-7?")
        press(page, "Log out")
        expect(page.get_by_label("Password")).to_be_visible()
        assert page.request.get("api/me").status == 401
    plant.endpoint.mend("not yet")
    plant.worker.post("/api/flows/patient/retry", {"all": True})
    eventually(lambda: plant.worker.flow("patient")["waiting-retries"] == 0)


def test_what_a_trigger_has_only_started_is_not_green(plant, page):
    plant.send("loose", "set off", key="unawaited")
    plant.app.drain(plant.topics["loose"])
    page.goto("#/find?key=unawaited")
    expect(page.get_by_label("Time line")).to_contain_text("started, and may have failed in loose")
    expect(page.locator("main .good")).to_have_count(0)
    expect(page.get_by_text("This is not everything")).to_have_count(0)


def test_a_search_runs_only_when_she_asks_and_hides_its_last_answer_meanwhile(page):
    page.goto("#/find?key=nobody")
    expect(page.get_by_text("Nothing was found")).to_be_visible()
    searches = []
    page.route("**/api/find*", lambda route: searches.append(route))
    with page.expect_response("**/api/flows"):
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    assert searches == []
    with page.expect_request("**/api/find*"):
        press(page, "Search")
    expect(page.get_by_text("Nothing was found")).to_have_count(0)
