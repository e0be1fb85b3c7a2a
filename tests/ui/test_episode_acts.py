"""An episode's page acts on no other episode, and loses no typed text without saying so."""

import re

import pytest
from playwright.sync_api import expect
from support import by_name, rows
from ui.episode_page import answer, fail, held, open_episode, press, saved

pytestmark = pytest.mark.ui

ACTS = "SELECT episode_id FROM labels UNION ALL SELECT episode_id FROM decisions"


def test_a_note_that_is_opened_again_before_it_is_saved_stays(page, server, workspace):
    open_episode(page, server, "two")
    with held(page, "**/labels"):
        answer(page, "t", "fell off")
        answer(page, "t", "")
    saved(page)
    assert by_name(workspace, "metadata")["two"]["metadata"].get("note") == "fell off"


def test_words_after_a_key_that_does_nothing_are_no_shortcuts(page, server, workspace):
    open_episode(page, server, "blank")
    press(page, "i")
    expect(page.locator("dialog")).to_contain_text("nothing to play")
    answer(page, "o", "pours fast")
    open_episode(page, server, "dark")
    answer(page, "7", "so far")
    saved(page)
    expect(page.locator("h1")).to_have_text("dark.mcap")
    assert rows(workspace, ACTS) == []


def test_keys_for_an_episode_that_does_not_open_are_shown_and_go_to_no_other(
    page, server, workspace
):
    open_episode(page, server, "marked")
    with held(page, "**/api/vocabulary", fail):
        page.keyboard.type("ntfell o")
    expect(page.locator("main")).to_contain_text("the disk is full")
    page.keyboard.type("ff\n")
    expect(page.locator("main")).to_contain_text("what you typed: tfell off⏎")
    page.get_by_role("button", name="Next").click()
    expect(page.locator("h1")).to_have_text("two.mcap")
    expect(page.locator(".toast.bad")).to_contain_text("tfell off")
    saved(page)
    assert rows(workspace, ACTS) == []


def test_keys_wait_for_an_episode_that_was_clicked(page, server, workspace):
    page.goto(f"{server.url}#/episodes")
    with held(page, "**/api/vocabulary"):
        page.get_by_text("dark.mcap").click()
        expect(page.locator("main")).to_have_attribute("aria-busy", "true")
        page.keyboard.type("tfell o")
    expect(page.locator("h1")).to_have_text("dark.mcap")
    page.keyboard.type("ff\n")
    saved(page)
    assert rows(workspace, "SELECT field, value FROM labels") == [
        {"field": "note", "value": "fell off"}
    ]


def test_refused_text_is_kept_for_its_own_episode(page, server, workspace):
    open_episode(page, server, "dark")
    with held(page, "**/labels", fail):
        answer(page, "t", "fell off")
        press(page, "n")
    expect(page.locator("h1")).to_have_text("two.mcap")
    expect(page.locator(".toast.bad")).to_contain_text("dark.mcap: note: fell off")
    expect(page.locator(".unsaved")).to_have_count(0)
    press(page, "p", "t")
    expect(page.locator("dialog input")).to_have_value("fell off")
    press(page, "Escape")
    page.get_by_role("button", name="Try again").click()
    saved(page)
    expect(page.locator(".unsaved, .toast.bad")).to_have_count(0)
    notes = {name: row["note"] for name, row in by_name(workspace, "note").items() if row["note"]}
    assert notes == {"dark": "fell off"}

    page.keyboard.type("xwrong tow")
    page.go_back()
    expect(page.locator(".toast.bad")).to_contain_text("dark.mcap: “wrong tow”")
    page.go_forward()
    expect(page.locator("h1")).to_have_text("dark.mcap")
    press(page, "x")
    expect(page.locator("dialog input")).to_have_value("wrong tow")


def test_withdrawing_says_what_stands_and_a_changed_label_asks_for_a_run(page, server):
    open_episode(page, server, "two")
    news = page.locator("#toasts")
    page.evaluate("() => { window.setTimeout = () => {}; }")  # so that no news passes unseen
    press(page, "u")
    expect(news).to_contain_text("no label success to withdraw. The recording's own value stands")
    expect(page.locator(".notice")).to_have_count(0)
    press(page, "f", "u")
    expect(news).to_contain_text("Withdrew the label success. The recording's own value stands")
    answer(page, "l", "task\nroll")
    expect(page.locator(".notice")).to_contain_text(re.compile("A run is needed.*leaflet"))


def test_damage_and_the_reason_for_a_release_come_first(page, server):
    open_episode(page, server, "blank")
    expect(page.locator(".heading + .notices")).to_contain_text("Empty file: ")
    open_episode(page, server, "dark")
    answer(page, "r", "the lamp was off")
    said = "Released despite black_video: the lamp was off (qa-1"
    expect(page.locator(".heading + .notices")).to_contain_text(said)


def test_the_next_row_may_be_another_moment_of_the_same_episode(page, server, visitor):
    story = visitor.story("two")
    later = {"at_ns": str(story["start_ns"] + 2 * 10**9)}
    queue = f"""
        export const placeInQueue = async (id, params) =>
          ({{ number: params.at_ns ? 2 : 1, total: 2, next: id, nextParams: {later} }});"""
    page.route(
        "**/parts/queue.js",
        lambda route: route.fulfill(
            body=f"export * from './queue.js?whole';{queue}", content_type="text/javascript"
        ),
    )
    page.goto(f"{server.url}#/episodes/{story['episode_id']}")
    expect(page.locator(".heading")).to_contain_text("1 of 2")
    press(page, "n")
    expect(page.locator(".heading")).to_contain_text("2 of 2")
    expect(page.locator(".transport output")).to_have_text("0:02.00")
