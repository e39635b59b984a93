"""What a line shows, and what leaves it."""

import os
import re

import pytest
from playwright.sync_api import expect

from harness import eventually
from harness.console import IN_A_BROWSER, answer, press, rows

pytestmark = IN_A_BROWSER


def values(plant, topic):
    return [record.value.decode() for record in plant.kafka.read(topic)]


def test_an_open_page_follows_the_line_and_releases_only_what_was_counted(plant, page):
    out = plant.kafka.topic()
    page.goto("#/metro/a?correlation=order+7")
    expect(page.get_by_text("No message matches.")).to_be_visible()
    plant.park("first", key="order 7")
    plant.park("other", key="order 8")
    press(page, "Search")
    expect(rows(page)).to_contain_text("first")
    page.get_by_label("Remove the filter").click()
    press(page, "Release the whole line")
    expect(page.get_by_role("dialog")).to_contain_text("Release the whole line: 2 messages?")
    press(page, "Cancel")

    page.get_by_label("Correlation", exact=True).fill("order 7")
    press(page, "Release this correlation")
    expect(page.get_by_role("dialog")).to_contain_text("Release 1 message of this correlation?")
    plant.park("later", key="order 7")
    answer(page, "Release", Topic=out)
    expect(page.get_by_role("status")).to_contain_text(f"1 message released to {out}.")
    expect(rows(page)).to_have_text([re.compile("other"), re.compile("later")])
    assert values(plant, out) == ["first"]


@pytest.mark.slow
def test_any_row_is_found_and_released_by_itself_and_a_refusal_is_told(plant, page):
    out, small = plant.kafka.topic(), plant.kafka.topic(settings={"max.message.bytes": "500"})
    plant.park("long one", "long two", key="c" * 1001)
    plant.park(noise := os.urandom(1000).hex(), key="ends badly\n")
    assert len(plant.entries(correlation="c" * 1001)) == 2
    page.goto("#/metro/a?correlation=Ends+badly")
    expect(rows(page)).to_contain_text("ends badly↵")
    press(rows(page), "Release")
    for topic, why in {
        "missing": "missing is not",
        "__consumer_offsets": "one of Kafka's own topics",
        small: f"1 message stays parked, as {small} refuses it: the record is larger",
    }.items():
        expect(answer(page, "Release", Topic=topic)).to_contain_text(why)
    answer(page, "Release", Topic=out)
    expect(page.get_by_text("No message matches.")).to_be_visible()
    page.goto(f"#/metro/a?correlation={'c' * 1001}")
    press(rows(page).filter(has_text="long two"), "Release")
    answer(page, "Release", Topic=out)
    expect(rows(page)).to_have_count(1)
    assert values(plant, out) == [noise, "long two"]
    press(rows(page), "Release")
    answer(page, "Release", Topic=out)
    expect(page.get_by_text("No message matches.")).to_be_visible()


def test_a_merge_shows_what_it_has_and_a_stuck_get_why_it_stays(plant, page):
    plant.park("part", key="m")
    plant.send("merge", "last", key="m")
    eventually(lambda: plant.entries(kind="waiting"))
    with plant.kafka.denied("write", plant.failure):
        plant.send("get", "?", key="nothing")
        page.goto("#/")
        page.get_by_role("link", name="1 message on the line a").click()
        expect(rows(page)).to_contain_text(f"{plant.failure} refuses it: an ACL denies it")
        page.get_by_label("Show").select_option("waiting")
        expect(rows(page)).to_have_count(2)
        expect(rows(page).first).to_contain_text(f"has 1 of 5for {plant.out}")
        shown = plant.cli("metro", "show", "a", "--kind", "waiting").stdout
        assert "merge, has 1 of 5" in shown and plant.out in shown and "an ACL denies it" in shown
    plant.send("park", *"2345", key="m")
    eventually(lambda: plant.entries() == [])
