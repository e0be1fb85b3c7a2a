"""The course of a recording session, under a clock that the test moves."""

import json
import shutil

import pytest
from support import ROOT

import hflow
from hflow.record.flag import Flag
from hflow.record.take import SIDECAR, Take, new_folder
from hflow.store import locate
from hflow.ui.collect.attempts import as_spelled_in, attempts_at, earlier_takes
from hflow.ui.collect.catalog_entries import CatalogEntry
from hflow.ui.collect.plan import Settings, read_plan, trials_of
from hflow.ui.collect.session import Session


class Bench:
    """A rig that writes a take's folder and sidecar, and answers when time next passes."""

    def __init__(self, folder, plan=(), **settings):
        given = {"dataset": "day 1", "task": "fold", "episodes": 2, "length_s": 10, "rest_s": 5}
        settings = Settings(**given | settings, follows_plan=bool(plan))
        self.folder, self.now_s, self.fault, self.judged = folder, 0, None, []
        self._has_stopped = False
        takes = earlier_takes(folder, settings.dataset)
        trials = trials_of(settings := as_spelled_in(takes, settings), plan)
        earlier = list(attempts_at(trials, takes))
        self.session = Session(settings, trials, earlier, self, self.judged.append, self._clock)

    def _clock(self):
        return self.now_s

    def is_ready(self):
        return True

    def obstacle(self):
        return self.fault

    def start(self, metadata):
        self.take = Take(new_folder(self.folder, metadata) / "episode.mcap")
        self.take.path.touch()
        self.take.describe(**metadata)
        self.session.on_started(self.take.path)

    def stop(self, metadata):
        self.take.describe(**metadata)
        self._has_stopped = True

    def wait(self, seconds=0):
        for _ in range(seconds):
            self.now_s += 1
            self.session.tick()
        if self._has_stopped:
            self._has_stopped = False
            self.session.on_stopped()
        return self.session.phase

    def into_a_take(self):
        while self.session.phase != "recording":
            self.wait(1)
        self.wait(1)

    def record(self):
        self.into_a_take()
        self.session.advance()
        self.wait()
        return self.session.latest

    def on_disk(self, *names):
        paths = (each.take.path.with_name(SIDECAR) for each in self.session.attempts)
        return [tuple(map(json.loads(path.read_text()).get, names)) for path in paths]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def judged(attempt, *reasons):
    status = "quarantined" if reasons else "ok"
    attempt.entry = CatalogEntry("a", status, reasons, None, None, {}, [])


def test_it_runs_to_its_end_with_no_key_and_no_outcome(bench):
    phases = [bench.wait(seconds) for seconds in (2, 1, 9, 1, 4, 1, 3, 10, 100)]
    assert " ".join(phases) == (
        "countdown recording recording rest rest countdown recording done done"
    )
    assert bench.on_disk("dataset", "task", "trial", "success") == [
        ("day 1", "fold", 1, None),
        ("day 1", "fold", 2, None),
    ]
    assert bench.judged == bench.session.attempts


def test_the_right_arrow_ends_a_take_and_skips_the_rest_but_not_by_a_slip(bench):
    bench.wait(3)
    for phase, after in ("recording", "rest"), ("rest", "countdown"), ("countdown", "recording"):
        bench.session.advance()
        assert bench.wait(1) == phase
        bench.session.advance()
        assert bench.wait() == after


def test_a_key_that_is_held_up_acts_on_what_the_page_showed(bench):
    bench.record()
    phase_number, take = bench.session.phase_number, bench.session.current_number
    bench.into_a_take()
    bench.session.advance(phase_number)
    bench.session.set_outcome(False, take)
    bench.session.rerecord(take)
    assert bench.wait() == "recording"
    assert bench.on_disk("success", "discarded") == [(False, True)]


def test_the_left_arrow_discards_a_take_and_its_trial_comes_again(bench):
    bench.into_a_take()
    bench.session.rerecord()
    assert bench.wait() == "rest"
    bench.record()
    bench.wait(4)
    bench.session.rerecord()
    assert bench.wait(4) == "rest"
    bench.record()
    assert bench.on_disk("trial", "discarded") == [(1, True), (1, True), (1, None)]


def test_the_last_take_can_be_redone_and_a_second_press_harms_no_other(bench):
    bench.record()
    last = bench.record()
    assert bench.wait() == "done"
    bench.session.rerecord()
    with pytest.raises(hflow.HflowError, match="Take 2 is discarded"):
        bench.session.rerecord()
    assert bench.wait() == "rest"
    assert bench.on_disk("discarded") == [(None,), (True,)]
    bench.session.keep(last)
    assert bench.wait() == "done"
    assert bench.on_disk("discarded") == [(None,), (None,)]


def test_esc_keeps_a_running_take_as_discarded(bench):
    bench.into_a_take()
    bench.session.stop()
    bench.wait()
    assert bench.wait(100) == "stopped"
    bench.session.resume()
    bench.record()
    assert bench.on_disk("trial", "discarded") == [(1, True), (1, None)]


def test_an_outcome_goes_to_the_take_that_was_meant(bench):
    first = bench.record()
    bench.session.set_outcome(True)
    bench.into_a_take()
    with pytest.raises(hflow.HflowError, match="End the take"):
        bench.session.set_outcome(False)
    bench.session.advance()
    bench.session.set_outcome(False)  # while it is being saved
    bench.wait()
    assert bench.on_disk("success") == [(True,), (False,)]
    bench.session.set_outcome(None, 1)
    assert bench.on_disk("success") == [(None,), (False,)]
    assert bench.judged[-1] is first


def test_a_late_verdict_is_offered_and_its_redo_waits_for_the_running_take(tmp_path):
    bench = Bench(tmp_path, episodes=3)
    first = bench.record()
    bench.into_a_take()
    judged(first, "frozen_video")
    bench.session.discard(*bench.session.offers)
    assert (bench.wait(1), bench.session.offers) == ("recording", [])
    for _ in range(3):
        bench.record()
    assert bench.on_disk("trial", "discarded") == [(1, True), (2, None), (1, None), (3, None)]


def test_a_take_that_passes_in_spite_of_an_alert_is_doubtful_and_on_offer(bench):
    take = bench.record()
    judged(take)
    take.take.describe(recorder_alerts="disk_low")
    assert (take.standing, bench.session.offers) == ("ok", [])
    take.take.describe(recorder_alerts="stalled /camera/wrist, disk_low")
    bench.record()
    assert (take.standing, bench.session.offers) == ("doubtful", [take])


def test_a_take_is_not_kept_while_its_trial_is_being_recorded_again(bench):
    bench.session.discard(first := bench.record())
    bench.into_a_take()
    with pytest.raises(hflow.HflowError, match="being recorded again"):
        bench.session.keep(first)
    assert bench.on_disk("discarded") == [(True,)]


def test_a_lower_count_is_met_by_takes_of_any_trial(tmp_path):
    bench = Bench(tmp_path, episodes=3)
    first, *_ = [bench.record() for _ in range(3)]
    bench.session.discard(first)
    assert Bench(tmp_path, episodes=2).session.phase == "done"
    assert [trial.number for trial in Bench(tmp_path, episodes=4).session.remaining()] == [1, 4]


def test_a_take_whose_folder_is_gone_is_refused_in_words(bench):
    shutil.rmtree(bench.record().take.path.parent)
    with pytest.raises(hflow.HflowError, match="The recording of take 1 is gone"):
        bench.session.set_outcome(True)


def test_sidecars_that_people_edited_count_as_the_catalog_counts_them(bench, tmp_path):
    first, second = (bench.record().take for _ in range(2))
    first.describe(discarded="Yes")
    edited = json.dumps(second.metadata | {"task": "fold ", "note": "café"}, ensure_ascii=False)
    second.path.with_name(SIDECAR).write_text(edited, "cp1252")
    assert [trial.number for trial in Bench(tmp_path).session.remaining()] == [1]
    second.path.with_name(SIDECAR).write_text("{half")
    with pytest.raises(hflow.HflowError, match=r"episode_meta\.json cannot be read"):
        Bench(tmp_path)


def test_a_faulty_camera_holds_the_countdown_until_it_recovers_or_is_overruled(bench):
    bench.fault = "/camera/wrist is frozen"
    assert bench.wait(60) == "countdown"
    bench.fault = None
    assert [bench.wait(2), bench.wait(1)] == ["countdown", "recording"]
    bench.record()
    bench.fault = "/camera/wrist is black"
    bench.wait(60)
    bench.session.advance()
    assert bench.wait() == "recording"


def test_a_failure_stops_the_session_and_keeps_what_there_is(bench):
    bench.into_a_take()
    bench.session.on_failure("the disk is full")
    assert (bench.wait(100), bench.session.notice) == ("stopped", "the disk is full")
    assert bench.on_disk("discarded", "interrupted") == [(True, True)]


def test_a_shuffled_plan_goes_on_the_next_day_where_the_power_failed(tmp_path):
    plan = read_plan(locate(ROOT / "quickstart/hiveboard.csv"))
    first = Bench(tmp_path, plan, shuffles=True, operator="op-1")
    trials = first.session.trials
    assert len(set(trials)) == 65
    assert len({trial.condition for trial in trials[:5]}) > 1
    first.record()
    first.record()
    first.into_a_take()
    assert first.session.limit_s == trials[2].condition.length_s >= 60
    Flag(first.take.path.parent)._file.close()  # as when its process dies
    second = Bench(tmp_path, plan, shuffles=True, operator="op-2")
    assert second.session.remaining() == trials[2:]
    assert [each.is_discarded for each in second.judged].count(True) == 1
    assert second.record().take.metadata["family"] == trials[2].condition.fields["family"]
    assert len(Bench(tmp_path, plan, dataset="day/1").session.remaining()) == 65


def test_a_plan_may_be_as_a_spreadsheet_saved_it(tmp_path):
    lines = "May", "Condition;Task;Trials;Length (s)", "dim;fold;2;7,5", ";;;", ";wipe;1", "Sum;;3"
    (tmp_path / "plan.csv").write_text("\r\n".join(lines), "utf-16")
    dim, wipe = read_plan(locate(tmp_path / "plan.csv"))
    assert (dim.trials, dim.length_s, dim.fields) == (2, 7.5, {"task": "fold", "condition": "dim"})
    assert (wipe.name, wipe.length_s) == ("wipe", None)


@pytest.mark.parametrize(
    "lines",
    [
        "fold,2 | wipe,3 | Total trials:,5",
        "fold,2 | wipe,3 | Gesamt,5",
        "fold,2 | wipe,3 | TOTAL (May),5",
        "Total,5 | fold,2 | wipe,3",
        "fold,2 | Subtotal,2 | wipe,3 | Subtotal,3 | Grand total,5",
    ],
)
def test_a_plans_totals_are_no_conditions(tmp_path, lines):
    (tmp_path / "plan.csv").write_text("task,trials\n" + lines.replace(" | ", "\n"))
    assert [each.name for each in read_plan(locate(tmp_path / "plan.csv"))] == ["fold", "wipe"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("task,trials\nfold,many", "line 2: trials is 'many'"),
        ("task,episodes\nfold,5", "line 2: it has no number in a column called trials"),
        ("task,trials\nfold,1\nfold,2", "line 3: 'fold' is there twice"),
        ("task,trials,length_s\nfold,1,1:30", "line 2: length_s is '1:30'"),
        ("task,trials,success\nfold,1,yes", "sets success itself"),
        ("task,trials\nfold,2\nwipe,3\nTotal,4", "line 4: 'Total' looks like a total"),
        ("task,trials\nfold,2\ntotal the bill,2", "line 3: 'total the bill' looks like a total"),
        ("task,trials\n,3", "names no condition"),
        ("task,trials\n", "has no trials"),
        ("name,count\nfold,1", "a column called condition or task"),
    ],
)
def test_a_faulty_plan_is_refused_before_anything_is_made(tmp_path, text, words):
    (tmp_path / "plan.csv").write_text(text)
    with pytest.raises(hflow.HflowError, match=words):
        hflow.ui.serve(
            tmp_path / "w", collect=ROOT / "quickstart/rig.py", plan=tmp_path / "plan.csv"
        )
    assert not (tmp_path / "w").exists()
