"""The report agrees with the catalog, stands alone, and says what it leaves out."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from report.reading import matrix, read, sheets
from support import CAMERA, cli, record

import hflow
from hflow import checks, testing

pytestmark = pytest.mark.slow

HOSTILE = """<script>alert("x")</script><img src='http://example.invalid/'>{{ 7 * 7 }}"""
EVERYTHING = "SELECT episode_id FROM episodes"

pipeline = hflow.Pipeline("kitchen", defaults=False)
pipeline.add(checks.camera_exposure)


@pipeline.check(version=4)
def reach(episode):
    if episode.metadata["task"] == "crash":
        raise RuntimeError(f"cannot read {HOSTILE}")
    if episode.metadata["task"] == "wipe":
        return hflow.Evidence.not_measurable(f"no arm in {episode.uri}")
    return {"reach_rad": episode.duration_s, "is_long": episode.duration_s > 5, "arms": 2}


@pipeline.check(version=1)
def stutter(episode):
    evidence = hflow.Evidence(extreme=1e308 if episode.duration_s > 5 else -1e308)
    if episode.metadata["task"] == "wipe":
        evidence.add_interval("gap", episode.start_ns, episode.start_ns + 1)
    return evidence


pipeline.gate("black_video", "black_span_s < 0.9", if_unmeasurable="pass")
pipeline.gate("reached", "reach_rad > 1", if_unmeasurable="pass")


@pytest.fixture(scope="module")
def kitchen(tmp_path_factory):
    """Not to be changed."""
    root = tmp_path_factory.mktemp("kitchen")
    recordings = {
        "long": {"duration_s": 12, "metadata": {"task": HOSTILE}},
        "dark": {"duration_s": 4, "faults": [testing.Black(start_s=0, duration_s=2)]},
        "wipe": {"metadata": {"task": "wipe"}, "cameras": ()},
        "crash": {"metadata": {"task": "crash"}},
    }
    for seed, (name, options) in enumerate(recordings.items()):
        options = {"duration_s": 2, "metadata": {"task": "fold"}, **options}
        record(root / "in" / f"{name}.mcap", seed=seed, **options)
    (root / "in" / "empty.mcap").touch()
    workspace = hflow.Workspace(root / "workspace")
    workspace.run(root / "in", pipeline, workers=0)
    workspace.curate("sound", EVERYTHING)
    return workspace


@pytest.fixture
def private(kitchen, tmp_path):
    return hflow.Workspace(shutil.copytree(kitchen.uri, tmp_path / "private"))


@pytest.fixture(scope="module")
def page(kitchen, tmp_path_factory):
    return read(kitchen.report(out=tmp_path_factory.mktemp("report") / "new" / "report.html"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


def figures(page):
    return [card.text for card in page.all("div", "figures")[0].all("div")]


def test_the_summary_and_the_gates_count_every_episode(page):
    assert figures(page) == [
        "5 episodes",
        "19.9 s in all",
        "40% 2 ok",
        "2 quarantined",
        "1 pending",
    ]
    assert "(UTC), with 1 episode undated." in page.text
    assert page.section("summary").rows()["wipe"] == ["1", "2.0 s", "", "100%"]
    gates = page.section("gates").rows()
    rule = "No camera's picture is black for 0.9 seconds or more at a stretch. black_span_s < 0.9"
    assert gates["black_video"][:2] == [rule, "1"]
    assert gates["reached"][1:5] == ["0", "0", "2", "3"]  # failed, released, pending, passed
    assert page.section("checks").rows()["reach"][0] == "4"


def test_the_matrix_tells_what_each_check_made_of_each_episode(page):
    cells = matrix(page)
    assert list(cells) == ["dark.mcap", "empty.mcap", "crash.mcap", "long.mcap", "wipe.mcap"]
    assert cells["dark.mcap"]["camera_exposure"] == "failed a gate (black_video)"
    assert cells["dark.mcap"]["reach"] == "passed its gates"
    assert cells["dark.mcap"]["stutter"] == "measured, with no gate"
    assert cells["empty.mcap"]["ingest"] == "failed a gate (empty_file)"
    assert cells["empty.mcap"]["reach"] == "not run"
    assert cells["crash.mcap"]["reach"].startswith("crashed (RuntimeError: cannot read")
    assert cells["wipe.mcap"]["reach"].startswith("not measurable (no arm in")
    assert cells["wipe.mcap"]["stutter"] == "marked a fault (gap)"
    assert f"black_video black_span_s = 2 on {CAMERA}" in page.section("matrix").text


def test_a_histogram_has_every_value_by_status_and_its_gates_limit(page):
    section = page.section("distributions")
    charts = {figure.all("b")[0].text: figure for figure in section.all("figure")}
    bins = charts["black_span_s"].all("div", "histogram")[0].all("span")
    kinds = [[bar.attributes["class"] for bar in each.all("i")] for each in bins]
    assert (kinds[0], kinds[-1]) == (["ok", "pending"], ["quarantined"]) and not any(kinds[1:-1])
    (limit,) = charts["black_span_s"].all("hr")
    assert float(limit.attributes["style"][len("left:") : -1]) == pytest.approx(45, abs=1)
    assert "false true" in charts["is_long"].text and "-1e+308 1e+308" in charts["extreme"].text
    assert "arms 2" in section.all("div", "constants")[0].text


def test_a_far_outlier_does_not_flatten_a_histogram(workspace, tmp_path, out):
    gaps = hflow.Pipeline("gaps", defaults=False)

    @gaps.check(version=1)
    def gap(episode):
        return {"gap_ms": float(episode.metadata["gap"])}

    for number, gap_ms in enumerate([*range(30, 42), 1.75e12]):
        options = {"cameras": (), "duration_s": 0.1, "metadata": {"gap": gap_ms}}
        record(tmp_path / "in" / f"{number}.mcap", **options)
    workspace.run(tmp_path / "in", gaps, workers=0)
    (chart,) = read(workspace.report(out=out)).section("distributions").all("figure")
    counts = [int(bin_.attributes["title"].split()[0]) for bin_ in chart.all("span")[1:-2]]
    assert (sum(counts), max(counts), counts[-1]) == (13, 2, 1) and "up to 1.75e+12" in chart.text


def test_a_step_of_the_clock_leaves_pictures_on_both_sides(workspace, tmp_path, out):
    path = record(tmp_path / "step.mcap", faults=[testing.ClockStep(step_s=1e6)])
    workspace.run(path, hflow.Pipeline("bare", defaults=False), workers=0)
    captions = [each.text for each in read(workspace.report(out=out)).all("figcaption")]
    times_s = [float(caption.removesuffix(" s")) for caption in captions]
    assert times_s == sorted(set(times_s)) and times_s[2] < 1.5 < times_s[3] < times_s[5] < 3


def test_a_contact_sheet_shows_the_episodes_own_keyframes_and_outlines_faults(kitchen, page):
    found = sheets(page)
    assert set(found) == {"dark.mcap", "crash.mcap", "long.mcap"}
    times_s = [float(each.text.split()[0]) for each in found["long.mcap"].all("figcaption")]
    assert len(set(times_s)) == 6 and times_s == pytest.approx(np.round(times_s), abs=0.11)
    with kitchen.episode("long") as episode:
        frames = list(episode.frames_at(CAMERA, episode.start_ns + np.int64(times_s) * 10**9))
    for place, picture in enumerate(found["long.mcap"].pictures()):
        assert np.argmin([np.abs(picture - f.array.astype(int)).mean() for f in frames]) == place
    tiles = found["dark.mcap"].all("figure")
    is_black = [tile.pictures()[0].mean() < 20 for tile in tiles]
    assert [tile.attributes.get("class") == "faulty" for tile in tiles] == is_black
    assert 0 < sum(is_black) < 6


def test_peoples_marks_are_counted_listed_and_outlined(private, page, out):
    assert "#marks" not in [link.attributes["href"] for link in page.all("a")]
    with private.episode("long") as episode:
        at = [episode.start_ns + second * 10**9 for second in range(12)]
    private.mark("long", "slip", at[0], at[4], note=HOSTILE)
    private.mark("long", "mistaken", at[6], at[9])
    private.mark("long", "mistaken", at[6], at[9], withdraw=True)
    marked = read(private.report(out=out))
    assert marked.section("marks").rows() == {"slip": ["1", "1", "4.0 s"]}
    line = f"slip marked by a person, 0.0 s to 4.0 s: {HOSTILE}"
    assert line in marked.section("matrix").text and line in sheets(marked)["long.mcap"].text
    tiles = sheets(marked)["long.mcap"].all("figure")
    assert [tile.attributes.get("class") for tile in tiles] == ["faulty"] * 2 + [None] * 4


def test_it_needs_nothing_else_and_text_stays_text(page):
    assert HOSTILE in page.section("summary").rows()
    assert HOSTILE in matrix(page)["crash.mcap"]["reach"]
    assert not page.all("script") and not page.all("link")
    addresses = [each.attributes.get("src") or each.attributes.get("href") for each in page.all()]
    assert all(each.startswith(("data:image/jpeg", "#")) for each in filter(None, addresses))


def test_a_sample_keeps_each_kind_of_trouble_and_says_what_it_left_out(kitchen, page, out):
    bounded = read(kitchen.report(out=out, rows=4, sheets=1))
    assert set(matrix(bounded)) > {"dark.mcap", "empty.mcap", "crash.mcap"}
    assert "4 of 5 episodes; 1 left out" in bounded.text and len(sheets(bounded)) == 1
    assert "1 of 3 episodes with a camera; 2 left out" in bounded.text
    for name in ("summary", "gates", "checks", "distributions"):
        assert bounded.section(name) == page.section(name)


def test_a_manifest_stays_as_of_its_commit_while_the_workspace_moves_on(private, out):
    before = private.report("sound", out=out).read_bytes()
    assert set(matrix(read(out))) == {"long.mcap", "wipe.mcap"} and EVERYTHING in read(out).text
    private.reject("long", "wrong object")
    private.release("dark", "only the start is dark")
    assert private.report("sound", out=out).read_bytes() == before

    now = read(private.report(out=out, sheets=0))
    assert matrix(now)["dark.mcap"]["camera_exposure"] == "failed and released (black_video)"
    assert now.section("gates").rows()["rejected"][1] == "1"
    then = read(private.report(out=out, as_of=private.manifest("sound").commit, sheets=0))
    assert "rejected" not in then.text


def test_a_merge_shows_each_episode_under_its_own_pipeline_and_clips_without_faults(private, out):
    other = hflow.Pipeline("other", defaults=False)
    other.add(checks.camera_exposure)
    private.run([], other, workers=0, activate=True)
    private.curate("cut", f"{EVERYTHING} WHERE task = 'fold'", clips_s=1)
    private.merge("both", ["sound", "cut"])
    page = read(private.report("both", out=out))
    assert "kitchen and other" in page.text and figures(page)[1].startswith("15.9 s")
    assert matrix(page)["dark.mcap"]["reach"] == "not in its pipeline"
    assert matrix(page)["long.mcap"]["reach"] == "passed its gates"
    pictures = sheets(page)["dark.mcap"].pictures()
    assert len(pictures) == 6 and all(picture.mean() > 20 for picture in pictures)


def test_a_lost_or_damaged_file_costs_only_its_pictures(private, out):
    uris = dict(private.sql("SELECT task, uri FROM episodes").fetchall())
    Path(uris["fold"]).unlink()
    damaged = Path(uris[HOSTILE])
    data = damaged.read_bytes()
    damaged.unlink()
    damaged.write_bytes(data[:1000] + bytes(len(data) - 6000) + data[-5000:])
    found = sheets(read(private.report(out=out)))
    assert "cannot be read" in found["dark.mcap"].text
    assert "cannot be read" in found["long.mcap"].text
    assert len(found["crash.mcap"].pictures()) == 6


def test_nothing_to_report_is_said(private, tmp_path, out):
    private.curate("none", f"{EVERYTHING} WHERE false")
    assert "This manifest has none" in read(private.report("none", out=out)).text
    assert "No episodes" in read(private.report(out=out, as_of=0)).text


def test_a_delivered_report_has_no_path_and_no_other_episode(private, tmp_path):
    private.curate("set", f"{EVERYTHING} WHERE source_uri <> '{tmp_path}/crash.mcap'")
    private.export("set", tmp_path / "delivery", to="mcap")
    path = tmp_path / "delivery" / "report.html"
    delivered = {row.episode_id[:8] for row in private.manifest("set").rows()}
    assert set(matrix(read(path))) == delivered and read(path).pictures()
    others = {id_[:8] for (id_,) in private.sql(EVERYTHING).fetchall()} - delivered
    for private_text in (str(tmp_path.parent), ".mcap", "Left out", ">fold<", *others):
        assert private_text not in path.read_text()
    path.write_text(path.read_text().replace("100%", "99%"))
    (problem,) = hflow.verify(path.parent).problems
    assert (problem.uri, problem.cause) == (str(path), "changed")


def test_wrong_calls_are_explained_and_overwrite_nothing(kitchen, tmp_path, out):
    out.write_text("<p>notes</p>")
    for options, message in [
        ({"out": out}, "is not a report"),
        ({"out": tmp_path}, "is not a report"),
        ({"name": "sounds"}, "Did you mean 'sound'"),
        ({"name": "sound", "as_of": 1}, "has its own commit"),
        ({"rows": -1}, "zero or more"),
    ]:
        with pytest.raises(hflow.HflowError, match=message):
            kitchen.report(**{"out": tmp_path / "new.html", **options})
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "<p>notes</p>"


def test_the_command_prints_where_it_wrote(kitchen, tmp_path, out):
    done = cli("report", "sound", "--rows", 1, "--sheets", 0, "-w", kitchen.uri, cwd=tmp_path)
    assert done.stdout == f"{out}\n"
    assert len(matrix(read(out))) == 1 and not read(out).pictures()


def test_a_workspace_in_a_bucket_has_the_same_pictures(kitchen, page, bucket, out):
    remote = hflow.Workspace(bucket)
    remote.run(Path(kitchen.uri).parent / "in" / "long.mcap", pipeline, workers=0)
    assert sheets(read(remote.report(out=out)))["long.mcap"] == sheets(page)["long.mcap"]
