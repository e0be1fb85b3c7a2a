"""The derived table gives the log's answers, whatever happens to either."""

import json
import math
import os
import random
import shutil
from contextlib import suppress

import pytest
from pyarrow.parquet import read_schema, read_table, write_table
from support import record, rows

import hflow
from hflow.catalog import compaction, derived, derived_rows, deriving, deriving_duplicates
from hflow.catalog.catalog import Catalog
from hflow.errors import UsageError, WorkspaceError
from hflow.store import DiskLocation, Store, locate

pytestmark = pytest.mark.slow

QUERIES = (
    "FROM episodes",
    "SELECT episode_id FROM episodes",
    "SELECT episode_id, effort, uri FROM episodes WHERE status = 'ok' AND effort > 1",
    "SELECT episode_id, reasons, task FROM episodes WHERE status <> 'ok'",
    "FROM duplicate_pairs",
)
GATES = ("effort < 3", "effort < 5", "effort > 1 AND NOT odd")
ACTIONS = 26


def build(version=1, gate=GATES[0], graded=False):
    pipeline = hflow.Pipeline("test", defaults=False)

    @pipeline.check(version=version, measures=["effort", "odd", "wiped"])
    def weigh(episode):
        if episode.metadata["task"] == "crash":
            raise RuntimeError("it crashed")
        effort = round(episode.duration_s) * version + (episode.metadata["task"] == "wipe")
        more = {"wiped": 1.5} if episode.metadata["task"] == "wipe" else {}
        evidence = hflow.Evidence(effort=effort, odd=effort % 2 == 1, **more)
        return evidence.add_fingerprint("messages", [effort])

    if graded:

        @pipeline.label(version=1, uses=["weigh"])
        def grade(episode, weigh):
            evidence = hflow.Evidence(reach=math.inf if weigh["odd"] else 0.5).tag("graded")
            return evidence.add_fingerprint("footage", [10 + weigh["odd"], 20, 30])

    pipeline.gate("heavy", gate)
    return pipeline


@pytest.fixture(scope="module")
def takes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("takes")
    for n in range(12):
        fields = {"task": "fold"}
        record(folder / f"{n}.mcap", seed=n, duration_s=1 + n % 3, cameras=(), metadata=fields)
    return sorted(folder.iterdir())


@pytest.fixture(autouse=True)
def in_miniature(monkeypatch):
    """So that a dozen episodes have a table, with parts that merge, on files that are compacted."""
    monkeypatch.setattr(derived, "FEWEST_EPISODES", 1)
    monkeypatch.setattr(derived_rows, "MOST_GROWTH", 4)
    monkeypatch.setattr(deriving, "PART_ROWS", 4)
    monkeypatch.setattr(deriving, "FAN_IN", 2)
    monkeypatch.setattr(deriving_duplicates, "LEAST_GROWTH", 1.3)
    monkeypatch.setattr(deriving_duplicates, "MOST_LOOKED_UP", 8)
    monkeypatch.setattr(compaction, "FAN_IN", 3)
    monkeypatch.setattr(compaction, "TIER_ROWS", (4, 12))


@pytest.fixture
def workspace(takes, tmp_path):
    workspace = hflow.Workspace(tmp_path / "it's [here]")
    workspace.run(takes[:4], build(), workers=0)
    return workspace


@pytest.fixture
def folder(workspace, tmp_path):
    return tmp_path / "it's [here]" / "catalog/derived"


def answers(workspace, episode, as_of=None):
    found = [workspace.sql(query, as_of=as_of) for query in QUERIES]
    shown = workspace.show(episode)
    return (
        [(each.columns, each.types, sorted(each.fetchall(), key=str)) for each in found],
        (shown.status, shown.measurements, shown.step_runs, shown.labels, shown.decisions),
    )


def of_the_log(ask, *arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(derived, "FEWEST_EPISODES", math.inf)
        return ask(*arguments)


def reads_derived(workspace, column):
    snapshot = Catalog(store := Store(locate(workspace.uri))).snapshot
    return bool(derived_rows.DerivedRows(store, snapshot, snapshot.pipeline, None).held([column]))


class Killed(BaseException):
    pass


@pytest.mark.durability
@pytest.mark.parametrize("seed", range(2))
def test_it_equals_the_log_through_commits_gates_kills_and_deletions(
    workspace, folder, takes, monkeypatch, seed
):
    chance, known, choices = random.Random(seed), takes[:4], {}
    publish = DiskLocation.publish

    def run(sources=None):
        workspace.run(sources, build(**choices), workers=0)

    def add():
        known.extend(new := takes[len(known) : len(known) + chance.randint(1, 2)])
        run(new)

    def change(name, values):
        choices[name] = chance.choice(values)
        run(chance.choice([None, known[:1]]))

    def killed():
        writes_left = iter(range(chance.randint(0, 2)))

        def until_killed(location, finished):
            if "/derived/" in location.uri and next(writes_left, None) is None:
                raise Killed
            return publish(location, finished)

        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(DiskLocation, "publish", until_killed)
            add()

    def delete():
        files = sorted(path for path in folder.rglob("*") if path.is_file())
        for path in chance.sample(files, min(len(files), chance.choice([1, 3, 1000]))):
            path.unlink()

    def release():
        with suppress(UsageError):  # it is not quarantined
            workspace.release(chance.choice(known), why="it is fine")

    actions = [
        lambda: workspace.label(chance.choice(known), {f"field_{len(known)}": "new"}),
        *(add, add, run, killed, delete, release),
        lambda: change("gate", GATES),
        lambda: change("version", (1, 2)),
        lambda: change("graded", (True, False)),
        lambda: workspace.label(chance.choice(known), {"task": chance.choice(["wipe", "crash"])}),
        lambda: workspace.label(chance.choice(known), {"discarded": chance.random() < 0.5}),
        lambda: workspace.reject(chance.choice(known), why="it is bad"),
    ]
    used = 0
    for action in chance.sample(actions * (ACTIONS // len(actions)), ACTIONS):
        action()
        episode = chance.choice(known)
        assert answers(workspace, episode) == of_the_log(answers, workspace, episode)
        used += reads_derived(workspace, "status")
    assert used > ACTIONS / 3
    ((last,),) = workspace.sql("SELECT max(commit) FROM runs").fetchall()
    for commit in chance.sample(range(last), 4):
        arguments = workspace, known[0], commit
        assert answers(*arguments) == of_the_log(answers, *arguments)
    run()
    assert reads_derived(workspace, "status")
    assert workspace.doctor().succeeded


def test_a_changed_gate_costs_only_the_status_its_place_in_the_table(workspace, monkeypatch):
    monkeypatch.setattr(deriving, "update_derived_table", lambda *arguments: None)
    workspace.run(None, build(gate="effort < 2"), workers=0)
    assert reads_derived(workspace, "effort")
    assert not reads_derived(workspace, "status")
    statuses = {(row["effort"] < 2, row["status"]) for row in rows(workspace, "FROM episodes")}
    assert statuses == {(True, "ok"), (False, "quarantined")}


@pytest.mark.parametrize("gate", ["effort < year(now())", "hour(to_timestamp(effort)) < 3"])
def test_a_gate_that_depends_on_the_clock_or_the_zone_is_judged_by_each_query(workspace, gate):
    workspace.run(None, build(gate=gate), workers=0)
    assert reads_derived(workspace, "effort")
    assert not reads_derived(workspace, "status")


def test_a_run_keeps_the_parts_that_nothing_has_touched(workspace, folder, takes):
    def parts():
        latest = json.loads(max((folder / "versions").iterdir()).read_text())
        return {part["key"]: part["rows"] for part in latest["parts"]}

    before = parts()
    workspace.label(takes[0], {"task": "stack"})
    workspace.run(takes[:6], build(), workers=0)
    assert [rows for key, rows in parts().items() if key not in before] == [3]
    assert parts().keys() > before.keys()
    workspace.label(takes[1], {"new_field": "seen"})
    workspace.run(takes[:6], build(), workers=0)
    assert parts().keys() > before.keys()
    assert reads_derived(workspace, "new_field")
    assert answers(workspace, takes[1]) == of_the_log(answers, workspace, takes[1])
    stored = set(folder.rglob("*"))
    workspace.run(takes[:6], build(), workers=0)
    assert set(folder.rglob("*")) == stored


def test_the_table_of_another_history_is_not_used(workspace, folder, takes, tmp_path):
    other = hflow.Workspace(tmp_path / "other")
    other.run(takes[4:8], build(), workers=0)
    expected = answers(workspace, takes[0])
    shutil.rmtree(folder)
    shutil.copytree(tmp_path / "other/catalog/derived", folder)
    assert answers(workspace, takes[0]) == expected


def test_an_open_catalog_goes_on_once_the_table_is_deleted(workspace, folder):
    catalog, query = Catalog(Store(locate(workspace.uri))), "SELECT status FROM episodes ORDER BY 1"
    before = catalog.reader().fetch(query)
    shutil.rmtree(folder)
    assert catalog.reader().fetch(query) == before


def test_a_manifest_has_the_same_bytes_with_the_table_and_without(workspace, folder, takes):
    workspace.label(takes[1], {"note": "seen"})
    query = "SELECT episode_id, effort FROM episodes"
    manifest = workspace.curate("all", query, include=["quarantined"], split=(0.5, 0.25, 0.25))
    assert manifest.episodes == 4
    shutil.rmtree(folder)
    again = workspace.curate("again", query, include=["quarantined"], split=(0.5, 0.25, 0.25))
    assert (again.checksums, again.warnings) == (manifest.checksums, manifest.warnings)


@pytest.mark.parametrize(("column", "view"), [("number", "episodes"), ("in_common", "duplicates")])
def test_a_damaged_part_is_named_with_the_remedy(workspace, folder, column, view):
    (part,) = (each for each in (folder / "parts").iterdir() if column in read_schema(each).names)
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(WorkspaceError, match=r"derived table cannot be read.*Delete the folder"):
        rows(workspace, f"FROM {view}")
    (problem,) = workspace.doctor().problems
    assert (problem.uri, problem.remedy[:17]) == (str(part), "Delete the folder")
    shutil.rmtree(folder)
    assert len(rows(workspace, "SELECT status FROM episodes")) == 4


@pytest.mark.parametrize("table", ["fingerprints", "measurements"])
def test_damage_in_the_log_is_not_written_into_the_table(workspace, folder, takes, table):
    expected = answers(workspace, takes[0])
    shutil.rmtree(folder)
    sound = {path: path.read_bytes() for path in (folder.parent / table).iterdir()}
    for path in sound:
        rows = read_table(path)
        path.unlink()
        write_table(rows.slice(1), path)
    (warning,) = workspace.run(takes[:4], build(), workers=0).warnings
    assert "this catalog file is damaged" in warning
    for path, data in sound.items():
        path.write_bytes(data)
    assert answers(workspace, takes[0]) == expected


def test_matches_that_were_found_by_other_rules_are_not_used(workspace, folder, monkeypatch):
    expected = rows(workspace, "FROM duplicates ORDER BY ALL")
    (part,) = (p for p in (folder / "parts").iterdir() if "in_common" in read_schema(p).names)
    part.write_bytes(b"not to be read")
    monkeypatch.setattr(derived, "DUPLICATES_DEFINITION", "other rules")
    assert rows(workspace, "FROM duplicates ORDER BY ALL") == expected != []


def test_doctor_removes_only_what_has_long_been_out_of_use(workspace, folder):
    (version,) = (folder / "versions").iterdir()
    (part,) = json.loads(version.read_text())["parts"]
    replaced = {str(version), str(folder.parents[1] / part["key"])}
    workspace.run(None, build(gate=GATES[1]), workers=0)
    for path in replaced:
        os.utime(path, (0, 0))
    assert not workspace.doctor().leftovers
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))
    assert {each.uri for each in workspace.doctor(clean=True).leftovers} == replaced
    assert reads_derived(workspace, "status")


def test_a_run_succeeds_where_the_table_cannot_be_stored(workspace, folder, takes):
    shutil.rmtree(folder)
    folder.touch()
    report = workspace.run(takes[:5], build(), workers=0)
    assert report.succeeded
    assert report.statuses.total() == 5
    assert "queries stay slower" in report.warnings[0]


def test_duplicates_are_found_among_old_and_new_episodes(takes, tmp_path):
    pipeline = hflow.Pipeline("test", defaults=False)

    @pipeline.check(version=1)
    def chained(episode):
        n = int(episode.metadata["n"])
        hashes = [n, n + 1] if n < 7 else [100 + n % 3]
        return hflow.Evidence().add_fingerprint("messages", hashes)

    def groups():
        query = (
            "SELECT list(n::INT ORDER BY n::INT) FROM duplicates JOIN episodes USING (episode_id)"
        )
        return sorted(
            each for (each,) in workspace.sql(f"{query} GROUP BY duplicate_group").fetchall()
        )

    def compared():
        latest = max((tmp_path / "workspace/catalog/derived/versions").iterdir())
        return json.loads(latest.read_text())["duplicates"]["log_rows"]["fingerprints"]

    workspace, sources = hflow.Workspace(tmp_path / "workspace"), tmp_path / "takes"
    sources.mkdir()
    for new, expected, in_the_table in (
        ([0, 1, 3, 4, 5, 7], [[0, 1], [3, 4, 5]], 6),
        ([2], [[0, 1, 2, 3, 4, 5]], 6),  # too few for a pass, so the query makes it
        ([8, 10], [[0, 1, 2, 3, 4, 5], [7, 10]], 9),
    ):
        for n in new:
            shutil.copy(takes[0].with_name(f"{n}.mcap"), sources)
        workspace.run(sources, pipeline, path_pattern="{n}.mcap", workers=0)
        assert (groups(), compared()) == (expected, in_the_table)
    ends = "SELECT episode_id FROM episodes WHERE n IN ('0', '5', '8')"
    assert workspace.curate("set", ends, drop_duplicates=True).episodes == 2
