"""The pieces of a scheduled run, called in turn, for the cases that need no scheduler."""

import pickle
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scheduling.dag_runs import evidence
from support import column

import hflow
from hflow.airflow.graph import nodes_of
from hflow.catalog.catalog import Catalog
from hflow.catalog.records import Task
from hflow.run.engine import Execution, begin, execute, new_run
from hflow.run.planner import plan_run
from hflow.run.request import Request, open_for
from hflow.run.scheduled import Batching, Share, dispatch, needs_another_run, run_share, tally
from hflow.run.sources.intake import SourceOptions
from hflow.store import Store, locate

pytestmark = pytest.mark.slow


class Scheduled:
    def __init__(
        self,
        workspace,
        recordings,
        pipeline,
        max_episodes=100,
        steps=(),
        force=False,
        *,
        batches=1,
        few=None,
        settle_s=0,
        episodes=None,
        **execution,
    ):
        self.store, self.pipeline = Store(locate(workspace.uri)), pipeline
        options = SourceOptions(settle_s=settle_s)
        sources = recordings and [locate(recordings)]
        self.request = Request(sources, pipeline, False, steps, force, False, options, episodes)
        self.request = replace(
            few.applied_to(self.request) if few else self.request, with_departed=True
        )
        task, self.execution = Task("dag", "run", "plan", None, 1, ""), Execution(0, **execution)
        batching = Batching(1e-6, batches, max_episodes)
        self.plan, _ = dispatch(self.store, self.request, batching, self.execution, task)

    def task(self, name, cleared_tries=0, batch=0):
        (node,) = (node for node in nodes_of(self.pipeline) if node.name == name)
        task = Task("dag", "run", name, batch, cleared_tries + 1, "")
        share = Share(self.plan.run_id, node.steps, task, cleared_tries, self.request)
        return run_share(self.store, self.pipeline, None, share, self.execution)

    def all_tasks(self, order=list):
        for batch in order(range(self.plan.batches)):
            for node in nodes_of(self.pipeline):
                self.task(node.name, batch=batch)
        return self.report()

    def report(self):
        return tally(self.store, self.pipeline, self.plan)

    def goes_on(self):
        return needs_another_run(self.store, self.pipeline, self.plan)


def measuring(version=1, fails_on=None):
    pipeline = hflow.Pipeline("test", defaults=False)

    @pipeline.check(version=version)
    def length(episode):
        assert episode.metadata["task"] not in (fails_on or ())
        return {"length_s": episode.duration_s}

    pipeline.gate("long_enough", "length_s > 1")
    return pipeline


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 10**10), max_size=60), st.integers(1, 12))
def test_batches_hold_each_episode_once_and_differ_by_at_most_one_episode(sizes, most):
    named = {str(number): size for number, size in enumerate(sizes)}
    batches = Batching(500, most, 100).pack(named)

    assert sorted(each for batch in batches for each in batch) == sorted(named)
    assert len(batches) <= most and all(batches)
    loads = [sum(named[each] for each in batch) for batch in batches] or [0]
    assert max(loads) - min(loads) <= max(sizes, default=0)


def test_a_label_s_gate_spares_later_stages_but_not_its_own(
    recordings, workspace, pipeline, tmp_path
):
    pipeline.label(version=1, name="first")(lambda episode: {"short": episode.duration_s < 3.5})
    pipeline.label(version=1, name="second")(lambda episode: {"seen": True})
    pipeline.enrich(version=1, name="third")(lambda episode: {"enriched": True})
    pipeline.gate("too_long", "short")
    in_process = hflow.Workspace(tmp_path / "in_process")
    in_process.run(recordings, pipeline, workers=0)

    assert Scheduled(workspace, recordings, pipeline).all_tasks().succeeded
    assert evidence(workspace) == evidence(in_process)
    assert column(workspace, "seen") == {"a": True, "b": True, "cut": None}
    assert column(workspace, "enriched") == {"a": True, "b": None, "cut": None}


def test_a_plan_is_data_that_another_process_could_carry_out(recordings, workspace):
    workspace.run(recordings / "a.mcap", measuring(), workers=0)
    store, request = Store(locate(workspace.uri)), Request([locate(recordings)], measuring(2))
    catalog, loaded = open_for(store, request)
    plan = plan_run(catalog, loaded.definition, request, lambda progress: None)
    sent = pickle.loads(pickle.dumps(plan))
    assert sent == plan

    catalog, run = Catalog(store), new_run(sent.definition)
    begin(catalog, sent, run, keep_sources=False)
    execute(catalog, loaded, run.run_id, sent.intake, sent.needs.assigned, Execution(0))
    assert column(workspace, "status") == {"a": "ok", "b": "ok", "cut": "quarantined"}


def test_a_task_that_never_ran_fails_the_run(recordings, workspace):
    run = Scheduled(workspace, recordings, measuring())
    assert not run.task("length").is_assigned
    assert "ingest ended before it came to 3 recordings" in run.report().errors[0]
    run.task("ingest")

    assert {failure.step for failure in run.report().failures} == {"length"}
    assert column(workspace, "status")["a"] == "pending"


def test_a_step_waits_for_an_ingest_that_is_still_to_come(recordings, workspace):
    workspace.run(recordings, measuring(), workers=0)
    assert Scheduled(workspace, recordings, measuring(), force=True).task("length").waiting == 3


def test_episodes_that_keep_failing_hold_up_no_others_and_start_no_endless_runs(
    recordings, workspace
):
    (recordings / "cut.mcap").unlink()
    pipeline = measuring(fails_on=["fold"])
    outcomes = []
    while not outcomes or outcomes[-1][1]:
        run = Scheduled(workspace, recordings, pipeline, max_episodes=1)
        outcomes.append((run.all_tasks().succeeded, run.goes_on()))

    assert sorted(succeeded for succeeded, _ in outcomes) == [False, True]
    assert column(workspace, "status") == {"a": "pending", "b": "ok"}


def test_episodes_whose_recordings_have_left_are_kept_up_to_date(recordings, workspace, tmp_path):
    elsewhere = tmp_path / "recordings2"
    elsewhere.mkdir()
    shutil.move(recordings / "b.mcap", elsewhere)
    workspace.run([recordings, elsewhere], measuring(), workers=0)
    (recordings / "a.mcap").unlink()

    report = Scheduled(workspace, recordings, measuring(version=2)).all_tasks()

    assert report.succeeded and report.processed == 2
    assert [name for name, s in column(workspace, "length_s").items() if s is None] == ["b"]


def test_clearing_resumes_a_task_that_failed_and_redoes_one_that_had_finished(
    recordings, workspace
):
    (recordings / "cut.mcap").unlink()
    broken = ["fold"]
    run = Scheduled(workspace, recordings, measuring(fails_on=broken))
    assert not run.all_tasks().succeeded
    broken.clear()

    assert run.task("length", cleared_tries=1).processed == 1
    assert run.task("length", cleared_tries=2).processed == 2
    assert run.task("length", cleared_tries=2).processed == 0  # a retry of that
    (recordings / "a.mcap").unlink()
    assert run.task("ingest", cleared_tries=1).processed == 1  # the other could not be made again
    assert column(workspace, "length_s")["b"] is None and all(column(workspace, "uri").values())


def test_a_task_never_activates_a_new_version_but_calls_for_a_run_that_does(recordings, workspace):
    (recordings / "cut.mcap").unlink()
    run = Scheduled(workspace, recordings, measuring(fails_on=["fold"]))
    run.all_tasks()
    run.pipeline = measuring(version=2)
    run.task("length", cleared_tries=1)

    assert run.report().succeeded and run.goes_on()
    assert column(workspace, "status") == {"a": "pending", "b": "ok"}
    following = Scheduled(workspace, recordings, run.pipeline)
    assert following.plan.batches == 0 and not following.goes_on()
    assert column(workspace, "status") == {"a": "ok", "b": "ok"}


def test_a_pipeline_that_keeps_changing_starts_no_endless_runs(recordings, workspace):
    run = Scheduled(workspace, recordings, measuring())
    run.plan, run.pipeline = replace(run.plan, follows_change=True), measuring(version=2)

    assert "changed during two runs in a row" in str(run.all_tasks()) and not run.goes_on()


def test_clearing_takes_away_nothing_that_a_later_run_built(recordings, workspace):
    run = Scheduled(workspace, recordings, measuring(), steps=["ingest"])
    run.task("ingest")
    workspace.run(recordings, measuring(), workers=0)
    before = evidence(workspace)

    assert run.task("ingest", cleared_tries=1).processed == 0
    assert evidence(workspace) == before


def test_files_are_replaced_over_several_runs_and_no_episode_is_pending_meanwhile(
    recordings, workspace
):
    def trimming(start_s):
        pipeline = measuring()
        pipeline.transform(version=1, name="tidy")(
            lambda episode: episode.trim(start_s if episode.metadata["task"] == "fold" else None)
        )
        return pipeline

    (recordings / "cut.mcap").unlink()
    workspace.run(recordings, trimming(0), workers=0)
    for force in (True, False):
        run = Scheduled(workspace, recordings, trimming(1), 1, ["tidy"], force)
        assert set(column(workspace, "status").values()) == {"ok"}
        assert run.all_tasks().succeeded and run.goes_on() == force

    again = "SELECT step, count(*) - 2 FROM step_runs GROUP BY step"
    assert dict(workspace.sql(again).fetchall()) == {"ingest": 2, "length": 1}
    assert {name: round(s) for name, s in column(workspace, "length_s").items()} == {"a": 2, "b": 4}


def test_a_gate_that_cannot_be_judged_fails_every_run(recordings, workspace):
    pipeline = measuring()
    pipeline.gate("never", "duration > 0")  # a word of the step's code, but no measurement
    for _ in range(2):
        assert (
            "no step measures" in Scheduled(workspace, recordings, pipeline).all_tasks().errors[0]
        )


def test_transforms_cannot_name_different_queues(pipeline):
    for queue in ("gpu", "big"):
        pipeline.transform(version=1, name=f"on_{queue}", queue=queue)(lambda episode: episode)
    with pytest.raises(hflow.HflowError, match=r"different queues \(big, gpu\)"):
        nodes_of(pipeline)
