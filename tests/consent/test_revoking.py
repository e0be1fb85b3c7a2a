"""Whom a revocation covers, what it lists, and the workspace once those files are removed."""

import json
import shutil
from pathlib import Path

import pytest
from consent import people
from consent.people import HERS, NAME, WHY, numbers_under, take
from exporters.numbered import JOINTS
from run.test_scheduled import Scheduled
from support import cli, column, files_in, rows, steps_run

import hflow

pytestmark = pytest.mark.slow


def revoked(workspace):
    return {name for name, reasons in column(workspace, "reasons").items() if "revoked" in reasons}


def test_an_episode_is_revoked_once_and_for_good(crew):
    assert len(crew.revoke("first", WHY, author="dpo").new) == 1
    assert crew.revoke("first").new == []

    shown = crew.show("first")
    assert (shown.status, shown.reasons) == ("quarantined", ["revoked"])
    assert [(each["reason"], each["why"]) for each in shown.decisions] == [("revoked", WHY)]
    assert rows(crew, "SELECT author, why FROM revocations") == [{"author": "dpo", "why": WHY}]
    assert "rejected" not in cli("show", "first", "-w", crew.uri).stdout
    for refused in (lambda: crew.release("first", "a slip"), lambda: crew.episode("first")):
        with pytest.raises(hflow.HflowError, match="is revoked"):
            refused()


def test_a_dry_run_and_a_refusal_record_nothing(crew):
    before = files_in(crew.uri)
    assert len(crew.revoke(person=NAME, dry_run=True).new) == 2
    assert "It would revoke 1 episode" in str(crew.revoke("third", dry_run=True))
    for call, message in [
        ({"person": NAME}, "say why"),
        ({"person": "Zoe Quilfeather", "why": WHY}, f"Near matches: '{NAME}'"),
        ({"person": "Zoe", "why": WHY}, "Near matches"),
        ({"person": "unknown", "why": WHY}, "nobody's name"),
        ({"person": NAME, "field": "oprator", "why": WHY}, "Did you mean 'operator'"),
        ({"episode": "first", "person": NAME, "why": WHY}, "either an episode"),
    ]:
        with pytest.raises(hflow.HflowError, match=message):
            crew.revoke(**call)
    assert files_in(crew.uri) == before


def test_a_person_is_found_in_lists_but_not_among_reviewers(crew):
    crew.label("third", {"reviewer": NAME, "checked_by": NAME, "guest": "Di Okafor"})
    crew.label("fourth", {"participants": "Di Okafor; ZOE QUILLFEATHER"})
    crew.revoke(person=NAME, why=WHY)
    assert revoked(crew) == {"first", "second", "fourth"}
    crew.revoke(person="di okafor", field="Guest", why=WHY)
    assert "third" in revoked(crew)


def test_it_warns_of_what_may_be_hers_and_is_not_revoked(crew, tmp_path):
    crew.label("second", {"operator": "Bo Marsh"})
    crew.label("fourth", {"operator": "Quillfeather, Z."})
    (tmp_path / "in/copy.mcap").write_bytes(take(1, HERS, note="saved again"))
    pipeline = people.pipeline()
    pipeline.add(hflow.checks.fingerprint)
    crew.run(tmp_path / "in", pipeline, workers=0, activate=True)

    namesake, relabelled, *copies = crew.revoke(person=NAME, why=WHY).warnings
    assert revoked(crew) == {"first"} and "'Quillfeather, Z.' in 1 episode" in namesake
    assert column(crew, "episode_id")["second"] in relabelled
    assert any("copy.mcap duplicates" in each for each in copies)


def test_what_arrives_or_is_labelled_later_is_revoked_too(crew, tmp_path):
    crew.revoke(person=NAME, why=WHY)
    (tmp_path / "in/inside.mcap").write_bytes(take(5, HERS, wearer="ZoeQuillfeather"))
    (tmp_path / "in/beside.mcap").write_bytes(take(6, HERS))
    (tmp_path / "in/beside.json").write_text(json.dumps({"operator": NAME}))
    assert crew.plan(tmp_path / "in", people.pipeline()).steps["ingest"].total() == 1
    assert crew.run(tmp_path / "in", people.pipeline(), workers=0, keep_sources=True).succeeded
    crew.label("third", {"operator": NAME})
    crew.label("third", {"operator": None})

    assert revoked(crew) == {"first", "second", "third", "inside", "beside"}
    assert len(crew.revoke(person=NAME).episodes) == 5
    assert [each.kind for each in crew.revoke("beside").files] == ["source"]


def test_a_gate_called_revoked_works_as_before(crew):
    pipeline = people.pipeline()
    pipeline.gate("revoked", "length_s > 100")
    crew.run(None, pipeline, workers=0, activate=True)
    crew.release("third", "long enough")
    crew.release("first", "long enough")
    assert crew.curate("gated", "FROM episodes", include="quarantined").episodes == 4

    crew.revoke(person=NAME, why=WHY)
    expected = {"first": ["revoked"], "second": ["revoked"], "third": [], "fourth": ["revoked"]}
    assert column(crew, "reasons") == expected
    assert crew.release("fourth", "long enough") == ["revoked"]
    assert crew.curate("gated").episodes == 2


def test_the_list_is_complete_and_removing_it_leaves_a_sound_workspace(crew, tmp_path):
    crew.export("all", tmp_path / "out", to="mcap")
    crew.run(None, people.pipeline(version=2), workers=0, activate=True)
    shutil.copy(tmp_path / "in/first.mcap", tmp_path / "in/again.mcap")
    crew.run(tmp_path / "in", people.pipeline(version=2), workers=0)
    for name in ("first", "third"):
        crew.mark(name, "private", crew.show(name).start_ns, crew.show(name).start_ns + 10**8)
    crew.curate("marked", "FROM episodes").dataset(redaction=hflow.Redaction(blank=["private"]))
    crew.sql(f"FROM messages('{JOINTS}')").fetchall()

    call = "revoke", "--person", NAME, "-w", crew.uri
    listed = json.loads(cli(*call, "--why", WHY, "--format", "json").stdout)
    hers, text = sorted(listed["episodes"]), cli(*call).stdout
    assert listed["manifests"] == {"all@1": hers, "marked@1": hers}
    assert [each["episodes"] for each in listed["deliveries"]] == [hers]
    assert all(each["uri"] in text for each in listed["files"])
    assert {each["kind"] for each in listed["files"]} == {
        *("canonical file", "signals", "kept original", "artifact still.png", "source"),
        *("cached redacted copy", "cached dataset index", "cached messages"),
    }
    assert "still here" in cli("doctor", "-w", crew.uri).stdout

    people.remove(crew.revoke(person=NAME).files)
    shutil.rmtree(tmp_path / "out")
    assert max(numbers_under(tmp_path)) < HERS
    for cache in ("datasets", "messages", "redacted"):
        assert people.traces_under(tmp_path / "cache" / cache, hers) == []
    assert crew.revoke(person=NAME).files == []
    for words in (["doctor"], ["verify", "all"], ["rebuild", "all"], ["show", "first"]):
        assert "revoked" in cli(*words, "-w", crew.uri).stdout.lower()


def test_no_run_brings_her_back(crew, tmp_path):
    pipeline, kept = people.pipeline(), shutil.copytree(tmp_path / "in", tmp_path / "backup")
    people.remove(crew.revoke(person=NAME, why=WHY).files)
    options = {"workers": 0, "keep_sources": True, "activate": True}
    for sources, more in [(None, {}), (kept, {"refresh": True}), (kept, {"force": True})]:
        report = crew.run(sources, pipeline, **options, **more)
        assert report.succeeded and not report.warnings
    report = crew.run(None, people.pipeline(version=2), **options)
    assert steps_run(crew, report) == {"ingest": 2, "still": 2} and not report.warnings
    assert Scheduled(crew, kept, people.pipeline(version=2), force=True).all_tasks().succeeded
    assert crew.rebuild("all", pipeline, sources=kept).succeeded
    assert max(numbers_under(Path(crew.uri))) < HERS


def test_a_planned_task_passes_over_an_episode_that_was_revoked_meanwhile(crew, tmp_path):
    scheduled = Scheduled(crew, tmp_path / "in", people.pipeline(), force=True)
    people.remove(crew.revoke(person=NAME, why=WHY).files)
    report = scheduled.all_tasks()
    assert report.succeeded and report.processed == 2


def test_a_file_that_another_episode_needs_is_flagged_and_missed(crew):
    (shared,) = (each for each in crew.revoke("first", WHY).files if "still" in each.kind)
    assert shared.shared_with == [column(crew, "episode_id")["second"]] and shared.caution
    Path(shared.uri).unlink()
    assert [problem.uri for problem in crew.doctor().problems] == [shared.uri]


def test_a_source_that_was_recorded_over_is_flagged(crew, tmp_path):
    (tmp_path / "in/first.mcap").write_bytes(take(9, operator="Bo Marsh"))
    (source,) = (each for each in crew.revoke("first", WHY).files if each.kind == "source")
    assert "has changed" in source.caution


@pytest.mark.parametrize("version", ["3.0", "2.1"])
def test_an_episode_of_a_dataset_stays_revoked_without_its_files(crew, tmp_path, version):
    source, workspace = tmp_path / "dataset", hflow.Workspace(tmp_path / "second")
    crew.export("all", source, to="lerobot", options={"version": version})
    pipeline = hflow.Pipeline("plain", defaults=False)
    workspace.run(source, pipeline, workers=0)
    ((hers,),) = workspace.sql("SELECT min(episode_id) FROM episodes").fetchall()
    sources = [each for each in workspace.revoke(hers, WHY).files if each.kind == "source"]
    assert {len(each.shared_with) for each in sources} == {3 if version == "3.0" else 0}

    people.remove([each for each in sources if each.uri.endswith(".mp4")])
    report = workspace.run(source, pipeline, workers=0, keep_sources=True)
    assert report.succeeded and not report.processed and report.statuses["ok"] == 3
    assert len(rows(workspace, "FROM revocations")) == (1 if version == "3.0" else 2)
    assert any("3 episodes are not kept" in each for each in report.warnings) == (version == "3.0")


def test_a_workspace_in_a_bucket_lists_its_objects_and_cached_video(bucket, tmp_path):
    workspace = hflow.Workspace(bucket)
    workspace.run(people.make_recordings(tmp_path / "in"), people.pipeline(), workers=0)
    list(workspace.curate("all", "FROM episodes").dataset())
    files = {each.kind: each.uri for each in workspace.revoke(person=NAME, why=WHY).files}
    assert files["canonical file"].startswith(bucket) and Path(files["cached video"]).is_file()
