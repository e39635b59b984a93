"""Finding, reading and resolving dead letters."""

import json
import re
from string import ascii_lowercase

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, MARKUP, answer, press, renewed, rows, tab

pytestmark = IN_A_BROWSER


def test_a_letter_is_found_read_mended_and_then_shows_what_was_done(plant, page):
    value = '{"big":12345678901234567890.10,\r\n"state":"broken ŻÓŁĆ"}'
    page.goto("#/letters")
    expect(page.get_by_text("No open dead letters")).to_be_visible()
    plant.letters(value, MARKUP, b"\xc3\x28", key="ORDER-2026-12-26-000007")
    expect(rows(page, "Letters")).to_have_count(3)
    expect(page.get_by_text("wyg=")).to_be_visible()
    assert page.locator("main img").count() == 0

    page.get_by_label("Text in the key").fill(" żółć ")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Filters that are on")).to_contain_text("contains “żółć”")
    expect(rows(page, "Letters")).to_have_count(1)
    expect(rows(page, "Letters")).to_contain_text("ORDER-2026-12-26-000007")
    expect(rows(page, "Letters")).to_contain_text(re.compile(r":\d\d CES?T"))
    page.locator("tbody a:has(time)").click()
    expect(page.locator("pre.source")).to_contain_text("picky.js:3  if (!value.includes")
    expect(page.locator("pre.payload")).to_contain_text('"big": 12345678901234567890.10,')
    press(page, "Copy")
    assert page.evaluate("navigator.clipboard.readText()") == value
    with page.expect_download() as saved:
        press(page, "Download")
    assert saved.value.path().read_bytes() == value.encode()
    press(page, "Hex")
    expect(page.locator("pre.payload")).to_contain_text("000000 7b 22 62 69 67")

    press(page, "Edit and replay")
    mended = value.replace("broken", "mended")
    answer(page, "Replay", Value=mended.replace("\r", ""), Note="by hand")
    eventually(lambda: mended in plant.endpoint.done)
    expect(page.locator("main")).to_contain_text(re.compile("Replayed by olga at .*by hand"))
    expect(page.get_by_label("As it was mended")).to_contain_text('"mended ŻÓŁĆ"')
    page.goto("#/letters?state=replayed&q=BY+HAND")
    expect(rows(page, "Letters")).to_contain_text("by olga, mended")
    [letter] = plant.worker.items("/api/dead-letters", state="replayed", q="by hand")
    what = plant.worker.items("/api/audit")[0]["what"]
    assert what == f"replayed the dead letter {letter['id']} of picky, with a changed value"


def test_only_the_confirmed_letters_are_discarded_and_they_can_be_reopened(plant, page):
    plant.letters("unwanted 1", "unwanted 2")
    page.goto("#/letters?q=unwanted")
    press(page, "Discard all that match")
    expect(page.get_by_role("dialog")).to_contain_text("Discard 2 dead letters?")
    expect(page.get_by_label("Which letters")).to_have_text("contains “unwanted”")
    plant.letters(*["unwanted, but not seen"] * 5)
    answer(page, "Discard")
    expect(page.get_by_role("status")).to_contain_text("2 dead letters discarded.")
    assert len(plant.worker.items("/api/dead-letters")) == 5
    page.get_by_label("State", exact=False).first.select_option("discarded")
    rows(page).filter(has_text="unwanted 1").get_by_role("checkbox").check()
    press(page, "Reopen 1 selected")
    answer(page, "Reopen")
    plant.worker.await_letters(6)


def test_the_dialog_says_where_a_replay_goes_on_as_the_choice_changes(plant, page):
    [letter] = plant.letters("passed over")
    page.goto(f"#/letters/{letter['id']}")
    expect(page.locator("main")).to_contain_text("Failed at stepscript")
    press(page, "Replay…")
    does = page.get_by_label("What the replay does")
    expect(does).to_contain_text("the replay goes on at script.")
    page.get_by_label("From this step").fill("scrip")
    expect(does).to_contain_text("no step scrip")
    page.get_by_label("From this step").fill("start")
    page.get_by_label("Leave out the step that failed").check()
    expect(does).to_contain_text("has no step left, without script")
    answer(page, "Replay")
    expect(page.get_by_role("status")).to_contain_text("1 dead letter sent for replay")
    what = plant.worker.items("/api/audit")[0]["what"]
    assert what.endswith("from the start without the step that failed")


def test_a_replay_that_fails_again_links_to_its_new_letter(plant, page):
    [letter] = plant.letters("hopeless")
    page.goto(f"#/letters/{letter['id']}")
    press(page, "Replay…")
    answer(page, "Replay")
    expect(page.get_by_role("heading", level=1)).to_contain_text("failed again")
    page.get_by_role("link", name="Open the new letter").click()
    expect(page).to_have_url(re.compile(plant.worker.await_letters(1)[0]["id"]))


@pytest.mark.slow
def test_a_queued_letter_refuses_an_edit_and_its_job_is_followed_and_cancelled(plant, page):
    first, *_ = plant.letters("slow mend 1", "slow mend 2", "slow mend 3")
    page.goto(f"#/letters/{first['id']}")
    press(page, "Edit and replay")
    plant.worker.post("/api/flows/picky/pause", {})
    plant.worker.post("/api/dead-letters/replay", {"filter": {}, "rate": 0.01})
    expect(answer(page, "Replay", Value="mended late")).to_contain_text("edit was not applied")
    expect(page.get_by_role("dialog").get_by_label("Value")).to_have_value("mended late")
    press(page.get_by_role("dialog"), "Cancel")
    page.goto("#/flows/picky")
    expect(rows(page, "Jobs")).to_contain_text("replay of picky")
    page.goto("#/jobs")
    expect(rows(page)).to_contain_text("3 left")
    press(page, "Cancel…")
    answer(page, "Stop the job", Note="too slow")
    expect(page.get_by_text("No job is under way")).to_be_visible()
    plant.worker.post("/api/flows/picky/resume", {})
    page.get_by_role("link", name="Audit").click()
    expect(rows(page).filter(has_text="too slow")).to_contain_text("cancelled the job")


@pytest.mark.slow
def test_she_keeps_her_place_through_updates_back_and_reload(plant, page):
    causes = [f"cause {a}{b}" for a in ascii_lowercase[:5] for b in ascii_lowercase[:24]]
    plant.letters(*causes, keys=30)
    page.goto("#/letters")
    page.get_by_role("button", name="Show more", exact=True).dblclick()
    expect(rows(page, "Letters").nth(99)).to_be_visible()
    boxes = page.locator("tbody input")
    names = boxes.evaluate_all("all => all.map(box => box.ariaLabel)")
    assert len(names) == len(set(names))
    press(page, "Show more causes")
    expect(rows(page, "Causes")).to_have_count(60)

    row = rows(page, "Letters").nth(80)
    row.get_by_role("checkbox").hover()
    page.mouse.down()
    renewed(page, 2)
    page.mouse.up()
    renewed(page)
    expect(row.get_by_role("checkbox")).to_be_checked()
    expect(row.get_by_role("checkbox")).to_be_focused()
    expect(row).to_be_in_viewport()

    row.locator("a:has(time)").click()
    expect(page.get_by_label("History")).to_be_visible()
    page.go_back()
    expect(row).to_be_in_viewport()
    row.locator("a:has(time)").click()
    page.get_by_role("link", name="← Dead letters").click()
    expect(row).to_be_in_viewport()
    page.reload()
    expect(row).to_be_in_viewport()


def test_a_mistake_is_explained_in_our_own_words(plant, page):
    page.goto(f"#/letters?q={'x' * 1001}")
    expect(page.locator("main")).to_contain_text("The text must have at most 1,000 characters.")


@pytest.mark.slow
def test_every_page_fits_a_phone_and_a_viewer_has_no_action(plant, browser):
    long = json.dumps({"reference": "R" * 300})
    [letter] = plant.letters(long, key="K" * 200)
    plant.park(long, key="C" * 200)
    pages = ["", "flows/picky", "flows/served", "flows/picky/record?partition=0&offset=0"]
    pages += ["letters", f"letters/{letter['id']}", "metro", "metro/a", "services", "jobs", "audit"]
    pages += [f"find?key={'K' * 200}"]
    pages += [f"metro/a/{plant.entries(kind='parked')[0]['id']}"]
    with tab(browser, plant.worker.url, "v", viewport={"width": 390, "height": 800}) as page:
        for name in pages:
            page.goto(f"#/{name}")
            expect(page.get_by_role("heading", level=1)).to_be_visible()
            expect(page.locator(".loading")).to_have_count(0)
            expect(page.get_by_text("This cannot be shown")).to_have_count(0)
            widest = "all => all.filter(one => one.scrollWidth > one.clientWidth + 1).length"
            assert page.locator("html, .card, pre").evaluate_all(widest) == 0, name
            assert page.get_by_role("button", name="…").count() == 0, name
