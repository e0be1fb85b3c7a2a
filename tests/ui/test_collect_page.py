"""The Collect page used briskly, and beside others who change the same takes.

The tests share one rig, and each records a dataset of its own.
"""

import json
import re
import shutil
import time
import uuid

import pytest
from playwright.sync_api import expect
from support import rows, write_pipeline
from ui.visiting import Visitor

import hflow
from hflow.errors import StoreError
from hflow.record.take import Take
from hflow.ui.collect import session
from hflow.ui.collect.catalog_entries import CatalogEntries

pytestmark = pytest.mark.ui

RIG = """
import time
from pathlib import Path
import hflow

with hflow.Recorder(Path(__file__).parent / "takes") as recorder, hflow.ui.attach(recorder) as page:
    arm = recorder.joints("/joint_states", ["elbow"], rate_hz=None)
    while page.wait(0.02):
        take = recorder.take
        arm.log([time.monotonic() % 1])
        if take and take.metadata["task"] != "by_hand":
            page.end_take(**{"success": True} if take.metadata["task"] == "rollout" else {})
"""
PIPELINE = """
    @pipeline.check(version=1)
    def tidiness(episode):
        while os.path.exists(__file__ + ".hold"):
            time.sleep(0.02)
        return {"spills": int(episode.metadata["task"] == "spill")}
    pipeline.gate("spilt", "spills = 0")
"""
AUDIO_THAT_NEEDS_A_GESTURE = """
    window.beeps = 0;
    let state = "suspended";
    Object.defineProperty(AudioContext.prototype, "state", { get: () => state });
    AudioContext.prototype.resume = async () => void (state = "running");
    OscillatorNode.prototype.start = () => (window.beeps += state === "running");
    OscillatorNode.prototype.stop = () => {};
"""
"""As a browser's is after a reload. To Chromium, whatever Playwright does is a gesture."""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rig")
    (folder / "rig.py").write_text(RIG)
    pipeline = write_pipeline(folder / "pipeline.py", PIPELINE)
    options = {"port": 0, "collect": folder / "rig.py", "pipeline": pipeline}
    with hflow.ui.serve(folder / "workspace", **options) as server:
        yield folder, server.url


class Operator(Visitor):
    def __init__(self, page, folder, url):
        super().__init__(url)
        self.page, self.folder, self.url, self.dataset = page, folder, url, uuid.uuid4().hex + "x"
        self.workspace = hflow.Workspace(folder / "workspace")
        self.title, self.tally = page.locator("h1"), page.locator(".podium .middle")
        self.verdict, self.press = page.locator(".verdict").first, page.keyboard.press

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline, self.ask("collect")
            self.page.wait_for_timeout(30)

    def session(self):
        return self.ask("collect")["session"]

    def begin(self, task, episodes=1, rest_s=0):
        self.until(lambda: self.ask("collect")["script"]["is_ready"])
        settings = {"task": task, "episodes": episodes, "length_s": 600, "rest_s": rest_s}
        self.tell("collect/begin", dataset=self.dataset, **settings)
        if self.page.url == "about:blank":
            self.page.goto(f"{self.url}#/collect")

    def record(self, task, episodes=1):
        self.begin(task, episodes)
        self.until_catalogued(episodes)
        expect(self.title).to_have_text("Done")

    def until_catalogued(self, takes):
        self.until(lambda: sum(bool(t["episode_id"]) for t in self.session()["takes"]) == takes)

    def in_phase(self, title):
        """For long enough that an arrow is taken as meant."""
        expect(self.title).to_have_text(title)
        self.until(lambda: self.session()["elapsed_s"] > session.TOO_SOON_S)

    def row(self, take):
        return self.page.locator("tr", has_text=re.compile(f"^Take {take}"))

    def click(self, take, name):
        self.row(take).get_by_role("button", name=name).click()

    def shows_outcome(self, take, *words):
        expect(self.row(take).locator("[aria-pressed=true]")).to_have_text(list(words))

    def episode(self, take):
        return self.session()["takes"][-take]["episode_id"]

    def catalog_has(self, column, *values):
        query = f"SELECT {column} FROM episodes WHERE dataset = '{self.dataset}'"
        found = lambda: rows(self.workspace, f"{query} ORDER BY recorded_at")  # noqa: E731
        self.until(lambda: [row[column] for row in found()] == list(values))

    def recordings(self):
        paths = (self.folder / "takes" / self.dataset).rglob("*.mcap")
        return sorted(paths, key=lambda path: path.parent.name)

    def on_disk(self, name):
        sidecars = (path.with_name("episode_meta.json") for path in self.recordings())
        return [json.loads(path.read_text()).get(name) for path in sidecars]

    def hold(self, pattern):
        """Keeps such requests from the server until what this returns is called."""
        held, is_holding = [], [True]
        self.page.route(pattern, lambda r: held.append(r) if is_holding else r.continue_())

        def release():
            self.until(lambda: held)
            is_holding.clear()
            for route in held:
                route.continue_()

        return release

    def until_its_keys_are_answered(self):
        self.page.evaluate("import('/static/api.js').then((api) => api.get('workspace'))")


@pytest.fixture
def operator(rig, page, monkeypatch):
    monkeypatch.setattr(session, "COUNTDOWN_S", 0.05)
    with Operator(page, *rig) as operator:
        yield operator
        if operator.session():
            operator.tell("collect/session/stop")
            operator.until(lambda: operator.session()["phase"] in ("stopped", "done"))
            operator.tell("collect/leave")


def test_keeping_a_redone_take_discards_its_redo(operator):
    operator.record("fold")
    operator.row(1).get_by_role("button", name="Redo").dblclick()
    operator.until_catalogued(2)
    operator.click(1, "Keep")
    operator.catalog_has("status", "ok", "quarantined")
    expect(operator.row(2).get_by_role("button", name="Keep instead of take 1")).to_be_visible()
    expect(operator.tally).to_contain_text("1 of 1 episode")

    operator.workspace.release(operator.episode(2), "both are good")
    expect(operator.tally).to_contain_text("2 of 1 episode")
    expect(operator.tally).to_contain_text("1 more than planned")
    operator.click(2, "Redo")
    operator.catalog_has("status", "ok", "quarantined")
    expect(operator.tally).to_contain_text("1 of 1 episode")


def test_the_page_shows_what_others_tell_the_catalog_and_its_keys_overrule_them(operator):
    operator.record("fold")
    episode = operator.episode(1)
    operator.tell(f"episodes/{episode}/labels", fields={"success": "false"})
    operator.shows_outcome(1, "failure")
    operator.press("s")
    operator.catalog_has("success", True)
    operator.shows_outcome(1, "success")

    operator.tell(f"episodes/{episode}/reject", why="the towel fell")
    expect(operator.verdict).to_contain_text(re.compile("Take 1: quarantined.*rejected"))
    operator.workspace.release(episode, "it was picked up")
    expect(operator.verdict).to_contain_text("Take 1: ok")

    operator.workspace.label(episode, {"discarded": "yes"})
    expect(operator.title).to_have_text("Stopped")  # the robot does not start unasked
    expect(operator.tally).to_contain_text("0 of 1 episode")
    operator.click(1, "Keep")
    operator.catalog_has("status", "ok")


def test_a_scripts_outcome_can_be_overruled_but_not_withdrawn(operator, page):
    operator.record("rollout")
    operator.press("f")
    operator.catalog_has("success", False)
    operator.press("u")
    operator.catalog_has("success", True)
    operator.shows_outcome(1, "success")
    operator.press("u")
    expect(page.locator(".refusal")).to_contain_text("The script wrote its outcome into take 1")


def test_after_a_reload_the_page_says_that_it_cannot_beep_yet(operator, page):
    page.add_init_script(AUDIO_THAT_NEEDS_A_GESTURE)
    operator.begin("by_hand")
    expect(operator.title).to_have_text("Recording")
    page.reload()
    page.get_by_role("button", name="No sound").click()
    expect(page.get_by_role("button", name="Sound on")).to_be_visible()
    page.get_by_role("link", name="SQL").click()
    expect(operator.title).to_have_text("SQL")
    before = page.evaluate("beeps")
    operator.tell("collect/session/stop")
    operator.until(lambda: page.evaluate("beeps") > before)


def test_other_pages_show_the_session_and_esc_stops_it(operator, page):
    page.goto(f"{operator.url}#/manifests")
    operator.begin("by_hand")
    sign = page.locator(".session-sign")
    expect(sign).to_contain_text("Recording")
    expect(page).to_have_title(re.compile("^Recording · "))

    page.evaluate("import('/static/parts/dialogs.js').then((each) => each.refuse('No.'))")
    operator.press("Escape")
    expect(page.locator("dialog")).to_have_count(0)
    operator.until_its_keys_are_answered()
    assert operator.session()["phase"] == "recording"

    page.route("**/session/stop", lambda route: route.fulfill(status=500), times=1)
    operator.press("Escape")
    expect(page.locator(".failure")).to_contain_text("Could not stop. The server failed.")
    release = operator.hold("**/api/collect")
    expect(sign).to_contain_text("No answer")
    release()
    expect(sign).to_contain_text("Recording")
    operator.press("Escape")
    expect(sign).to_be_hidden()
    assert operator.on_disk("discarded") == [True]


def test_after_esc_each_key_does_its_work_or_says_why_not(operator, page):
    operator.begin("by_hand", episodes=2, rest_s=600)
    operator.in_phase("Recording")
    operator.press("ArrowRight")
    expect(operator.title).to_have_text("Rest")
    operator.press("Escape")
    expect(operator.title).to_have_text("Stopped")
    operator.press("ArrowLeft")
    expect(operator.verdict).to_contain_text("Take 1: discarded")
    expect(operator.title).to_have_text("Stopped")

    operator.press(" ")
    expect(operator.title).to_have_text("Recording")
    operator.press("Escape")
    expect(operator.verdict).to_contain_text("Take 2: discarded")
    for key in "s", "ArrowLeft":
        operator.press(key)
        operator.until_its_keys_are_answered()
        assert operator.on_disk("success") == [None, None]
        expect(page.locator(".refusal")).to_contain_text("Take 2 is discarded")


def test_keys_that_a_slow_server_gets_late_act_on_what_was_showing(operator, monkeypatch):
    operator.begin("fold", episodes=3, rest_s=600)
    operator.in_phase("Rest")
    monkeypatch.setattr(session, "COUNTDOWN_S", 600)
    monkeypatch.setattr(session, "TOO_SOON_S", 0)  # so that only the order of events protects it
    release = operator.hold("**/session/advance")
    operator.press("ArrowRight")
    operator.press("ArrowRight")
    release()
    operator.until_its_keys_are_answered()
    assert operator.session()["phase"] == "countdown"

    release = operator.hold("**/collect/outcome")
    operator.press("f")
    operator.tell("collect/session/advance")
    expect(operator.row(2)).to_be_visible()
    release()
    operator.until_its_keys_are_answered()
    assert operator.on_disk("success") == [False, None]


def test_a_double_r_discards_one_take(operator, page):
    operator.record("spill", episodes=2)
    operator.begin("spill", episodes=2, rest_s=600)
    expect(operator.verdict.get_by_role("button")).to_have_text(["RRedo"])  # of the new session
    expect(operator.verdict).to_contain_text("Take 2: quarantined")
    page.clock.set_fixed_time(1_800_000_000)
    operator.press("r")
    expect(operator.verdict).to_contain_text("Take 1: quarantined")
    operator.press("r")
    operator.until_its_keys_are_answered()
    assert operator.on_disk("discarded") == [None, True]
    page.clock.set_fixed_time(1_800_000_002)
    operator.press("r")
    operator.until(lambda: operator.on_disk("discarded") == [True, True])


def test_a_failed_key_is_told_of_until_that_is_dismissed(operator, page):
    operator.record("fold")
    page.route("**/collect/outcome", lambda route: route.abort(), times=1)
    operator.press("s")
    expect(page.locator(".failure")).to_contain_text("Could not save the outcome of take 1")
    operator.shows_outcome(1)
    operator.press("f")
    operator.shows_outcome(1, "failure")
    page.get_by_role("button", name="Dismiss").click()
    expect(page.locator(".failure")).to_have_count(0)


def test_a_catalog_that_fails_is_told_of_and_its_label_stands(operator, page, monkeypatch):
    def fail(*_):
        raise StoreError("the disk is gone")

    operator.record("fold")
    operator.workspace.label(operator.episode(1), {"success": "no"})
    operator.shows_outcome(1, "failure")
    with monkeypatch.context() as patch:
        patch.setattr(CatalogEntries, "of", fail)
        expect(page.locator(".banner")).to_contain_text("cannot be read: the disk is gone")
        operator.press("s")
        expect(page.locator(".failure")).to_contain_text("the disk is gone")
        operator.shows_outcome(1, "failure")
    expect(page.locator(".banner")).to_have_count(0)


def test_a_session_is_not_done_until_its_verdicts_are_in(operator, page):
    (hold := operator.folder / "pipeline.py.hold").touch()
    try:
        operator.begin("fold")
        expect(operator.tally).to_contain_text("1 verdict outstanding")
        expect(operator.title).to_have_text("Checking")
    finally:
        hold.unlink()
    expect(operator.title).to_have_text("Done")
    operator.until(lambda: not operator.session()["uncatalogued"])

    (pipeline := operator.folder / "pipeline.py").write_text("pipeline = (")
    try:
        operator.begin("fold", episodes=2)
        expect(operator.title).to_have_text("Not all checked")
    finally:
        write_pipeline(pipeline, PIPELINE)
    page.get_by_role("button", name="Try again").click()
    expect(operator.title).to_have_text("Done")


def test_a_doubtful_take_stays_on_offer_after_the_next(operator, page):
    operator.begin("fold", episodes=2, rest_s=600)
    operator.in_phase("Rest")
    Take(operator.recordings()[0]).describe(recorder_alerts="stalled /camera/wrist")
    operator.press("s")  # which reads the sidecar again
    expect(operator.verdict).to_contain_text("Take 1: doubtful")
    operator.press("ArrowRight")
    expect(operator.verdict).to_contain_text("Take 2: ok")
    offer = page.locator(".verdict", has_text="Take 1: doubtful")
    expect(offer.get_by_role("button", name="Redo")).to_be_visible()


def test_earlier_takes_count_under_another_letter_case_and_a_lower_count(operator, page):
    operator.record("fold", episodes=2)
    for task, episodes, tally in ("fold", 1, "2 of 1 episode"), ("Fold", 3, "3 of 3 episodes"):
        page.get_by_role("button", name="New session").click()
        typed = {"dataset": operator.dataset.upper(), "task": task, "episodes": str(episodes)}
        for name, text in typed.items():
            page.locator(f"[name={name}]").fill(text)
        operator.press("Enter")
        expect(operator.tally).to_contain_text(tally)
    assert operator.on_disk("task") == ["fold"] * 3


def test_a_take_whose_folder_is_gone_does_not_count(operator, page):
    operator.record("fold")
    shutil.rmtree(operator.recordings()[0].parent)
    operator.tell("collect/outcome", 400, success=True)
    expect(operator.tally).to_contain_text("0 of 1 episode")
    expect(operator.verdict).to_contain_text("Take 1: missing")
    expect(operator.title).to_have_text("Stopped")
    banner = page.locator(".banner", has_text="The catalog has a copy")
    banner.get_by_role("button", name="Discard").click()
    operator.catalog_has("reasons", ["discarded"])
    expect(banner).to_be_hidden()


def test_the_form_says_what_is_wrong_until_that_is_changed(operator, page):
    page.goto(f"{operator.url}#/collect")
    problem, start = page.locator("form .problem"), page.get_by_role("button", name="Start")
    expect(start).to_be_enabled()
    for name, text in {"dataset": operator.dataset, "task": "fold", "episodes": "20000"}.items():
        page.locator(f"[name={name}]").fill(text)
    start.click()
    expect(problem).to_have_text("Give a whole number of episodes, from 1 to 10,000.")
    expect(page.locator(".toast")).to_have_count(0)
    page.locator("[name=episodes]").fill("1")
    expect(problem).to_be_hidden()

    page.route("**/collect/begin", lambda route: route.fulfill(status=500), times=1)
    start.click()
    expect(problem).to_contain_text("The server failed")
    release = operator.hold("**/collect/begin")
    start.click()
    expect(start).to_be_disabled()
    release()
    expect(operator.verdict).to_contain_text("Take 1")


def test_a_plans_total_is_not_offered_as_a_condition(page, tmp_path):
    (tmp_path / "rig.py").touch()
    (plan := tmp_path / "plan.csv").write_text("task,trials\nfold,2\nwipe,3\nTotal trials,5")
    with hflow.ui.serve(tmp_path / "w", port=0, collect=tmp_path / "rig.py", plan=plan) as server:
        page.goto(f"{server.url}#/collect")
        expect(page.locator(".plan th")).to_have_text(["2 conditions", "5 trials"])


def test_a_tab_from_an_earlier_start_says_what_to_do(operator, page):
    assert page.goto(f"{operator.address}/?token=old#/collect").status == 403
    expect(page.locator(".empty")).to_contain_text("Open the address that hflow ui printed")


def test_the_verdict_can_be_read_on_a_phone(operator, page):
    page.set_viewport_size({"width": 390, "height": 844})
    operator.record("spill")
    words = operator.verdict.locator("strong")
    expect(words).to_have_text("Take 1: quarantined")
    assert words.evaluate("(words) => words.getClientRects().length") == 1
    for each in operator.verdict, operator.row(1):
        edges = each.get_by_role("button").evaluate_all(
            "(buttons) => buttons.map((button) => button.getBoundingClientRect().right)"
        )
        assert len(edges) == 3 and max(edges) <= 390
