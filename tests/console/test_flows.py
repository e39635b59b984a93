"""The console never looks better than things are."""

import re
import signal
from datetime import datetime, timedelta

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, MARKUP, answer, press, rows

pytestmark = IN_A_BROWSER


def attention(page):
    return page.get_by_label("Needs attention")


@pytest.mark.slow
def test_a_block_appears_under_a_selection_and_is_read_whole_before_it_is_skipped(plant, page):
    value = f"{MARKUP} {'filler ' * 1000}the very end"
    page.clock.set_fixed_time(datetime.now() - timedelta(hours=3))  # Her computer's is wrong.
    page.goto("#/")
    expect(attention(page)).to_have_text("Nothing needs attention.")
    expect(page.get_by_label("leap-day")).to_contain_text("next due 20")
    page.get_by_role("heading", name="Overview").select_text()
    plant.endpoint.fail(value)
    plant.send("strict", value, "behind")
    expect(attention(page)).to_contain_text(re.compile(r"strict has been blocked for [1-9]\d*\ss"))
    expect(attention(page)).to_contain_text(MARKUP)
    assert page.evaluate("String(getSelection())") == "Overview"
    [blocked] = plant.worker.flow("strict")["blocked"]
    press(page, "Skip")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text(f"Skip {blocked['message-id']}?")
    expect(dialog).to_contain_text("the very end")

    plant.endpoint.held.add(value)
    plant.worker.post("/api/flows/strict/retry", {"all": True})
    eventually(lambda: plant.endpoint.calls_of(value)[-1].ended is None)
    expect(answer(page, "Skip")).to_contain_text("can no longer be withdrawn")
    press(dialog, "Close")
    with page.expect_response("**/api/actions/*"):
        expect(page.get_by_role("status")).to_contain_text("is under way")
        expect(attention(page)).to_contain_text("olga has asked for it")
    plant.endpoint.held.clear()
    expect(page.get_by_role("status")).to_contain_text("was skipped")
    eventually(lambda: "behind" in plant.endpoint.done)
    plant.worker.await_letters(1)


@pytest.mark.slow
def test_waiting_retries_and_held_keys_are_marked_explained_and_tried(plant, page):
    [before] = plant.worker.get("/api/flows/patient/steps").json()["steps"]
    plant.endpoint.fail("later")
    plant.send("patient", *["later"] * 3, keys=3)
    plant.send("ordered", "later", "after it", key="k")
    page.goto("#/")
    expect(page.get_by_label("patient").locator(".badge")).to_have_text("retrying")
    for news in ("patient has 3 retries waiting", "ordered has 1 key held, with 2 messages"):
        notice = attention(page).locator(".notice", has_text=news)
        expect(notice).to_contain_text(re.compile(r"answers 503.*Next attempt20.* in 59\smin"))
    shown = plant.worker.flow("patient")
    assert "503" in shown["last-error"]["message"] and shown["next-attempt"]

    attention(page).get_by_role("link", name="patient").click()
    expect(rows(page, "Waiting")).to_have_count(3)
    figures = f"{before['runs'] + 3} runs{before['failures'] + 3} failed"
    expect(page.get_by_label("Steps")).to_contain_text(figures)
    plant.endpoint.mend("later")
    press(page, "Try all now")
    answer(page, "Try now")
    expect(page.get_by_text("Nothing waits.")).to_be_visible()
    page.goto("#/flows/ordered")
    press(rows(page, "Waiting"), "Skip")
    answer(page, "Skip")
    eventually(lambda: "after it" in plant.endpoint.done)
    plant.worker.await_letters(1)


def test_a_flow_shows_its_steps_and_services_and_is_paused_resumed_and_reprocessed(plant, page):
    plant.send("served", "one\ntwo")
    page.goto("#/flows/served")
    steps = page.get_by_label("Steps")
    expect(steps).to_contain_text("when key == 'never', skipped 1 time0 runs")
    expect(steps.locator("ol ol")).to_contain_text("tell-crm http2 runs")
    expect(rows(page, "Services")).to_contain_text("crm")
    press(page, "Pause")
    answer(page, "Pause", Note="a deploy")
    expect(attention(page)).to_contain_text(re.compile("served is paused.*olga.*a deploy"))
    press(page, "Resume")
    answer(page, "Resume")
    expect(page.get_by_role("dialog")).to_have_count(0)
    press(page, "Reprocess")
    expect(answer(page, "Count", Until="2100-01-01T00:00")).to_contain_text("Reprocess 1 record?")
    plant.send("served", "since the count")
    answer(page, "Reprocess")
    expect(steps.locator("ol ol")).to_contain_text("5 runs")
    eventually(lambda: plant.worker.items("/api/jobs") == [])
    assert plant.endpoint.done.count("since the count") == 1


@pytest.mark.slow
def test_a_target_that_hangs_and_records_that_are_given_up_are_not_green(plant, page):
    plant.endpoint.held.add("hangs")
    plant.endpoint.fail("lost")
    plant.send("strict", "hangs")
    plant.send("loose", "lost", "lost")
    page.goto("#/")
    expect(attention(page)).to_contain_text("loose has failed on 2 records")
    expect(page.get_by_label("loose").locator(".badge")).to_have_text("failing")
    expect(attention(page)).to_contain_text("strict has been stuck on one record for")
    expect(page.get_by_label("strict").locator(".badge")).to_have_text("stuck")
    plant.endpoint.held.clear()


@pytest.mark.slow
def test_a_silent_worker_raises_a_banner_that_stays_in_view_and_the_page_recovers(plant, page):
    page.set_viewport_size({"width": 800, "height": 400})
    page.goto("#/")
    totals, banner = page.get_by_label("Totals"), page.locator(".alarm")
    expect(totals).to_contain_text("Lag0")
    page.get_by_label("loose").scroll_into_view_if_needed()
    plant.worker.process.send_signal(signal.SIGSTOP)
    try:
        expect(banner).to_contain_text("The worker does not answer. The last news is")
        expect(banner).to_be_in_viewport()
        expect(totals.locator("strong")).to_have_text(["?"] * 5)
        expect(page.locator(".good")).to_have_count(0)
    finally:
        plant.worker.process.send_signal(signal.SIGCONT)
    page.route("**/api/services*", lambda route: route.abort())
    page.get_by_role("link", name="Services").click()
    expect(page.locator("main")).to_contain_text("This cannot be shown. The worker does not answer")
    page.unroute("**/api/services*")
    expect(rows(page)).to_contain_text("crm")
    expect(banner).to_have_count(0)
