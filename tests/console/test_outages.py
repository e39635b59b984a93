"""While Kafka or a target is frozen or refuses, after a restart, and with very many letters."""

import pytest
from playwright.sync_api import expect

from harness import eventually, never
from harness.console import IN_A_BROWSER, Plant, answer, press, tab

pytestmark = [*IN_A_BROWSER, pytest.mark.slow]


def test_the_figures_are_unknown_and_a_discard_is_followed_to_its_end(plant, page):
    plant.letters("frozen")
    page.goto("#/letters")
    press(page, "Discard all")
    expect(page.get_by_role("dialog")).to_contain_text("Discard 1 dead letter?")
    with plant.proxy.cut_off(silently=True):
        press(answer(page, "Discard"), "Close")
        page.get_by_role("link", name="Overview").click()
        expect(page.locator(".alarm")).to_contain_text("Kafka does not answer")
        expect(page.get_by_label("Totals")).to_contain_text("Lag?Waiting retries?")
        expect(page.get_by_label("picky").locator(".badge")).not_to_have_text("running")
        expect(page.locator("main .good")).to_have_count(0)
        for _ in range(35):  # A second each, which outlasts the producer's patience.
            with page.expect_response("**/api/actions/*"):
                pass
        expect(page.get_by_role("status")).to_contain_text("Discarding 1 dead letter is under way")
    expect(page.get_by_role("status")).to_contain_text("1 dead letter discarded.")
    expect(page.locator(".alarm")).to_have_count(0)


def test_a_consumer_whose_target_hangs_has_stalled(plant, page):
    plant.endpoint.held.add("hangs too")
    plant.send("patient", "hangs too")
    page.goto("#/flows/patient")
    expect(page.get_by_label("Needs attention")).to_contain_text("has finished nothing for")
    assert "patient has finished nothing since" in plant.cli("status").stdout
    plant.endpoint.held.clear()
    expect(page.get_by_role("heading", level=1)).to_contain_text("running")


def test_a_block_and_a_retrys_error_are_as_old_after_a_restart_with_a_new_disk(app):
    plant = Plant(app).start()
    app.endpoint.fail("bad")
    for flow in ("strict", "patient"):
        plant.send(flow, "bad")
    [before] = eventually(lambda: plant.worker.flow("strict")["blocked"])
    due = eventually(lambda: plant.worker.flow("patient")["next-attempt"])
    plant.worker.stop()
    plant.start()
    [after] = eventually(lambda: plant.worker.flow("strict")["blocked"])
    assert after["since"] == before["since"]
    eventually(lambda: plant.worker.flow("patient")["next-attempt"] == due)
    assert "503" in plant.worker.flow("patient")["last-error"]["message"]


def test_past_the_most_ids_a_selection_still_leaves_later_letters_alone(plant):
    path, dlt = "/api/dead-letters/discard", f"{plant.topics['picky']}-dlt"
    plant.kafka.send(dlt, *["many"] * 10_001)

    def count():
        return plant.worker.post(path, {"filter": {}, "dry-run": True}).json()

    eventually(lambda: count()["count"] == 10_001)
    selection = count()["selection"]
    plant.kafka.send(dlt, "later")
    eventually(lambda: count()["count"] == 10_002)
    assert plant.worker.post(path, selection | {"at-most": 10_000}).status_code == 409
    assert plant.worker.post(path, selection).json()["count"] == 10_001
    assert count()["count"] == 1


def test_a_topic_that_an_acl_denies_never_holds_up_the_line(plant):
    """Each try, a few seconds apart, follows a committed transaction."""
    with plant.kafka.denied("write", plant.failure):
        plant.send("get", "?", key="denied")
        eventually(lambda: plant.entries(kind="stuck"))
        plant.send("park", "beside it", key="denied too")
        never(lambda: "is held up" in plant.worker.log, seconds=15)
        assert len(plant.entries()) == 2
    eventually(lambda: plant.entries(kind="stuck") == [])


def test_a_frozen_worker_holds_up_no_skip_on_another(app):
    topic = app.kafka.topic(2)
    app.broker["session-timeout"] = "5m"
    app.with_tables().config["triggers"] = {"t": {"topic": topic, "script": "call.js"}}
    app.config["tables"] = {"partitions": 1}
    first, second = app.start(), app.start()
    app.endpoint.fail("bad")
    for partition in (0, 1):
        app.kafka.send(topic, "bad", partition=partition)
    eventually(lambda: 'blocked_seconds{flow="t"} 0.0' not in second.get("/metrics").text)
    eventually(lambda: len(first.flow("t")["blocked"]) == 2)
    second.process.suspend()
    [blocked] = first.flow("t")["blocked"]
    place = {name: blocked[name] for name in ("partition", "offset")}
    reply = first.post("/api/flows/t/skip", place)  # Its patience is less than the worker's.
    assert reply.json() == {"message-id": blocked["message-id"]}


def test_a_discard_that_a_stop_cuts_off_is_told_and_logged(app, kafka_proxy, browser):
    plant = Plant(app).start()
    plant.letters("cut off")
    with tab(browser, plant.worker.url) as page:
        page.goto("#/letters")
        press(page, "Discard all")
        expect(page.get_by_role("dialog")).to_contain_text("Discard 1 dead letter?")
        with kafka_proxy.cut_off(silently=True):
            with page.expect_response("**/api/actions/*"):
                answer(page, "Discard")
            plant.worker.process.terminate()
            expect(page.get_by_role("dialog")).to_contain_text("stopped before this ended")
    assert "olga has asked for /api/dead-letters/discard" in plant.worker.log
