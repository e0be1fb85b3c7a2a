"""Every export is on record, and an increment holds what its buyer lacks."""

import csv
import errno
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from exporters.numbered import FRONT, Numbered, ingested
from recordings.builder import SECOND, START
from support import cli

import hflow
from hflow.catalog.deliveries import last_change
from hflow.catalog.log import Log
from hflow.store import Store, sha256_of

BY_TASK = "SELECT episode_id, {split} AS split FROM episodes WHERE {where}"


def take(seed):
    return Numbered(seed, frames=12, operator=f"Person {'ABCD'[seed] * 4}").whole()


@pytest.fixture(scope="module")
def three(tmp_path_factory):
    return ingested(tmp_path_factory.mktemp("three"), *map(take, range(3)))


@pytest.fixture
def workspace(three, tmp_path):
    return hflow.Workspace(shutil.copytree(three.uri, tmp_path / "workspace"))


@pytest.fixture
def ids(workspace):
    return [
        each
        for (each,) in workspace.sql("SELECT episode_id FROM episodes ORDER BY task").fetchall()
    ]


@pytest.fixture
def export(workspace, tmp_path):
    def export(name, where="true", split="'train'", **options):
        """Curates, and writes the delivery `name` to a folder of that name."""
        workspace.curate("set", BY_TASK.format(where=where, split=split))
        options = {"to": "mcap", "delivery": name, "split": options.pop("only", None)} | options
        return workspace.export("set", tmp_path / name, **options)

    return export


def held(workspace, name):
    query = f"SELECT episode_id FROM deliveries WHERE delivery = '{name}'"
    return {each for (each,) in workspace.sql(query).fetchall()}


def recorded(workspace):
    return (
        workspace.sql("FROM deliveries ORDER BY episode_id, clip")
        .to_arrow_table()
        .to_pylist(maps_as_pydicts="strict")
    )


def withdrawn(report):
    with (report.folder / "withdraw.csv").open() as sheet:
        return {
            (row["episode_id"], row["reason"], row["delivery"]) for row in csv.DictReader(sheet)
        }


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize(
    ("to", "options", "own_files"),
    [
        ("mcap", {}, 1),
        ("mp4", {}, 4),
        ("hdf5", {}, 1),
        ("rosbag2", {}, 2),
        ("lerobot", {}, 0),
        ("lerobot", {"version": "2.1"}, 3),
    ],
)
@pytest.mark.slow
def test_each_row_is_recorded_with_the_hashes_of_its_files(workspace, out, to, options, own_files):
    split = "if(task = 'task 1', 'train', 'test')"
    sql = f"""SELECT episode_id, {split} AS split, {START} + n * {SECOND // 2} AS start_ns,
        {START} + (n + 1) * {SECOND // 2} AS end_ns FROM episodes, range(2) t(n)"""
    manifest = workspace.curate("set", sql, spans=True)
    report = workspace.export("set", out, to=to, options=options, recipient="Acme", author="me")
    found, pinned = recorded(workspace), {(r.episode_id, r.clip): r for r in manifest.rows()}
    assert {
        (r["delivery"], r["recipient"], r["author"], r["manifest"], r["format"]) for r in found
    } == {(report.delivery, "Acme", "me", "set@1", to)}
    assert [(r["episode_id"], r["clip"]) for r in found] == sorted(pinned)
    assert len({path for row in found for path in row["files"]}) == 6 * own_files
    for row in found:
        assert row["canonical_sha256"] == pinned[row["episode_id"], row["clip"]].columns["sha256"]
        assert row["files"] == {path: sha256_of(out / path) for path in row["files"]}
        if to in ("hdf5", "rosbag2", "mcap"):  # these name their episode
            assert any(row["episode_id"].encode() in (out / p).read_bytes() for p in row["files"])
    if (out / "SHA256SUMS").exists():
        assert found[0]["folder_sha256"] == hflow.verify(out).checksums_sha256


@pytest.mark.slow
def test_a_record_changes_no_later_export_and_no_manifest(workspace, tmp_path):
    before = last_change(Log(workspace._store))
    workspace.export("all", tmp_path / "a", to="mp4")
    workspace.export("all", tmp_path / "b", to="mp4", recipient="task", author="Front Camera")
    workspace.export("all", tmp_path / "c", to="mp4", delivery="third")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(tmp_path / "c")
    sql = "SELECT episode_id FROM episodes"
    assert workspace.curate("all", sql, include="quarantined", if_changed=True).version == 1
    assert last_change(Log(workspace._store)) == before  # which is what Airflow announces


@pytest.mark.slow
def test_exports_at_the_same_time_get_names_of_their_own(workspace, tmp_path):
    def export(number):
        def wait_for_the_other(*_):
            if not waited[number]:
                waited[number] = True
                both.wait(60)

        folder = tmp_path / str(number)
        return workspace.export(
            "all", folder, to="mcap", delivery="a", on_progress=wait_for_the_other
        )

    both, waited = threading.Barrier(2), [False, False]
    with ThreadPoolExecutor() as threads:
        first, second = sorted(threads.map(export, range(2)), key=lambda each: each.delivery)
    assert first.delivery == "a" and "another export took the name" in second.warnings[0]
    assert len(held(workspace, "a")) == len(held(workspace, second.delivery)) == 3


@pytest.mark.slow
def test_an_export_that_cannot_be_recorded_says_so(workspace, tmp_path, monkeypatch):
    def read_only(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    workspace.export("all", tmp_path / "first", to="mcap")
    workspace.curate(
        "clips",
        f"SELECT episode_id, {START} start_ns, {START + SECOND // 2} end_ns FROM episodes",
        spans=True,
    )
    monkeypatch.setattr(Store, "scratch", read_only)
    report = workspace.export("clips", tmp_path / "second", to="mcap")
    assert report.delivery is None and "was not recorded" in report.warnings[0]
    assert hflow.verify(report.folder).succeeded and len(recorded(workspace)) == 3


@pytest.mark.slow
@pytest.mark.parametrize("to", ["mcap", "mp4"])
def test_increments_build_on_one_another(workspace, export, ids, tmp_path, to):
    export("one", "task < 'task 2'", to=to, recipient="Acme")
    two = export("two", to=to, since="one")
    assert (held(workspace, "two"), withdrawn(two), two.episodes) == ({ids[2]}, set(), 1)

    workspace.label(ids[0], {"grade": "A"})
    assert "--since" in str(workspace.revoke(ids[1], "Person BBBB has changed her mind"))
    three = export("three", to=to, since="two", recipient=" ACME")
    told = str(workspace.revoke(ids[1]))
    assert "told them to delete" in told and "--since" not in told
    assert held(workspace, "three") == {ids[0]}
    assert withdrawn(three) == {(ids[0], "replaced", "one"), (ids[1], "revoked", "one")}
    everything = b"".join(contents(three.folder).values())
    assert b"BBBB" not in everything and b"changed her mind" not in everything
    with (three.folder / "withdraw.csv").open() as sheet:
        listed = {row["path"]: row["sha256"] for row in csv.DictReader(sheet)}
    assert listed.pop("report.html") == ""  # it has pictures of the revoked episode
    assert listed == {path: sha256_of(tmp_path / "one" / path) for path in listed}
    for path in listed:
        (tmp_path / "one" / path).unlink()
    remedies = [each.remedy for each in hflow.verify(tmp_path / "one").problems]
    assert len(remedies) == len(listed) and all("withdraw.csv" in each for each in remedies)

    four = export("four", "false", to=to, since="three")
    assert sha256_of(four.folder / "SHA256SUMS") in str(four)
    gone = "no longer in the manifest"
    assert withdrawn(four) == {(ids[0], gone, "three"), (ids[2], gone, "two")}
    assert all(hflow.verify(each.folder).succeeded for each in (two, three, four))
    assert {(r["recipient"], r["withdrawn_by"] is None) for r in recorded(workspace)} == {
        ("Acme", False)
    }
    export("five", to=to, since="four")
    assert held(workspace, "five") == {ids[0], ids[2]}


@pytest.mark.slow
def test_an_increment_with_nothing_in_it_is_refused(export, tmp_path):
    export("one")
    with pytest.raises(hflow.HflowError, match="nothing that is new or changed since one"):
        export("two", "task <> 'another query'", since="one")
    assert not (tmp_path / "two").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"to": "mp4"},
        {"keep_names": True},
        {"keep_records": ["rig"]},
        {"split": "'test'"},
        {"redaction": hflow.Redaction(drop_topics=FRONT)},
    ],
)
def test_another_form_replaces_everything(workspace, export, ids, change):
    export("one")
    assert withdrawn(export("two", since="one", **change)) == {(i, "replaced", "one") for i in ids}
    redactions = {r["redaction"] for r in recorded(workspace) if r["delivery"] == "two"}
    assert redactions == {json.dumps({"drop_topics": [FRONT]}) if "redaction" in change else None}


@pytest.mark.slow
def test_a_new_mark_counts_where_marks_are_delivered(workspace, export, ids):
    export("plain", to="mp4")
    export("rows", to="hdf5")
    workspace.mark(ids[1], "slip", START, START + SECOND)
    assert withdrawn(export("two", to="mp4", since="plain")) == {(ids[1], "replaced", "plain")}
    with pytest.raises(hflow.HflowError, match="nothing that is new"):
        export("three", to="hdf5", since="rows")


@pytest.mark.slow
def test_a_note_that_names_a_revoked_person_is_replaced(workspace, export, ids):
    workspace.label(ids[1], {"operator": "Zoë Quillfeather"})
    workspace.mark(ids[0], "call", START, START + SECOND, note="Quillfeather rings")
    export("one", to="mp4", keep_names=True)
    workspace.revoke(person="Zoë Quillfeather", why="asked")
    two = export("two", to="mp4", keep_names=True, since="one")
    assert withdrawn(two) == {(ids[0], "replaced", "one"), (ids[1], "revoked", "one")}
    assert b"Quillfeather" not in b"".join(contents(two.folder).values())


@pytest.mark.slow
def test_a_list_in_the_query_and_a_mark_beside_a_span_count_where_they_are_delivered(
    workspace, ids, tmp_path
):
    def export(name, tags, **terms):
        span = f"{START} AS start_ns, {START + SECOND // 2} AS end_ns"
        workspace.curate("set", f"SELECT episode_id, {span}, {tags} tags FROM episodes", spans=True)
        terms |= {"delivery": name, "options": {"whole_episodes": True}}
        return workspace.export("set", tmp_path / name, to="mcap", **terms)

    export("one", "['a']")
    workspace.mark(ids[0], "slip", START + SECOND * 3 // 4, START + SECOND)
    export("two", "if(task = 'task 1', ['b'], ['a'])", since="one")
    assert held(workspace, "two") == {ids[0], ids[1]}


@pytest.mark.slow
def test_only_the_split_that_left_counts(workspace, export, ids):
    split = "if(task = 'task {}', 'test', 'train')".format
    export("one", split=split(0), to="hdf5", only="train")
    assert held(workspace, "one") == {ids[1], ids[2]}
    two = export("two", split=split(0), to="hdf5", only="test", since="one")
    assert (held(workspace, "two"), withdrawn(two)) == ({ids[0]}, set())
    three = export("three", split=split(1), to="hdf5", only="train", since="two")
    assert withdrawn(three) == {
        (ids[0], "replaced", "two"),
        (ids[1], "no longer in the split", "one"),
    }
    export("both", split=split(0), to="hdf5")
    for each in ids[:2]:
        workspace.label(each, {"grade": "A"})
    half = export("half", split=split(0), to="hdf5", only="train", since="both")
    assert "1 changed, 1 unchanged" in str(half) and "outdated version of 1 row" in str(half)
    with pytest.raises(hflow.HflowError, match="no split 'trian'"):
        export("four", to="hdf5", only="trian", since="three")


def test_a_manifest_that_is_all_revoked_can_still_be_withdrawn(workspace, export, ids, out):
    export("one", "task = 'task 0'")
    workspace.revoke(ids[0], "asked")
    report = workspace.export("set", out, to="mcap", since="one")
    assert withdrawn(report) == {(ids[0], "revoked", "one")}
    (out / "withdraw.csv").unlink()
    assert not hflow.verify(out).succeeded


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--since", "one", "--recipient", "Zenith"], "was for Acme, so Zenith does not hold it"),
        (["--since", "onr"], "no delivery 'onr'"),
        (["--delivery", "one"], "called one already"),
        (["--delivery", "=1+1"], "cannot name a delivery"),
        (["--recipient", " "], "--recipient is empty"),
    ],
)
@pytest.mark.slow
def test_terms_that_do_not_fit_are_refused(workspace, export, out, options, message):
    export("one", recipient="Acme")
    done = cli("export", "set", out, "--to", "mcap", "-w", workspace.uri, *options, expect=2)
    assert message in done.stderr and not out.exists()


@pytest.mark.slow
def test_a_delivery_that_an_increment_passes_over_is_named(export):
    export("one", "task = 'task 0'", recipient="Acme")
    export("two", "task < 'task 2'", since="one")
    assert "Acme has also had two" in export("three", since="one").warnings[0]


@pytest.mark.slow
def test_an_increment_names_other_deliveries_that_hold_a_revoked_episode(workspace, export, ids):
    export("old", recipient="Acme")
    export("theirs", recipient="Zenith")
    export("one", recipient="Acme")
    workspace.revoke(ids[0], "asked")
    assert "also has revoked episodes in old, which" in str(export("two", since="one"))


@pytest.mark.slow
def test_an_increment_may_not_forget_a_field_of_names(workspace, export, ids):
    workspace.label(ids[0], {"witness": "Di Okafor"})
    export("one", "task = 'task 0'", name_fields="witness")
    with pytest.raises(hflow.HflowError, match="one was redacted with --name-field witness"):
        export("two", since="one")
    assert export("two", since="one", name_fields="witness").episodes == 2


@pytest.mark.slow
def test_a_camera_or_a_split_may_be_named_like_an_episode(workspace, export):
    export("joined", to="lerobot", cameras=f"episode_9={FRONT}")
    export("apart", to="hdf5", split="'episode_9'")
    assert sorted(len(row["files"]) for row in recorded(workspace)) == [0] * 3 + [1] * 3
