"""Spans, regions, depth, logs and curves on an episode's page."""

import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from quality import takes
from recordings.builder import RAW, START, Channel, Message, Recording
from recordings.encoders import still
from support import rows
from ui.episode_page import answer, fail, held, open_episode, press, saved
from ui.visiting import SCRIPT, Visitor

import hflow

SECOND, TENTH = 10**9, 10**8
WIDTH, HEIGHT, FRAMES = 96, 64, 41
FACE = 60.5, 11, 81, 30.2
PROPOSED = [(0, 1, "reach"), (1, 3, "grasp"), (3, 4, "lift")]


def pipeline(shift_ns=0):
    made = hflow.Pipeline("desk")
    made.gate("rough", "roll < 1 AND pitch < 1")

    @made.check(version=1)
    def tilt(episode):
        return hflow.Evidence().measure("/cam", roll=0.5, pitch=2.5)

    @made.label(version=1 + shift_ns, on_quarantined=True)
    def proposer(episode):
        evidence = hflow.Evidence()
        for start_s, end_s, text in PROPOSED:
            span_ns = (START + s * SECOND + shift_ns * (0 < s < 4) for s in (start_s, end_s))
            evidence.add_interval("subtask", *span_ns, detail=text)
        evidence.add_boxes("face", "/cam", [(START + 15 * TENTH + 5, START + 2 * SECOND, *FACE)])
        return evidence.add_series("progress", [START, START + 2 * SECOND], [0.25, 0.75])

    return made


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """Four seconds of a white picture, of depth that recedes to the right, and of a log."""
    folder, recording = tmp_path_factory.mktemp("desk"), Recording()
    white = still(np.full((HEIGHT, WIDTH, 3), (255, 255, 255), np.uint8), "JPEG")
    layout = {"width": WIDTH, "height": HEIGHT, "step": 2 * WIDTH, "is_bigendian": 0}
    for number in range(FRAMES):
        depth = np.tile(np.linspace(500, 2000, WIDTH).astype("<u2"), (HEIGHT, 1))
        depth[: 16 * (number >= 10)] = 0
        at_ns = START + number * TENTH
        recording.publish(
            "/cam", "sensor_msgs/msg/CompressedImage", at_ns, format="jpeg", data=white
        )
        recording.publish("/depth", RAW, at_ns, encoding="16UC1", data=depth.tobytes(), **layout)
    log = Channel("/log", "json", ("foxglove.Log", "jsonschema", b"{}"))
    for seconds, level, text in (1, 2, "homed"), (2, 4, SCRIPT), (3, 2, "done"):
        line = json.dumps({"level": level, "name": "arm", "message": text})
        recording.messages.append(Message(log, START + seconds * SECOND, line.encode()))
    (folder / "desk.mcap").write_bytes(recording.to_bytes())
    hflow.Workspace(folder / "workspace").run(folder / "desk.mcap", pipeline(), workers=0)
    return folder


@pytest.fixture
def workspace(desk, tmp_path):
    return hflow.Workspace(shutil.copytree(desk / "workspace", tmp_path / "workspace"))


def spans_in(workspace, name="subtask"):
    query = f"""
        SELECT round((start_ns - {START}) / 1e9, 1), round((end_ns - {START}) / 1e9, 1),
            text, origin
        FROM annotations WHERE name = '{name}' ORDER BY ALL"""
    return workspace.sql(query).fetchall()


def commits_in(workspace):
    return len(rows(workspace, 'SELECT DISTINCT "commit" FROM marks'))


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=2)
    page.mouse.up()


def on_lane(page, seconds):
    """In one step, since a save that returns draws the lanes anew."""
    box = page.evaluate("document.querySelector('.lane.editable').getBoundingClientRect().toJSON()")
    return box["x"] + box["width"] * seconds / 4, box["y"] + box["height"] / 2


def change(visitor, removed, added, expect=200):
    story = visitor.story("desk")
    body = {"sha256": story["sha256"], "removed": removed, "added": added}
    return visitor.tell(f"episodes/{story['episode_id']}/spans", expect, **body)


@pytest.mark.ui
def test_proposals_are_corrected_by_keyboard_ahead_of_a_slow_server(page, server, workspace):
    open_episode(page, server, "desk")
    with held(page, "**/spans"):
        press(page, "k", "a", "ArrowRight", "d")
        answer(page, "e", SCRIPT)
        press(page, ".", ".", "[")
        expect(page.locator(".editable .span")).to_have_text(["reach", "grasp", SCRIPT, "lift"])
    saved(page)
    assert spans_in(workspace) == [
        (0, 1, "reach", "person"),
        (1, 2.2, "grasp", "person"),
        (2.2, 3, SCRIPT, "person"),
        (3, 4, "lift", "step"),
    ]
    assert commits_in(workspace) == 4
    answer(page, "m", "slip")
    press(page, "j", "k", "k", "k", "k", "Delete")  # by way of the other lane, to the last proposal
    saved(page)
    assert spans_in(workspace, "slip") == [(2.2, 3, SCRIPT, "person")]
    assert [text for _, _, text, _ in spans_in(workspace)] == ["reach", "grasp"]
    press(page, "z", "z")
    saved(page)
    assert [text for _, _, text, _ in spans_in(workspace)] == ["reach", "grasp", SCRIPT, "lift"]
    assert spans_in(workspace, "slip") == []


@pytest.mark.ui
def test_spans_are_dragged_and_added(page, server, workspace):
    page.set_viewport_size({"width": 1280, "height": 1200})
    open_episode(page, server, "desk")
    drag(page, on_lane(page, 1.02), on_lane(page, 1.52))
    page.keyboard.down("Shift")
    drag(page, on_lane(page, 2.98), on_lane(page, 1.98))
    page.keyboard.up("Shift")
    drag(page, on_lane(page, 2.2), on_lane(page, 2.6))
    page.keyboard.type("turn\n")
    press(page, ".", ".")
    answer(page, "w", "hold")
    press(page, "y")
    saved(page)
    assert spans_in(workspace) == [
        (0, 1.5, "reach", "person"),
        (1.5, 2, "grasp", "person"),
        (2.2, 2.6, "turn", "person"),
        (2.6, 2.8, "hold", "person"),
        (3, 4, "lift", "person"),
    ]


@pytest.mark.ui
def test_a_change_that_fails_leaves_the_span_and_keeps_the_words(page, server, workspace):
    open_episode(page, server, "desk")
    with held(page, "**/spans", fail):
        press(page, "k")
        answer(page, "e", "reach for the cup")
    expect(page.locator(".unsaved")).to_contain_text("reach for the cup")
    expect(page.locator(".editable .proposed")).to_have_text(["reach", "grasp", "lift"])
    page.get_by_role("button", name="Try again").click()
    saved(page)
    assert spans_in(workspace)[:2] == [
        (0, 1, "reach for the cup", "person"),
        (1, 3, "grasp", "step"),
    ]


@pytest.mark.slow
def test_a_change_is_refused_whole_if_it_rests_on_what_has_changed(visitor, workspace):
    reach, grasp, _ = visitor.story("desk")["spans"]
    change(visitor, [grasp], [grasp | {"text": "pinch"}])
    before = spans_in(workspace)
    assert "changed or withdrawn" in change(visitor, [reach, grasp], [], 400)["error"]
    assert "already" in change(visitor, [reach], [grasp], 400)["error"]
    assert "end after" in change(visitor, [reach], [reach | {"end": 0.0}], 400)["error"]
    path = f"{visitor.path_of('desk')}/spans"
    assert "again" in visitor.tell(path, 400, sha256="0", removed=[reach], added=[])["error"]
    assert spans_in(workspace) == before


@pytest.mark.slow
def test_a_corrected_span_is_delivered_once(visitor, workspace, tmp_path):
    reach, grasp, lift = visitor.story("desk")["spans"]
    change(visitor, [reach, grasp, lift], [reach, grasp | {"end": 2.5, "text": "pinch"}])
    query = "SELECT episode_id FROM episodes"
    manifest = workspace.curate("words", query, subtasks="subtask", include=["quarantined"])
    (row,) = manifest.rows()
    assert [each.text for each in row.subtasks] == ["reach", "pinch"]
    workspace.export("words", tmp_path / "out", to="mp4")
    files = (json.loads(file.read_text()) for file in (tmp_path / "out").rglob("*.json"))
    (told,) = (each for each in files if "annotations" in each)
    annotations = [each for each in told["annotations"] if each["name"] == "subtask"]
    for spans in told["subtasks"], annotations:
        assert [(s["end_s"], s["text"]) for s in spans] == [(1, "reach"), (2.5, "pinch")]


@pytest.mark.slow
def test_a_correction_outlives_a_step_that_moves_its_boundaries(visitor, workspace, desk):
    _, grasp, lift = visitor.story("desk")["spans"]
    change(visitor, [grasp], [grasp | {"text": "pinch"}])
    workspace.mark("desk", "subtask", START + 3 * SECOND + TENTH, START + 4 * SECOND)
    workspace.mark("desk", "subtask", START + 3 * SECOND + TENTH, START + 4 * SECOND, withdraw=True)
    workspace.run(desk / "desk.mcap", pipeline(shift_ns=TENTH), workers=0)
    assert spans_in(workspace) == [
        (0, 1.1, "reach", "step"),
        (1, 3, "pinch", "person"),
        (3.1, 4, lift["text"], "step"),
    ]


@pytest.mark.slow
def test_importing_a_file_again_leaves_a_correction_alone(visitor, workspace, tmp_path):
    file = tmp_path / "spans.csv"
    file.write_text("episode,start_s,end_s,text\ndesk,0,1,open\ndesk,2,3,shut\n")
    workspace.annotate(file, name="door")
    opens, shuts = (span for span in visitor.story("desk")["spans"] if span["name"] == "door")
    change(visitor, [opens, shuts], [opens | {"end": 1.5}, shuts | {"text": "slam"}])
    workspace.annotate(file, name="door")
    assert spans_in(workspace, "door") == [(0, 1.5, "open", "person"), (2, 3, "slam", "person")]
    file.write_text(file.read_text().replace("shut", "lock"))
    workspace.annotate(file, name="door")
    assert spans_in(workspace, "door") == [(0, 1.5, "open", "person"), (2, 3, "lock", "import")]


@pytest.mark.ui
def test_the_preview_hides_what_an_export_hides(page, server, workspace, tmp_path):
    def kinds(rgb):
        """0 for the white picture, 1 for grey and 2 for black."""
        colours = np.array([(255, 255, 255), (128, 128, 128), (0, 0, 0)])
        return np.abs(rgb[..., None, :].astype(int) - colours).sum(-1).argmin(-1)

    workspace.mark("desk", "private", START + 25 * TENTH, START + 26 * TENTH)
    page.set_viewport_size({"width": 1280, "height": 900})
    open_episode(page, server, "desk")
    press(page, "ArrowRight", "i", "ArrowRight", "b")
    box = page.locator("video").bounding_box()
    scale = box["width"] / WIDTH
    corners = [(box["x"] + x * scale, box["y"] + y * scale) for x, y in ((11.5, 21.5), (40.5, 99))]
    drag(page, *corners)
    page.keyboard.type("a badge\n")
    saved(page)
    edges = "SELECT left_px, top_px, right_px, bottom_px, note FROM regions"
    assert workspace.sql(edges).fetchall() == [(11, 21, 41, HEIGHT, "a badge")]

    workspace.curate("all", "SELECT episode_id FROM episodes", include=["quarantined"])
    redaction = hflow.Redaction(cover="face", blank="private")
    workspace.export("all", tmp_path / "out", to="mcap", redaction=redaction)
    (file,) = (tmp_path / "out").rglob("*.mcap")
    with hflow.Episode.open(file) as episode:
        exported = [kinds(frame.array) for frame in episode.frames("/cam")]
    assert [n for n, each in enumerate(exported) if each.any()] == [*range(10, 21), 25]

    press(page, "v")
    page.get_by_label("blank").select_option("private")
    expect(page.locator(".redaction")).to_contain_text("--cover face --blank private")
    expect(page.locator(".redaction")).not_to_contain_text("Loading")
    patches = """() => [...document.querySelectorAll("video + .overlay rect")].map((rect) => [
        getComputedStyle(rect).fill,
        ...["x", "y", "width", "height"].map((n) => rect[n].baseVal.value)
    ])"""
    page.locator("video").evaluate(
        "(video) => video.addEventListener('seeked', () => (window.sought = video.currentTime))"
    )
    press(page, "ArrowLeft", ",")
    for number in range(9, 27):
        page.wait_for_function(f"() => Math.abs(window.sought - {number / 10}) < 0.01")
        shown = np.full((HEIGHT, WIDTH, 3), (255, 255, 255))
        for colour, x, y, width, height in page.evaluate(patches):
            shown[y : y + height, x : x + width] = list(map(int, re.findall(r"\d+", colour)))
        assert (kinds(shown) == exported[number]).all(), number
        press(page, ".")

    page.get_by_role("button", name="Withdraw the region a badge").click()
    saved(page)
    assert rows(workspace, "FROM regions WHERE current") == []


@pytest.mark.ui
def test_a_region_or_a_preview_that_fails_says_so(page, server, workspace):
    open_episode(page, server, "desk")
    page.route("**/cover?*", fail)
    press(page, "v")
    expect(page.locator(".redaction")).to_contain_text("lacks --cover face: the disk is full")
    with held(page, "**/regions", fail):
        press(page, "b")
        box = page.locator("video").bounding_box()
        drag(page, (box["x"] + 60, box["y"] + 60), (box["x"] + 160, box["y"] + 160))
        press(page, "Enter")
        expect(page.locator(".overlay rect")).to_have_count(1)
    expect(page.locator(".unsaved")).to_contain_text("a region of /cam for the whole episode")
    expect(page.locator(".overlay rect")).to_have_count(0)


@pytest.mark.ui
def test_only_the_value_that_fails_a_gate_is_red(page, server):
    open_episode(page, server, "desk")
    gate = page.locator(".gate[open]", has_text="rough")
    expect(gate.locator(".reading")).to_have_count(2)
    expect(gate.locator(".reading.problem")).to_have_text(["pitch /cam2.5"])


@pytest.mark.ui
def test_depth_the_log_and_a_derived_series_follow_the_cursor(page, server):
    open_episode(page, server, "desk")
    expect(page.locator(".scale")).to_have_text(re.compile(r"5\d\d19\d\d"))
    page.get_by_label("topic", exact=True).select_option("/derived/progress")
    expect(page.locator(".readings output")).to_have_text("0.250")
    expect(page.locator(".log-ticks .span")).to_have_count(3)
    with page.expect_response(re.compile(r"mcap/depth\?.*at_s=2")) as later:
        page.locator(".log-ticks .bad").click()
    expect(page.locator(".log-lines [aria-current]")).to_have_text(f"0:02.00ERRORarm {SCRIPT}")
    expect(page.locator(".readings output")).to_have_text("0.750")
    picture = np.asarray(Image.open(io.BytesIO(later.value.body())))
    near, far, unread = picture[40, 0], picture[40, -1], picture[4, 40]
    assert (
        np.abs(np.array([near, far, unread]) - [(253, 231, 37), (68, 1, 84), (0, 0, 0)]).max() < 16
    )


@pytest.mark.slow
def test_a_long_log_keeps_its_most_severe_lines(visitor, monkeypatch):
    monkeypatch.setattr("hflow.ui.log_lines.MOST_LINES", 2)
    log = visitor.ask(f"{visitor.path_of('desk')}/logs")
    assert [(line["at_s"], line["level"]) for line in log["lines"]] == [(1, "INFO"), (2, "ERROR")]
    assert log["total"] == 3


@pytest.mark.ui
def test_an_episode_is_ranked_and_drawn_over_its_tasks_range(page, tmp_path, monkeypatch):
    workspace = hflow.Workspace(tmp_path / "workspace")
    for seed, flaw in enumerate(["detour", *[None] * 11]):
        path = takes.path_of(seed, flaw)
        takes.write(tmp_path / f"in/{flaw or seed}.mcap", {"/state": path, "/command": path + 5})
    workspace.run(tmp_path / "in", workers=0)
    with hflow.ui.serve(workspace.uri, port=0) as server, Visitor(server.url) as visitor:
        open_episode(page, server, "detour")
        expect(page.locator(".quality")).to_contain_text("It ranks 12 of 12, where 1 is the best")
        expect(page.locator(".typical")).to_contain_text("11 other episodes")
        expect(page.locator(".curves .scatterlayer .trace")).to_have_count(4 + 3)

        path = visitor.path_of("detour")
        _, y, _ = visitor.ask(f"{path}/typical", topic="/state")["bands"]
        assert (y["low"][-1], y["high"][-1]) == pytest.approx((0.5, 0.5), abs=0.03)
        assert min(y["low"]) > -0.05  # its own detour goes to -0.3
        assert visitor.ask(f"{path}/typical", topic="/command") is None
        monkeypatch.setattr("hflow.ui.peers.MOST_RANKED", 10)
        ranked = visitor.ask(f"{path}/quality")
        assert [ranked[n] for n in ("task_rank", "ranked_episodes", "task_episodes")] == [
            10,
            10,
            12,
        ]
