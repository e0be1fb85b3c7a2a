"""The page itself, in headless Chromium."""

import re
from pathlib import Path

import pytest
from models import looks
from playwright.sync_api import expect
from quality import takes
from support import by_name, rows
from ui.visiting import SCRIPT

import hflow

pytestmark = pytest.mark.ui

VIDEO_TIMES = "[...document.querySelectorAll('video')].map((video) => video.currentTime)"


def open_episode(page, server, name, query=""):
    page.goto(f"{server.url}#/episodes{query}")
    page.get_by_text(f"{name}.mcap").click()
    expect(page.locator("h1")).to_have_text(f"{name}.mcap")


def until(page, condition):
    page.wait_for_function(f"() => {condition}")


def answer(page, key, text):
    page.keyboard.press(key)
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_cameras_play_in_step_with_the_curves(page, server):
    open_episode(page, server, "two")
    elbow = page.locator(".readings button", has_text="elbow").locator("output")
    at_first = elbow.text_content()
    page.keyboard.press("Space")
    until(page, "[...document.querySelectorAll('video')].every((video) => !video.paused)")
    until(page, f"{VIDEO_TIMES}.every((time) => time > 1)")
    page.keyboard.press("Space")
    until(page, f"Math.max(...{VIDEO_TIMES}) - Math.min(...{VIDEO_TIMES}) < 0.05")
    assert len(page.evaluate(VIDEO_TIMES)) == 2
    assert (
        page.evaluate("document.querySelector('video').getVideoPlaybackQuality().totalVideoFrames")
        > 5
    )
    assert elbow.text_content() != at_first
    expect(page.locator(".curves .scatterlayer .trace")).to_have_count(6)


def test_clicking_an_interval_seeks_to_it(page, server):
    open_episode(page, server, "dark")
    page.get_by_role("button", name=re.compile("^black, ")).click()
    until(page, f"Math.abs({VIDEO_TIMES}[0] - 1) < 0.1")
    expect(page.locator(".gate[open]")).to_contain_text("black_span_s")
    link = page.get_by_role("link", name="Open in Foxglove").get_attribute("href")
    assert link.startswith("https://app.foxglove.dev/~/view?ds=remote-file&ds.url=http")
    assert server.url.partition("token=")[2] not in link


def test_a_review_by_keyboard_alone(page, server, workspace):
    open_episode(page, server, "dark", "?operator=op-1")
    page.keyboard.press("f")
    answer(page, "c", "slipped")
    answer(page, "t", "nearly, next time")
    for key in "1", "ArrowDown", "ArrowDown", "Enter", "ArrowRight", "i", "ArrowRight":
        page.keyboard.press(key)
    answer(page, "o", "hand")
    answer(page, "r", "the lamp was off")
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("two.mcap")
    answer(page, "x", "wrong towel")
    expect(page.locator(".heading")).to_contain_text("rejected")

    episodes = by_name(workspace, "status, success, failure_cause, note, severity")
    assert list(episodes["dark"].values()) == ["ok", False, "slipped", "nearly, next time", "high"]
    assert episodes["two"]["status"] == "quarantined"
    assert workspace.sql(
        'SELECT reason, why, author FROM decisions ORDER BY "commit"'
    ).fetchall() == [
        ("black_video", "the lamp was off", "qa-1"),
        ("rejected", "wrong towel", "qa-1"),
    ]
    assert rows(workspace, "SELECT name, duration_s FROM marks") == [
        {"name": "hand", "duration_s": 1}
    ]


def test_no_key_is_lost_and_no_word_is_taken_for_shortcuts(page, server, workspace):
    def type_while_it_loads(route):
        page.keyboard.press("n")
        answer(page, "t", "fell off")
        for key in "1", "ArrowDown", "Enter", "c", "x", "Backspace", "s":
            page.keyboard.press(key)
        route.continue_()

    open_episode(page, server, "marked")
    page.route("**/api/vocabulary", type_while_it_loads, times=1)
    page.keyboard.press("n")
    expect(page.locator("dialog input")).to_have_value("s")
    answer(page, "l", "ipped")
    answer(page, "r", "is safe")
    answer(page, "o", "cup falls")
    expect(page.locator("dialog")).to_have_count(0)
    expect(page.locator(".review")).to_contain_text("slipped")
    expect(page.locator("h1")).to_have_text("two.mcap")
    labelled = "SELECT field, value FROM labels JOIN episodes USING (episode_id)"
    assert dict(workspace.sql(f"{labelled} WHERE task = 'fold'").fetchall()) == {
        "note": "fell off",
        "severity": "low",
        "failure_cause": "slipped",
    }
    assert len(rows(workspace, "FROM labels")) == 3


def test_the_list_takes_typed_dates_and_keeps_its_place(page, server, monkeypatch):
    monkeypatch.setattr("hflow.ui.routes.episodes.PAGE_SIZE", 2)
    page.set_viewport_size({"width": 1280, "height": 300})
    page.clock.set_fixed_time("2026-09-24T08:00:00Z")
    page.goto(f"{server.url}#/episodes")
    page.get_by_role("button", name="Next").last.click()
    expect(page.locator("main")).to_contain_text("3 to 4 of 4")
    assert page.evaluate("scrollY") == 0
    page.get_by_text("blank.mcap").click()
    expect(page.locator("h1")).to_have_text("blank.mcap")
    page.go_back()
    until(page, "document.querySelector('.tile') && scrollY > 0")

    page.get_by_role("button", name="Yesterday").click()
    expect(page.locator(".tile strong")).to_have_text(["marked.mcap"])
    page.get_by_label("From").press_sequentially("09222026\n", delay=100)
    expect(page.locator(".tile strong")).to_have_text(["marked.mcap", "dark.mcap"])
    page.get_by_label("reason", exact=True).select_option("black_video")
    expect(page.locator(".tile")).to_have_count(1)
    page.get_by_role("button", name="Save as manifest").click()
    expect(page.get_by_label("Include quarantined")).to_be_checked()


def test_saving_and_comparing_manifests(page, server, workspace):
    def save():
        page.get_by_role("button", name="Save as manifest").click()
        page.get_by_label("Name", exact=True).fill("mine")
        page.keyboard.press("Enter")

    page.goto(f"{server.url}#/episodes")
    page.get_by_label("operator", exact=True).select_option("op-1")
    expect(page.locator(".tile")).to_have_count(2)
    page.get_by_role("button", name="Random sample").click()
    answer(page, "Delete", "1")
    expect(page.locator(".tile")).to_have_count(1)
    page.get_by_role("button", name="Clear").click()
    page.get_by_label("Select marked.mcap").check()
    save()
    expect(page.locator("h1")).to_have_text("mine@1")
    page.get_by_role("link", name="SQL").click()
    page.get_by_label("SQL").clear()
    page.keyboard.type("SELECT episode_id\nFROM episodes")
    expect(page.get_by_label("SQL")).to_have_value("SELECT episode_id\nFROM episodes")
    save()
    page.get_by_role("link", name="Changes since version 1").click()
    expect(page.locator("tr", has_text="two.mcap")).to_contain_text("added")
    assert [manifest.episodes for manifest in workspace.manifests()] == [1, 2]


def test_a_task_named_as_a_script_is_text_everywhere(page, server, workspace):
    def shows_it_as_text():
        expect(page.locator("main")).to_contain_text(SCRIPT)
        assert page.locator("main :is(script, b, img[src=x])").count() == 0
        assert page.evaluate("window.ran") is None

    workspace.curate("all", "SELECT episode_id FROM episodes")
    page.goto(server.url)
    page.locator(".barlayer .point").nth(0).hover(force=True)
    expect(page.locator(".hoverlayer").first).to_contain_text("<script>")
    shows_it_as_text()
    query = "SELECT *, 1234.5678::DOUBLE FROM episodes"
    for place in "episodes", "episodes?view=table", "manifests/all", f"sql?query={query}":
        page.goto("about:blank")
        page.goto(f"{server.url}#/{place}")
        shows_it_as_text()
    expect(page.locator("table")).to_contain_text("1234.5678")
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    assert "'=1+1" in Path(download.value.path()).read_text()
    open_episode(page, server, "marked")
    shows_it_as_text()


def test_a_models_answers_stand_apart_and_similar_episodes_lead_on(page, tmp_path):
    with hflow.ui.serve(looks.make_workspace(tmp_path).uri, port=0) as server:
        open_episode(page, server, "wipe_renamed")
        said = page.locator(".card", has_text="Model-labelled")
        expect(said).to_contain_text(re.compile("looks@1.*model_scene<b>a table</b>"))
        expect(page.get_by_text("model_scene")).to_have_count(1)
        page.locator(".card", has_text="Similar episodes").get_by_role("link").first.click()
        expect(page.locator("h1")).to_have_text("fold_moved.mcap")


def test_an_episode_says_why_it_ranks_low(page, tmp_path):
    workspace = hflow.Workspace(tmp_path / "workspace")
    for seed, flaw in enumerate(["pause", *[None] * 9]):
        takes.write(tmp_path / f"in/{flaw or seed}.mcap", {"/state": takes.path_of(seed, flaw)})
    workspace.run(tmp_path / "in", workers=0)
    with hflow.ui.serve(workspace.uri, port=0) as server:
        open_episode(page, server, "pause")
        said = page.locator(".card", has_text="out of 1, among 10 episodes")
        expect(said).to_contain_text(re.compile(r"It pauses for \d+% of the time, where 0% is"))


def test_an_empty_workspace_and_the_themes(page, tmp_path):
    with hflow.ui.serve(tmp_path, port=0) as server:
        page.goto(server.url)
        for tab, text in (
            ("Overview", "No episodes"),
            ("Manifests", "No manifests"),
            ("Episodes", "No episodes"),
        ):
            page.get_by_role("link", name=tab, exact=True).first.click()
            expect(page.locator(".empty")).to_contain_text(text)
        page.get_by_role("button", name="Switch to the dark theme").click()
        page.reload()
        expect(page.locator("html")).to_have_css("color-scheme", "dark")
    assert not list(tmp_path.iterdir())
