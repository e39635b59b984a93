"""The console says only what has happened, and acts only on what was chosen."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, answer, press, renewed, rows, tab

pytestmark = [*IN_A_BROWSER, pytest.mark.slow]


def at_once(worker, *orders):
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda order: worker.post(*order).json(), orders))


def test_a_jobs_done_and_left_add_up_and_its_audit_entry_names_it_all(plant, page):
    plant.letters(*(f"slowly {n}" for n in range(9)), keys=9)
    plant.worker.post(
        "/api/dead-letters/replay", {"filter": {"q": "slowly"}, "rate": 2, "note": "gently"}
    )
    page.goto("#/jobs")
    expect(rows(page)).to_contain_text(
        re.compile("|".join(f"{n} done, {9 - n} left" for n in range(9)))
    )
    seen = []
    eventually(lambda: seen.append(plant.worker.items("/api/jobs")) or seen[-1] == [])
    jobs = [job for one in seen for job in one or ()]
    assert [job["done"] for job in jobs] == sorted(job["done"] for job in jobs)
    assert jobs[-1]["done"] >= 7 and {job["done"] + job["left"] for job in jobs} == {9}

    page.goto("#/audit?q=GENTLY")
    expect(rows(page)).to_contain_text(
        re.compile("queued for replay 9 dead letters of picky.*slowly ….*2 a second")
    )
    plant.worker.await_letters(9, q="slowly")
    rows(page).locator("dd code").first.click()
    page.get_by_role("link", name="Open the new letter").click()
    page.get_by_role("link", name="Open the earlier letter").click()
    expect(page.get_by_text("Its replay failed again")).to_be_visible()


def test_of_two_operators_only_one_is_told_and_audited_as_having_done_it(plant, page):
    worker, topics = plant.worker, [plant.kafka.topic(), plant.kafka.topic()]
    [letter] = plant.letters("contested")
    ids = {"ids": [letter["id"]], "note": "contested"}
    ends = at_once(
        worker, *((f"/api/dead-letters/{action}", ids) for action in ("discard", "discard"))
    )
    assert sorted(one["count"] for one in ends) == [0, 1]
    page.goto("#/audit?q=contested")
    expect(rows(page).filter(has_text="discarded the dead letter")).to_have_count(1)

    plant.park("wanted twice", key="twice")
    order = {"id": plant.entries()[0]["id"], "note": "twice"}
    ends = at_once(worker, *(("/api/metro/a/exit", order | {"to": to}) for to in topics))
    sent = [len(plant.kafka.read(topic)) for topic in topics]
    assert [one["sent"] for one in ends] == [one["count"] for one in ends] == sent
    page.goto("#/audit?q=twice")
    expect(rows(page).filter(has_text="sent 1 message")).to_contain_text(topics[sent.index(1)])
    page.goto("#/find?key=twice")
    expect(page.get_by_label("Time line")).to_contain_text(
        f"released from the line a to {topics[sent.index(1)]}"
    )


def test_try_now_says_how_the_attempt_ended_and_a_search_why_nothing_moves(plant, page):
    worker, status = plant.worker, page.get_by_role("status")
    plant.endpoint.fail("stubborn")
    plant.send("strict", "stubborn", "next", key="stubborn")
    page.goto("#/flows/strict")
    press(page, "Try now")
    expect(status).to_contain_text(re.compile("has failed again: .*503"))
    page.goto("#/find?key=stubborn")
    expect(page.get_by_label("Time line")).to_contain_text("It does not move. strict is blocked at")

    page.goto("#/flows/strict")
    press(page, "Pause…")
    worker.post("/api/flows/strict/pause", {"note": "the first note"})
    answer(page, "Pause", Note="the second")
    expect(status).to_contain_text(
        "had paused strict already, and that pause stays. Its note: the first note"
    )
    assert worker.flow("strict")["paused"]["note"] == "the first note"
    press(page, "Try now")
    expect(status).to_contain_text("was not tried. Paused by olga")
    page.goto("#/find?key=stubborn")
    expect(page.get_by_label("Time line").get_by_role("listitem").first).to_contain_text(
        "Paused by olga"
    )
    plant.endpoint.mend("stubborn")
    worker.post("/api/flows/strict/resume", {})
    plant.app.drain(plant.topics["strict"])
    assert worker.flow("strict")["status"] == "running"


def test_a_padded_key_is_found_held_skipped_and_released(plant, page):
    key, out = "  A  7 ", plant.kafka.topic()
    plant.endpoint.fail("padded head")
    plant.endpoint.fail("padded tail")
    plant.send("ordered", "padded head", "padded tail", key=key)
    plant.park("padded part", key=key)
    plant.send("merge", "last", key=key)
    eventually(
        lambda: (
            plant.worker.flow("ordered")["held"]["messages"] == 2 and plant.entries(kind="waiting")
        )
    )
    page.goto("#/find?key=nobody")
    page.get_by_label("Find a message").fill("A  7")
    press(page, "Search")
    held = page.get_by_label("Time line").get_by_role("listitem").filter(has_text="held in ordered")
    expect(held).to_have_count(2)
    held.last.get_by_role("link", name="Read the record").click()
    expect(page.locator("pre.payload")).to_have_text("padded tail")
    assert page.locator(".content code").first.inner_text() == "␣␣A  7␣"

    page.goto("#/flows/ordered")
    press(rows(page, "Waiting"), "Skip")
    answer(page, "Skip", Note="it will never work")
    [letter] = plant.worker.await_letters(1, q="it will never work")
    assert letter["value"]["text"] == "padded head"
    expect(rows(page, "Waiting")).to_contain_text(re.compile("0 behind.*503"))
    plant.endpoint.mend("padded tail")
    press(rows(page, "Waiting"), "Try now")
    expect(page.get_by_role("status")).to_contain_text("has succeeded.")

    page.goto("#/metro/a?correlation=A++7")
    expect(rows(page)).to_have_count(2)
    press(page, "Release this correlation")
    dialog = answer(page, "Release", Topic=f"{plant.topics['patient']}-retry-0")
    expect(dialog).to_contain_text("1 merge or run waits for these parts")
    expect(dialog).to_contain_text("The topic must not be one of Metroline's own topics.")
    answer(page, "Release", Topic=out)
    assert plant.kafka.await_records(out)[0].value == b"padded part"
    plant.send("park", *"12345", key=key)
    eventually(lambda: plant.entries() == [])


def test_records_that_wait_for_their_flow_are_said_to(plant, page):
    plant.worker.post("/api/flows/served/pause", {})
    plant.send("served", *map(str, range(12)))
    page.goto("#/flows/served")
    expect(page.get_by_role("region", name="Waiting")).to_contain_text("12 records wait")
    expect(page.get_by_text("Nothing waits")).to_have_count(0)
    plant.worker.post("/api/flows/served/resume", {})
    plant.app.drain(plant.topics["served"])

    press(page, "Reprocess…")
    page.get_by_label("Only this key").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(r"Reprocess \d+ records\?"))
    page.keyboard.press("Enter")
    renewed(page)
    expect(page.get_by_role("dialog").get_by_role("button", name="Reprocess")).to_be_enabled()
    assert plant.worker.items("/api/audit")[0]["action"] == "resume"


def test_ticked_rows_stay_where_they_are_and_the_dialog_names_them(plant, page):
    for number in range(3):
        plant.letters(f"ticked {number}", key=f"key-{number}")
    page.goto("#/letters")
    for number in (0, 2):
        rows(page, "Letters").filter(has_text=f"key-{number}").get_by_role("checkbox").check()
    before = rows(page, "Letters").last.bounding_box()
    plant.letters(*(f"another cause, {'x' * n}" for n in range(60)))
    expect(page.get_by_text("50 newer letters")).to_be_visible()
    assert rows(page, "Letters").last.bounding_box() == before
    press(page, "Discard 2 selected")
    expect(page.get_by_label("Which letters").get_by_role("listitem")).to_contain_text(
        ["key-2", "key-0"]
    )
    answer(page, "Discard")
    plant.worker.await_letters(2, q="ticked", state="discarded")


def test_binary_bytes_are_shown_and_no_edit_is_thrown_away_unasked(plant, browser):
    [letter] = plant.letters("edit me", key=b"\0\0\0\7")
    with tab(browser, plant.worker.url, token=None) as page:
        page.goto(f"#/letters/{letter['id']}")
        page.get_by_label("Name").fill("olga")
        page.get_by_label("Password").fill("o")
        page.keyboard.press("Enter")
        expect(page.get_by_role("region", name="Message")).to_contain_text(r"\x00\x00\x00\x07")
        press(page, "Edit and replay")
        dialog = page.get_by_role("dialog")
        expect(dialog.get_by_label("Key, as base64")).to_have_value("AAAABw==")
        dialog.get_by_label("Value").fill("mended with care")
        for _ in range(3):
            page.keyboard.press("Escape")
        expect(dialog).to_contain_text("Cancel throws your changes away")
        cookies = page.context.cookies()
        page.context.clear_cookies()
        expect(answer(page, "Replay")).to_contain_text("Your session has ended")
        page.context.add_cookies(cookies)
        answer(page, "Replay")
        eventually(lambda: "mended with care" in plant.endpoint.done)


def test_a_split_at_work_is_not_stuck(app, endpoint):
    endpoint.delay = 0.2
    steps = [{"split": {"lines": True, "steps": [{"http": {"url": endpoint.url}}]}}]
    flows = {
        kind: {kind: {"topic": app.kafka.family(), "steps": steps}}
        for kind in ("consumers", "triggers")
    }
    worker, seen = app.start(**flows), set()
    for kind, one in flows.items():
        app.kafka.send(one[kind]["topic"], "part\n" * 70)
    eventually(
        lambda: (
            seen.update(worker.flow(kind)["status"] for kind in flows) or len(endpoint.done) == 140
        )
    )
    assert "stuck" not in seen
