"""The Collect page's server with real scripts, and the page itself on the simulated rig."""

import json
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import expect
from support import ROOT, command, record, rows, write_pipeline
from ui.visiting import SCRIPT, Visitor

import hflow
from hflow.ui.collect.session import TOO_SOON_S

pytestmark = pytest.mark.slow

SMALL_SCRIPT = """
import os, time
from pathlib import Path
import hflow

here = Path(__file__).parent
(here / "pid").write_text(str(os.getpid()))
with hflow.Recorder(here / "takes") as recorder, hflow.ui.attach(recorder) as page:
    arm = recorder.joints("/joint_states", ["elbow"], rate_hz=None)
    while page.wait(0.02):
        arm.log([time.monotonic() % 1])
        take = recorder.take
        if take and recorder.diagnostics()["streams"][0]["logged"] > 5:
            if take.metadata["task"] == "rollout":
                page.end_take(success=True, reward=3)
            if take.metadata["task"] == "crash":
                raise RuntimeError("the arm is gone")
"""


class Operator(Visitor):
    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition(state := self.ask("collect")):
            assert time.monotonic() < deadline, state
            time.sleep(0.05)
        return state

    def begin(self, task, episodes=1):
        self.until(lambda state: state["script"]["is_ready"])
        times = {"length_s": 600, "rest_s": 600}
        self.tell("collect/begin", dataset="kitchen", task=task, episodes=episodes, **times)
        self.skip("countdown")

    def skip(self, phase):
        def is_time(state):
            return state["session"]["phase"] != phase or state["session"]["elapsed_s"] > TOO_SOON_S

        if (session := self.until(is_time)["session"])["phase"] == phase:
            self.tell("collect/session/advance", phase_number=session["phase_number"])

    def into_a_take(self, task):
        self.begin(task)
        self.until(lambda state: state["session"]["phase"] == "recording")
        self.until(lambda state: state["session"]["elapsed_s"] > 1)

    def latest(self, standing):
        def is_so(state):
            latest = state["session"]["latest"]
            return latest and latest["standing"] == standing

        return self.until(is_so)["session"]["latest"]


@pytest.fixture
def script(tmp_path):
    (tmp_path / "my rig.py").write_text(SMALL_SCRIPT)
    return tmp_path / "my rig.py"


@contextmanager
def operating(script, **options):
    with (
        hflow.ui.serve(script.parent / "workspace", port=0, collect=script, **options) as server,
        Operator(server.url) as operator,
    ):
        yield operator


def process_of(script):
    return psutil.Process(int(script.with_name("pid").read_text()))


def sidecars(folder):
    paths = sorted(folder.rglob("episode_meta.json"), key=lambda path: path.parent.name)
    return [json.loads(path.read_text()) for path in paths]


def test_a_script_ends_its_own_take_and_the_active_pipeline_judges_it(script, tmp_path):
    body = """
        @pipeline.check(version=1)
        def niceness(episode):
            return {"niceness": os.nice(0), "earned": int(episode.metadata["reward"])}
        pipeline.gate("poor_reward", "earned > 5")
    """
    workspace = hflow.Workspace(tmp_path / "workspace")
    workspace.run([], write_pipeline(tmp_path / "pipeline.py", body))
    with operating(script) as operator:
        operator.begin("rollout")
        take = operator.latest("quarantined")
        assert (take["faults"], take["success"]) == (["poor_reward"], True)
        assert operator.ask("collect")["session"]["offer"] == take
        own, rig = psutil.Process().nice(), process_of(script)
        assert rig.nice() == own
    assert not rig.is_running()
    assert rows(workspace, "SELECT niceness, dataset FROM episodes") == [
        {"niceness": min(own + 10, 19), "dataset": "kitchen"}
    ]


@pytest.mark.ui
@pytest.mark.parametrize("is_broken", [False, True])
def test_a_last_discard_reaches_the_catalog_or_is_told_of(script, tmp_path, caplog, is_broken):
    pipeline = write_pipeline(tmp_path / "pipeline.py", "")
    with operating(script, pipeline=pipeline) as operator:
        operator.begin("rollout")
        operator.latest("ok")
        if is_broken:
            pipeline.write_text("pipeline = (")
        operator.tell("collect/session/rerecord")
    (episode,) = rows(hflow.Workspace(tmp_path / "workspace"), "SELECT reasons FROM episodes")
    assert episode["reasons"] == ([] if is_broken else ["discarded"])
    assert (f"behind on 1 take. Run: hflow run {tmp_path}/takes" in caplog.text) == is_broken


def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    manual = (ROOT / "docs/collecting.md").read_text()
    script, plan, watch = re.findall(r"```(?:python|csv)\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rig.py").write_text(script)
    (tmp_path / "plan.csv").write_text(plan)
    with operating(tmp_path / "rig.py", plan="plan.csv") as operator:
        operator.until(lambda state: state["streams"] and state["streams"][0]["rate_hz"])
        session = operator.tell("collect/begin", dataset="towels", follows_plan=True)["session"]
        assert (session["total"], session["trial"]["condition"]) == (15, "fold_bright")
    record(tmp_path / "recordings/take.mcap")
    exec(watch)
    assert capsys.readouterr().out.endswith("take.mcap ok []\n")


def test_without_a_script_nothing_can_be_started(onlooker):
    assert onlooker.ask("collect") is None
    assert "--collect" in onlooker.tell("collect/restart", expect=404)["error"]


def test_a_wrong_call_says_what_to_do(tmp_path, script):
    for options, words in [
        ({"collect": "absent.py --fast"}, "absent.py is no Python file or program"),
        ({"collect": script, "pipeline": "absent.py"}, "no such file"),
        ({"plan": "plan.csv"}, "Add --collect"),
    ]:
        with pytest.raises(hflow.HflowError, match=words):
            hflow.ui.serve(tmp_path, port=0, **options)
    with hflow.Recorder(tmp_path) as recorder, pytest.raises(hflow.HflowError, match="--collect"):
        hflow.ui.attach(recorder)


@pytest.mark.ui
def test_a_script_that_crashes_or_hangs_costs_one_take_and_can_be_restarted(script, tmp_path):
    with operating(script) as operator:
        operator.begin("crash")
        state = operator.until(lambda state: state["session"]["phase"] == "stopped")
        assert state["script"]["trouble"] == "my rig.py failed: RuntimeError: the arm is gone"
        assert "not ready" in operator.tell("collect/begin", 400, dataset="a", task="b")["error"]
        operator.tell("collect/restart")
        operator.into_a_take("fold")
        assert "is running" in operator.tell("collect/restart", 400)["error"]
        process_of(script).suspend()
        operator.until(lambda state: state["script"]["trouble"] == "my rig.py does not answer")
        operator.tell("collect/restart")
        operator.until(lambda state: state["session"]["latest"]["episode_id"])
    query = "SELECT task, reasons, interrupted FROM episodes ORDER BY task"
    crashed, hung = rows(hflow.Workspace(tmp_path / "workspace"), query)
    assert crashed == {"task": "crash", "reasons": ["discarded"], "interrupted": "true"}
    assert {"truncated", "discarded"} <= set(hung["reasons"])
    assert not list(tmp_path.rglob("__RECORDING__"))


@pytest.mark.ui
def test_takes_wait_for_a_broken_pipeline_to_be_mended(script, tmp_path):
    (pipeline := tmp_path / "pipeline.py").write_text("pipeline = (")
    with operating(script, pipeline=pipeline) as operator:
        operator.until(lambda state: "line 1" in (state["pipeline_trouble"] or ""))
        operator.begin("rollout", episodes=2)
        operator.latest("unchecked")
        write_pipeline(pipeline, "")
        operator.skip("rest")
        operator.skip("countdown")
        operator.until(lambda s: [t["standing"] for t in s["session"]["takes"]] == ["ok", "ok"])
        operator.until(lambda state: state["pipeline_trouble"] is None)


@pytest.mark.ui
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_ends_in_a_take_leaves_it_whole_and_discarded(script, tmp_path, number):
    words = command("ui", "-w", tmp_path / "workspace", "--port", 0, "--collect", script)
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            with Operator(server.stdout.readline().split("#")[0]) as operator:
                operator.into_a_take("fold")
        finally:
            server.send_signal(number)
        server.stdout.read()  # until the script, which shares it, has ended too
    with operating(script) as operator:
        state = operator.until(lambda state: state["script"]["is_ready"])
        assert (state["settings"]["dataset"], state["settings"]["task"]) == ("kitchen", "fold")
        state = operator.tell("collect/begin", **state["settings"])
        assert (state["session"]["done"], state["session"]["standings"]) == (0, {"discarded": 1})
        operator.tell("collect/takes/1/keep")
        operator.until(lambda state: state["session"]["takes"][0]["standing"] == "ok")


@pytest.mark.ui
def test_a_session_on_the_simulated_rig_with_a_re_record_and_a_frozen_camera(page, tmp_path):
    rig = [str(ROOT / "quickstart/rig.py"), f"--out={tmp_path}/takes", "--width=96", "--freeze=3"]
    title, key = page.locator("h1"), page.keyboard.press

    def end_with(ending):
        expect(title).to_have_text("Recording")
        page.wait_for_function("() => document.querySelector('time').textContent <= '8:58'")
        key(ending)
        expect(title).not_to_have_text("Recording")

    def skip_the_rest():
        expect(title).to_have_text("Rest")
        page.wait_for_function("() => document.querySelector('time').textContent <= '8:59'")
        page.keyboard.down("ArrowRight")
        expect(title).not_to_have_text("Rest")

    def verdict(text):
        words = re.compile(text.replace(": ok", ": (ok|doubtful)"))  # as on a loaded machine
        expect(page.locator(".verdict", has_text=words)).to_be_visible(timeout=120_000)

    with hflow.ui.serve(tmp_path / "workspace", port=0, collect=rig) as server:
        page.goto(f"{server.url}#/collect")
        expect(page.locator(".side tbody tr")).to_have_count(4)
        page.wait_for_function("() => document.querySelector('.monitors img').naturalWidth === 96")
        typed = {"dataset": "first runs", "operator": "operator-7", "task": "pick_ball"}
        numbers = {"episodes": "3", "length_s": "540", "rest_s": "540"}
        for name, text in (typed | numbers | {"instruction": SCRIPT}).items():
            page.locator(f"[name={name}]").fill("")
            page.keyboard.type(text)
        key("Enter")

        end_with("ArrowRight")
        expect(page.locator(".order")).to_have_text(f"Next: {SCRIPT}")
        key("s")
        verdict("Take 1: ok")
        skip_the_rest()
        expect(title).to_have_text("Recording")
        page.wait_for_function("() => document.querySelector('time').textContent <= '8:59'")
        page.keyboard.down("ArrowRight")  # it is still held, which must not end the take
        page.keyboard.up("ArrowRight")
        page.reload()
        expect(page.locator(".place")).to_have_text("Episode 2 of 3")
        end_with("ArrowLeft")
        verdict("Take 2: discarded")
        skip_the_rest()
        page.keyboard.up("ArrowRight")

        expect(page.get_by_role("alert")).to_contain_text("/camera/wrist is frozen")
        expect(page.locator(".place")).to_have_text("Episode 2 of 3")
        end_with("ArrowRight")
        verdict("Take 3: quarantined")
        expect(page.locator(".verdict")).to_contain_text("frozen_video")
        expect(page.locator(".verdict").get_by_role("button", name="Redo")).to_be_visible()
        skip_the_rest()
        page.keyboard.up("ArrowRight")

        end_with("ArrowRight")
        key("f")
        expect(title).to_have_text("Done")
        verdict("Take 4: ok")
        key("r")
        expect(title).to_have_text("Rest")
        key("Escape")
        expect(title).to_have_text("Stopped")
        page.locator("tr", has_text="Take 3").get_by_role("button", name="Keep").click()
        verdict("Take 3: quarantined")
        assert page.evaluate("window.ran") is None

        workspace = hflow.Workspace(tmp_path / "workspace")
        query = "SELECT trial, status, reasons, success FROM episodes ORDER BY recorded_at"
        wanted = [
            ("1", "ok", [], True),
            ("2", "quarantined", ["discarded"], None),
            ("2", "quarantined", ["frozen_video"], None),
            ("3", "ok", [], False),
        ]
        with Operator(server.url) as operator:
            operator.until(lambda _: workspace.sql(query).fetchall() == wanted)

    assert all(each.items() >= typed.items() for each in sidecars(tmp_path / "takes"))
    elsewhere = hflow.Workspace(tmp_path / "elsewhere")
    elsewhere.run(tmp_path / "takes", workers=0)
    assert elsewhere.sql(query).fetchall() == wanted
    elsewhere.curate("training", "SELECT episode_id, trial FROM episodes")
    assert sorted(elsewhere.manifest("training").table()["trial"].to_pylist()) == ["1", "3"]
