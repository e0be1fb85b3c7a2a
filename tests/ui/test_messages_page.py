"""SQL over messages, in the page's SQL box."""

import math

import pytest
from playwright.sync_api import expect
from querying.fleet import arm, ingested
from recordings.builder import JOINTS

import hflow


@pytest.mark.ui
def test_a_query_on_messages_is_run_with_its_warning_and_saved(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HFLOW_CACHE", str(tmp_path / "it's a [cache]"))
    efforts = {"calm": [1, 2], "strained": [12, 2], "unsure": [1, math.nan]}
    recordings = {name: arm([row] * 5, task=name) for name, row in efforts.items()}
    workspace = ingested(tmp_path, recordings)
    with hflow.ui.serve(workspace.uri, port=0) as server:
        page.goto(f"{server.url}#/sql")
        page.get_by_label("SQL").fill(f"""
            SELECT episode_id, task FROM messages('{JOINTS}') JOIN episodes USING (episode_id)
            WHERE effort[1] > 9 GROUP BY ALL""")
        page.keyboard.press("Control+Enter")
        expect(page.locator("tbody tr")).to_contain_text(["strained"])
        expect(page.locator("footer", has_text="1 row")).to_be_visible()
        expect(page.locator(".problem")).to_contain_text("Warning: effort holds NaN")
        with page.expect_download():
            page.get_by_role("button", name="Download CSV").click()
        expect(page.locator(".toast")).to_contain_text("query.csv: effort holds NaN")
        page.locator(".toast").click()

        page.get_by_role("button", name="Save as manifest").click()
        page.get_by_label("Name", exact=True).fill("strains")
        page.keyboard.press("Enter")
        expect(page.locator("h1")).to_have_text("strains@1")
        expect(page.locator(".banner", has_text="effort holds NaN")).to_be_visible()
    assert workspace.manifest("strains").table()["task"].to_pylist() == ["strained"]
