"""Lists of episodes in a browser: what their actions apply to, and how N goes through them."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from quality import takes
from support import by_name
from ui.visiting import Visitor

import hflow

pytestmark = pytest.mark.ui

LIST = re.compile(r"/api/episodes(\?|$)")
WALK = """async ([id, to]) => {
    const { placeInQueue } = await import("/static/parts/queue.js");
    const seen = [];
    while (id) {
        const place = await placeInQueue(id, {});
        seen.push([place.number, id]);
        id = place[to];
    }
    return seen;
}"""
"""Goes where N or P would, without loading each episode."""


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    """Twelve takes of one task, of which two are flawed, and one take of another task."""
    folder = tmp_path_factory.mktemp("graded")
    for seed, flaw in enumerate(["pause", "tremor", *[None] * 10]):
        takes.write(folder / f"in/{flaw or seed}.mcap", {"/state": takes.path_of(seed, flaw)})
    takes.write(folder / "in/alone.mcap", {"/state": takes.path_of(20)}, task="other")
    hflow.Workspace(folder / "workspace").run(folder / "in", workers=0)
    return folder / "workspace"


@pytest.fixture
def many(graded, tmp_path):
    return hflow.Workspace(shutil.copytree(graded, tmp_path / "many"))


@pytest.fixture
def url(many):
    with hflow.ui.serve(many.uri, port=0) as server:
        yield server.url


@pytest.fixture
def short_pages(monkeypatch):
    monkeypatch.setattr("hflow.ui.routes.episodes.PAGE_SIZE", 3)
    monkeypatch.setattr("hflow.ui.routes.manifests.ROWS_PER_PAGE", 3)
    monkeypatch.setattr("hflow.ui.routes.overview.GROUPS_PER_PAGE", 2)
    monkeypatch.setattr("hflow.ui.paging.QUEUE_REACH", 2)


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download CSV")
    return list(csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines()))


def save_as(page, name):
    page.get_by_label("Name", exact=True).fill(name)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(f"{name}@1")


def fail(route):
    route.fulfill(status=500, json={"error": "The disk is gone."})


def test_ticks_end_with_their_filter_and_the_dialog_says_what_it_pins(page, server, workspace):
    page.goto(f"{server.url}#/episodes")
    for name in "marked", "dark":
        page.get_by_label(f"Select {name}.mcap").check()
    press(page, "Table")
    expect(page.locator("td .tick:checked")).to_have_count(2)
    press(page, "Save as manifest")
    expect(page.locator("dialog")).to_contain_text("From the 2 ticked episodes.")
    expect(page.locator(".preview")).to_contain_text(
        re.compile("pin 1 episode,.*marked.mcapLeft out: 1 quarantined")
    )
    page.get_by_label("Include quarantined").check()
    expect(page.locator(".preview")).to_contain_text("pin 2 episodes")
    press(page, "Cancel")

    page.get_by_label("task", exact=True).select_option("fold")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert [row["task"] for row in downloaded(page)] == ["fold"]
    press(page, "Save as manifest")
    expect(page.locator("dialog")).to_contain_text("From the 1 listed episode.")
    save_as(page, "listed")
    listed = workspace.manifest("listed").table()["episode_id"].to_pylist()
    assert listed == [by_name(workspace, "episode_id")["two"]["episode_id"]]


def test_a_list_that_waits_for_its_filters_cannot_be_saved_and_loses_none(page, server):
    page.goto(f"{server.url}#/episodes")
    expect(page.locator(".tile")).to_have_count(4)
    page.route(LIST, lambda route: None, times=1)
    with page.expect_request(LIST):
        page.get_by_label("operator", exact=True).select_option("op-1")
    for action in "Save as manifest", "Download CSV", "Edit as SQL":
        expect(page.get_by_role("button", name=action)).to_be_disabled()
    page.get_by_label("status", exact=True).select_option("ok")
    expect(page.locator(".tile strong")).to_have_text(["two.mcap"])


def test_a_late_or_failed_preview_is_not_taken_for_the_answer(page, server):
    held = []
    page.route("**/api/manifests/preview", lambda route: held.append(route))
    page.goto(f"{server.url}#/episodes")
    with page.expect_request("**/preview"):
        press(page, "Save as manifest")
    page.get_by_label("Include quarantined").check()
    nothing = {"episodes": 0, "first": [], "left_out": [], "warnings": []}
    with page.expect_request("**/preview"):
        held[0].fulfill(json=nothing)
    expect(page.locator(".preview")).to_have_text("Working out what it will pin…")
    fail(held[1])
    expect(page.locator(".preview")).to_contain_text("could not be worked out: The disk is gone.")


def test_a_sample_stays_the_same_while_it_is_labelled(page, many, url):
    page.goto(f"{url}#/episodes?reviewed=no")
    press(page, "Random sample")
    page.keyboard.type("3\n")
    names = page.locator(".tile strong")
    expect(names).to_have_count(3)
    drawn, address = names.all_text_contents(), page.url.partition("#")[2]
    names.first.click()
    expect(page.locator("h1")).to_have_text(drawn[0])
    page.keyboard.press("s")
    page.go_back()
    expect(page.locator(".tile .badge", has_text="reviewed")).to_have_count(1)
    expect(names).to_have_text(drawn)
    assert [Path(row["source_uri"]).name for row in downloaded(page)] == drawn

    with hflow.ui.serve(many.uri, port=0) as restarted:
        page.goto(f"{restarted.url}#{address}")
        expect(names).to_have_text(drawn)
        page.get_by_label("reviewed", exact=True).select_option("yes")
        expect(names).to_have_text(drawn[:1])


def test_the_overview_has_all_its_groups_on_pages(page, server, short_pages):
    page.goto(server.url)
    groups = page.locator(".card", has_text="By task")
    expect(groups).to_contain_text("1 to 2 of 4")
    groups.get_by_role("button", name="Next").click()
    expect(groups.get_by_role("link")).to_have_text(["wipe", "no task"])


def test_the_queue_reaches_both_ends_of_a_manifest_and_its_changes(page, many, url, short_pages):
    many.curate("all", "SELECT episode_id FROM episodes WHERE false")
    ids = many.curate("all", "SELECT episode_id FROM episodes").table()["episode_id"].to_pylist()
    numbered = [[number, each] for number, each in enumerate(ids, 1)]
    for address in "manifests/all", "diff":
        page.goto(f"{url}#/{address}")
        expect(page.locator("h1")).to_have_text(
            re.compile("all@2" if "/" in address else "Changes")
        )
        expect(page.locator(".pager")).to_contain_text("1 to 3 of 13")
        assert page.evaluate(WALK, [ids[0], "next"]) == numbered
        assert page.evaluate(WALK, [ids[-1], "previous"]) == numbered[::-1]
        press(page, "Next")
        expect(page.locator("a.episode code")).to_have_text([each[:8] for each in ids[3:6]])


def test_the_queue_skips_nothing_as_labels_shorten_the_list(page, many, url, short_pages):
    page.goto(f"{url}#/episodes?reviewed=no&sort=source_uri&order=asc")
    expect(page.locator(".tile")).to_have_count(3)
    ids = [
        row[0] for row in many.sql("SELECT episode_id FROM episodes ORDER BY source_uri").fetchall()
    ]
    with Visitor(url) as visitor:
        for each in ids[:2]:
            visitor.tell(f"episodes/{each}/labels", fields={"note": "seen"})

    page.route(LIST, fail, times=1)
    assert len(page.evaluate(WALK, [ids[0], "next"])) == 5
    expect(page.locator(".toast.bad")).to_contain_text("The list goes on, but the rest could not")
    assert [each for _, each in page.evaluate(WALK, [ids[0], "next"])] == ids


def test_a_measurement_is_filtered_and_stays_in_the_csv_and_the_sql(page, many, url):
    page.goto(f"{url}#/episodes")
    page.get_by_label("column").select_option("tremor_ratio")
    names = page.locator("a.episode strong")
    expect(names.first).to_have_text("tremor.mcap")
    values = {name: row["tremor_ratio"] for name, row in by_name(many, "tremor_ratio").items()}
    first, *wanted, beyond = sorted(values, key=values.get, reverse=True)[:5]
    page.get_by_label("at least").click()
    low, high = (values[beyond] + values[wanted[-1]]) / 2, (values[first] + values[wanted[0]]) / 2
    page.keyboard.type(str(low))
    page.keyboard.press("Tab")
    page.keyboard.type(f"{high}\n")
    expect(names).to_have_text([f"{name}.mcap" for name in wanted])
    assert [float(row["tremor_ratio"]) for row in downloaded(page)] == [values[n] for n in wanted]

    page.get_by_label("column").select_option("task")
    expect(names).to_have_count(13)
    page.go_back()
    expect(names).to_have_count(3)
    press(page, "Edit as SQL")
    expect(page.locator("thead")).to_contain_text("tremor_ratio")
    expect(page.locator("tbody tr")).to_contain_text([f"/{name}.mcap" for name in wanted])


def test_the_worst_come_first_with_their_reasons(page, many, url):
    page.goto(f"{url}#/episodes")
    page.get_by_label("sort").select_option(label="Worst first")
    rows = page.locator("tbody tr")
    expect(rows.first).to_contain_text("rank 12 of 12")
    expect(rows.filter(has_text="pause.mcap")).to_contain_text(re.compile(r"It pauses for \d+%"))
    expect(rows.last).to_contain_text(re.compile("alone.mcap.*No score"))
    saved = downloaded(page)
    assert {Path(row["source_uri"]).stem for row in saved[:2]} == {"pause", "tremor"}
    assert (saved[0]["task_rank"], saved[-1]["quality_score"]) == ("12", "")

    with Visitor(url) as visitor:
        visitor.tell(f"{visitor.path_of('alone')}/labels", fields={"task": "move it"})
    press(page, "Grid")
    expect(page.locator(".tile").first).to_contain_text("rank 13 of 13")


def test_a_large_workspace_is_scored_only_on_request(page, url, monkeypatch):
    monkeypatch.setattr("hflow.ui.quality_scores.MOST_SCORED_UNASKED", 5)
    page.route("**/api/quality", fail, times=1)
    page.goto(f"{url}#/episodes?sort=quality_score&order=asc")
    press(page, "Score them")
    expect(page.locator(".toast.bad")).to_have_text("The disk is gone.")
    press(page, "Score them")
    worst = page.locator("tbody tr").first
    expect(worst).to_contain_text("rank 12 of 12")

    name = worst.locator("a strong").text_content().removesuffix(".mcap")
    with Visitor(url) as visitor:
        visitor.tell(f"{visitor.path_of(name)}/labels", fields={"note": "slow"})
        visitor.tell(f"{visitor.path_of('alone')}/labels", fields={"task": "move it"})
    page.reload()
    expect(page.locator(".banner")).to_contain_text("has changed since these scores")
    expect(worst).to_contain_text(re.compile("reviewed.*rank 12 of 12"))
    press(page, "Score again")
    expect(worst).to_contain_text("rank 13 of 13")
    expect(page.locator(".banner")).to_have_count(0)


def test_spans_open_at_their_moments_and_n_goes_through_them(page, server, workspace):
    def n_goes_through_them():
        page.locator("tbody a").first.click()
        for number, clock in enumerate(["0:01.00", "0:02.00", "0:03.00"], 1):
            if number > 1:
                page.keyboard.press("n")
            expect(page.locator(".heading")).to_contain_text(f"{number} of 3")
            expect(page.locator(".transport output")).to_have_text(clock)
        page.keyboard.press("p")
        expect(page.locator(".transport output")).to_have_text("0:02.00")

    page.goto(f"{server.url}#/sql")
    page.get_by_label("SQL").fill("""
        SELECT episode_id, ingest.start_ns + s * 1_000_000_000 AS start_ns,
            ingest.start_ns + s * 1_000_000_000 + 500_000_000 AS end_ns, name
        FROM episodes JOIN stored.last_ingests ingest USING (episode_id),
            (VALUES (1::BIGINT, 'a'), (2, 'b'), (2, 'c'), (3, 'd')) t(s, name)
        WHERE task = 'fold' ORDER BY name""")
    press(page, "Run")
    n_goes_through_them()
    page.get_by_role("link", name="SQL").click()
    press(page, "Save as manifest")
    page.get_by_label("Pin only the spans").check()
    save_as(page, "spans")
    assert workspace.manifest("spans").clips == 4
    n_goes_through_them()


def test_the_sql_page_pivots_and_tells_nan_from_null(page, server):
    page.goto(f"{server.url}#/sql")
    page.get_by_label("SQL").fill("""
        SELECT ok, 'nan'::DOUBLE AS a, '-inf'::DOUBLE AS b, ['inf'::DOUBLE] AS c, NULL AS d
        FROM (PIVOT (SELECT status FROM episodes) ON status USING count(*))""")
    press(page, "Run")
    expect(page.locator("td")).to_have_text(["2", "NaN", "-Infinity", "[Infinity]", "—"])
    assert downloaded(page) == [{"ok": "2", "a": "nan", "b": "-inf", "c": "[Infinity]", "d": ""}]


def test_what_is_cut_short_says_so(page, server, visitor, monkeypatch):
    monkeypatch.setattr("hflow.ui.routes.episodes.MOST_CHOICES", 2)
    page.goto(f"{server.url}#/episodes")
    expect(page.get_by_label("task", exact=True)).to_contain_text("Only the 2 commonest")
    row = [visitor.story("two")["episode_id"]]
    first = {"columns": ["episode_id"], "rows": [row], "more": True, "warnings": []}
    page.route("**/api/sql", lambda route: route.fulfill(json=first))
    page.goto(f"{server.url}#/sql?query=FROM episodes")
    page.locator("tbody a").click()
    expect(page.locator(".toast")).to_contain_text("The query goes on")


def test_the_sql_page_keeps_a_query_that_was_not_run(page, server):
    run = []
    page.route("**/api/sql", lambda route: (run.append(route.request.post_data_json), fail(route)))
    page.goto(f"{server.url}#/sql?query=SELECT 1")
    box = page.get_by_label("SQL")
    box.fill("SELECT 2")
    expect(page.get_by_text("as it was before your edits")).to_be_visible()
    for come_back in page.go_back, page.get_by_role("link", name="SQL").click:
        page.get_by_role("link", name="Manifests").click()
        expect(page.locator("h1")).to_have_text("Manifests")
        come_back()
        expect(box).to_have_value("SELECT 2")
    page.goto(f"{server.url}#/sql?query=SELECT 3")
    expect(box).to_have_value("SELECT 3")
    assert {"sql": "SELECT 2"} not in run
