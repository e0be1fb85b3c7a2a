"""What a later release may have stored is passed over, or else calls for an upgrade."""

import hashlib
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import by_name, rows

import hflow
from hflow.catalog import compaction, tables

FORMAT_1 = Path(__file__).with_name("format_1") / "workspace"


@pytest.fixture
def workspace(tmp_path):
    return hflow.Workspace(shutil.copytree(FORMAT_1, tmp_path / "workspace"))


def append(workspace, **entry):
    log = Path(workspace.uri, "catalog", "log")
    path = log / f"{len(list(log.iterdir())) + 1:012d}.json"
    path.write_text(json.dumps({"time": "", "run_id": "later", "adds": [], **entry}))
    return path


def data_file(workspace, table, **columns):
    key = compaction.new_key(table)
    (path := Path(workspace.uri, key)).parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({**columns, "commit": pa.nulls(1, pa.int64())}), path)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    return {"table": table, "key": key, "rows": 1, "sha256": sha256}


def with_unknown_keys(value):
    """In every record, and not in what is a mapping by nature."""
    if isinstance(value, list):
        return list(map(with_unknown_keys, value))
    if not isinstance(value, dict):
        return value
    nested = ("adds", "activates", "steps", "transforms", "gates", "recipe", "clips", "split")
    inner = {key: with_unknown_keys(value[key]) for key in nested if key in value}
    return {key: each for key, each in value.items() if key != "crc32"} | inner | {"later": [1]}


def test_unknown_keys_are_passed_over(workspace):
    before = by_name(workspace)
    shutil.rmtree(Path(workspace.uri, "catalog", "checkpoints"))
    for path in Path(workspace.uri).rglob("*.json"):
        path.chmod(0o644)
        path.write_text(json.dumps(with_unknown_keys(json.loads(path.read_text()))))
    assert by_name(workspace) == before
    assert workspace.doctor().succeeded and workspace.rebuild("training").succeeded


def test_unknown_columns_and_tables_outlive_merges_and_absent_ones_are_null(workspace, monkeypatch):
    episode = [workspace.show("first").episode_id]
    mark = {"name": ["wave"], "start_ns": [1], "end_ns": [2], "withdrawn": [False]}
    adds = [data_file(workspace, "marks", episode_id=episode, colour=["red"], **mark)]
    adds += [data_file(workspace, "invoices", buyer=["x"]) for _ in range(compaction.FAN_IN)]
    append(workspace, adds=adds)
    (found,) = rows(workspace, "FROM marks WHERE name = 'wave'")
    assert found["note"] is None and "colour" not in found

    start_ns = workspace.show("first").start_ns
    for number in range(compaction.FAN_IN):
        workspace.mark("first", f"mark_{number}", start_ns, start_ns + 1)
    assert workspace.doctor().succeeded
    later = tables.TABLES["marks"] | {"colour": tables.TEXT, "size": tables.INTEGER}
    monkeypatch.setitem(tables.TABLES, "marks", later)
    colours = rows(workspace, "SELECT DISTINCT colour, size FROM marks ORDER BY ALL")
    assert colours == [{"colour": "red", "size": None}, {"colour": None, "size": None}]


@pytest.mark.parametrize(
    "act",
    [
        lambda workspace: workspace.sql("FROM episodes"),
        lambda workspace: workspace.label("first", {"grade": 1}),
        lambda workspace: workspace.run(),
        lambda workspace: workspace.doctor(clean=True),
    ],
    ids=["sql", "label", "run", "doctor"],
)
def test_a_commit_of_a_newer_format_calls_for_an_upgrade(workspace, act):
    path = append(workspace, format=2, adds="of another shape", crc32=0)
    with pytest.raises(hflow.HflowError, match=f"{path.name} has format 2.*Upgrade hflow-sdk"):
        act(workspace)
    assert len(rows(workspace, "FROM episodes", as_of=int(path.stem) - 1)) == 4


def test_a_manifest_of_a_newer_format_calls_for_an_upgrade(workspace):
    path = Path(workspace.uri, "manifests", "training", "2", "manifest.json")
    path.unlink()
    path.write_text('{"format": 2}')
    for act in (lambda: workspace.manifest("training"), workspace.doctor):
        with pytest.raises(hflow.HflowError, match="Upgrade hflow-sdk"):
            act()
    assert workspace.manifest("training@1").episodes == 2
