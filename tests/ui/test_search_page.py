"""The Search page, with a model that knows only colours."""

import io
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from models import colours
from PIL import Image
from playwright.sync_api import expect
from ui.visiting import SCRIPT, Visitor

import hflow

VISIT_WITHOUT_SEARCHING = """
import sys, urllib.request, hflow
with hflow.ui.serve(sys.argv[1], port=0) as server:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    print(opener.open(server.url.replace("/?", "/api/search/steps?")).read().decode())
print([name for name in sys.modules if name.startswith(("torch", "hflow.models"))])
"""


@pytest.fixture
def searchable(tmp_path, monkeypatch):
    colours.install(monkeypatch)
    monkeypatch.setenv("HFLOW_SEARCH_MODEL", str(tmp_path / "model"))
    with hflow.ui.serve(colours.make_workspace(tmp_path).uri, port=0) as server:
        yield server


def search_for(page, text):
    page.get_by_label("What to find").fill(text)
    page.keyboard.press("Enter")


def wait_for_video_at(page, seconds):
    time = "document.querySelector('video')?.currentTime"
    page.wait_for_function(f"() => Math.abs({time} - {seconds}) < 0.05")


@pytest.mark.ui
def test_a_result_shows_its_frame_and_opens_the_episode_there(page, searchable):
    page.goto(searchable.url)
    page.get_by_role("link", name="Search").click()
    search_for(page, f"red {SCRIPT}")
    names = page.locator(".tile strong")
    expect(names).to_have_text(["sunset.mp4", "meadow.mp4", "sea.mp4"])
    page.wait_for_function("() => document.querySelector('.tile img').naturalWidth")
    shown = page.request.get(page.locator(".tile img").first.evaluate("(image) => image.src"))
    assert Image.open(io.BytesIO(shown.body())).getpixel((9, 9)) == pytest.approx(
        (250, 0, 0), abs=9
    )
    names.first.click()
    expect(page.locator(".transport output")).to_have_text("0:02.00")
    wait_for_video_at(page, 2)
    page.keyboard.press("n")
    expect(page.locator("h1")).to_have_text("meadow.mp4")
    wait_for_video_at(page, 2)

    page.get_by_title("Back to the list").click()
    page.get_by_role("button", name="Moments").click()
    expect(names).to_have_count(9)
    page.locator(".tile", has_text="sunset").nth(1).click()
    wait_for_video_at(page, 1)
    page.go_back()
    page.get_by_label("Condition on episodes").fill("task = 'mow'")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["meadow.mp4"] * 3)
    page.get_by_label("Condition on episodes").fill("tsak = 'mow'")
    page.keyboard.press("Enter")
    expect(page.locator(".problem")).to_contain_text("tsak")
    assert not page.evaluate("window.ran")


@pytest.mark.ui
def test_n_goes_through_the_moments_and_they_are_saved_as_spans(page, searchable, tmp_path):
    page.goto(f"{searchable.url}#/search?text=red&per=moment")
    page.locator(".tile a").first.click()
    wait_for_video_at(page, 2)
    page.keyboard.press("n")
    expect(page.locator(".heading")).to_contain_text("2 of 9")
    expect(page.locator("h1")).to_have_text("sunset.mp4")
    wait_for_video_at(page, 1)

    page.goto(f"{searchable.url}#/search?text=red")
    page.get_by_role("button", name="Save as manifest").click()
    page.get_by_label("Include quarantined").check()
    page.get_by_label("Name", exact=True).fill("reds")
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("reds@1")
    saved = hflow.Workspace(tmp_path / "workspace").manifest("reds")
    assert (saved.clips, set(saved.table()["search_text"].to_pylist())) == (3, {"red"})


@pytest.mark.ui
def test_the_page_says_what_has_not_been_embedded(page, server, searchable, tmp_path):
    page.goto(f"{server.url}#/search")
    expect(page.locator(".empty")).to_contain_text("hflow.models.moments()")
    late = colours.write_clip(tmp_path / "late.mp4", [(9, 9, 9)])
    pipeline = colours.pipeline(tmp_path / "model")
    hflow.Workspace(tmp_path / "workspace").run(late, pipeline, workers=0, steps=["ingest"])
    page.goto(f"{searchable.url}#/search?text=red")
    expect(page.locator(".banner")).to_contain_text("only 3 of 4 episodes could be searched")


@pytest.mark.slow
def test_a_condition_reads_nothing_but_the_catalog(searchable, tmp_path):
    (tmp_path / "other.csv").write_text("task\nmow\n")
    with Visitor(searchable.url) as visitor:
        where = f"task IN (FROM read_csv('{tmp_path}/other.csv'))"
        answer = visitor.get("/api/search", params={"text": "red", "where": where})
    assert answer.status_code == 400 and "not part of the catalog" in answer.text


@pytest.mark.slow
def test_the_model_is_left_alone_until_a_search(searchable, tmp_path):
    command = [sys.executable, "-c", VISIT_WITHOUT_SEARCHING, tmp_path / "workspace"]
    assert subprocess.check_output(command, text=True).split() == ['["moments"]', "[]"]


@pytest.mark.slow
def test_other_pages_answer_while_the_model_loads(searchable, monkeypatch):
    loading, may_finish, load = threading.Event(), threading.Event(), colours.TextImageEncoder

    def load_slowly(*arguments):
        loading.set()
        assert may_finish.wait(120)
        return load(*arguments)

    monkeypatch.setattr(colours, "TextImageEncoder", load_slowly)
    with Visitor(searchable.url) as visitor, ThreadPoolExecutor(1) as thread:
        found = thread.submit(visitor.ask, "search", text="red")
        assert loading.wait(120)
        assert len(visitor.names()) == 3
        may_finish.set()
        assert len(found.result()["rows"]) == 3
