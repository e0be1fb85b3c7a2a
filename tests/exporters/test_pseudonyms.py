"""No export holds a person's name, unless that was asked for."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml
from exporters.planted import MARK, OPERATOR
from formats.hive import SIMULATED_PROFILE, trials_in
from mcap.stream_reader import StreamReader
from support import files_in

import hflow
from hflow.exporters.pseudonyms import Pseudonyms

pytestmark = pytest.mark.slow

FORMATS = ("mcap", "lerobot", "rlds", "hdf5", "datahive", "rosbag2")


def decompressed(path):
    """A file's bytes, and all that its own reader finds in it."""
    yield path.read_bytes()
    if path.suffix == ".parquet":
        table = pq.read_table(path)
        yield from (repr(each).encode() for each in (table.to_pylist(), table.schema.metadata))
    elif path.suffix == ".mcap":
        yield from (repr(record).encode() for record in StreamReader(str(path)).records)
    elif path.suffix in (".h5", ".hdf5"):
        with h5py.File(path) as file:
            names = ["/"]
            file.visit(names.append)
            for item in (file[name] for name in names):
                yield repr((item.name, dict(item.attrs))).encode()
                if isinstance(item, h5py.Dataset) and item.dtype.kind in "OS":
                    yield repr(np.asarray(item[()]).tolist()).encode()


def naming(folder):
    """The files that have a planted name in them, or in their path."""
    return [
        str(path.relative_to(folder))
        for path in files_in(folder)
        for data in [b"".join([bytes(path.relative_to(folder)), *decompressed(path)])]
        if MARK in data.lower().replace(b"\0", b"")
    ]


def operators(delivery):
    return set(pq.read_table(delivery / "manifest.parquet")["operator"].to_pylist())


def export(workspace, folder, to, **options):
    if to == "datahive":
        options["robot_profile"] = folder.with_suffix(".yaml")
        made_by = {"board_fabrication": {"calibration_notes": f"levelled by {OPERATOR}"}}
        options["robot_profile"].write_text(yaml.safe_dump(SIMULATED_PROFILE | made_by))
    return workspace.export("set", folder, to=to, **options)


@pytest.mark.parametrize("to", FORMATS)
def test_no_export_holds_a_name(vendor, tmp_path, to):
    kept = (
        {"keep_records": "rig", "keep_attachments": ["calib*", "log.txt"]} if to == "mcap" else {}
    )
    report = export(vendor, tmp_path / "out", to, name_fields="witness", **kept)
    assert report.episodes == 2 and MARK.decode() not in str(report).lower()
    assert naming(tmp_path / "out") == []
    secret = Path(vendor.uri, "secret.key").read_bytes().strip()
    assert not any(secret in data for data in files_in(tmp_path / "out").values())

    export(vendor, tmp_path / "named", to, keep_names=True)
    assert naming(tmp_path / "named")


def test_a_deliverys_report_has_the_pseudonyms_of_its_manifest(vendor, delivery, tmp_path):
    page = (delivery / "report.html").read_text()
    assert "report.html" not in naming(delivery) and "unheard_of" in page
    assert all(name in page for name in operators(delivery))
    vendor.report("set", out=tmp_path / "report.html")
    assert naming(tmp_path) == ["report.html"]


def test_a_person_has_one_pseudonym_in_a_workspace_and_another_elsewhere(
    vendor, delivery, tmp_path
):
    export(vendor, tmp_path / "hive", "datahive")
    trials = trials_in(tmp_path / "hive").values()
    assert {row["operator_name"] for row in trials} == operators(delivery)
    assert len(operators(delivery)) == 2

    other = shutil.copytree(vendor.uri, tmp_path / "other")
    (other / "secret.key").write_text("cut short")
    with pytest.raises(hflow.HflowError, match=r"secret\.key is damaged"):
        export(hflow.Workspace(other), tmp_path / "out", "mcap")
    (other / "secret.key").unlink()
    export(hflow.Workspace(other), tmp_path / "out", "mcap")
    assert operators(tmp_path / "out").isdisjoint(operators(delivery))


def test_a_misspelt_name_field_is_refused(vendor, tmp_path):
    with pytest.raises(hflow.HflowError, match="Did you mean 'witness'"):
        export(vendor, tmp_path / "out", "mcap", name_fields="witnes")


NAMES = Pseudonyms(
    b"secret", people=["Zoë Plantød", "Ann", "Mark", "op-01", "mcap-robot", "植物太郎"]
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("by Zoë Plantød.", "by {}."),
        ("in/zoe_plantod/1.mcap", "in/{}/1.mcap"),
        ("ZoePlantod2", "{}2"),
        ("Plantød, Zoe\u0308", "{}"),
        ("zplantod", "{}"),
        ("s3://set/Zo%C3%AB%20Plant%C3%B8d/", "s3://set/{}/"),
        (json.dumps(["a\nZoë Plantød"]), '["a\\n{}"]'),
    ],
)
def test_a_name_is_found_however_it_is_spelled(text, expected):
    assert NAMES.text(text) == expected.format(NAMES.of("Zoë Plantød"))


@pytest.mark.parametrize("path", ["/nfs/a/users/{}/out.npy", "/home2/{}", r"C:\Users\{}\a.bag"])
def test_the_owner_of_a_home_folder_is_a_name(path):
    assert NAMES.text(path.format("plantedlogin")) == path.format(NAMES.of("plantedlogin"))


def test_words_that_only_look_like_a_name_stay():
    for text in (
        "channel 1",
        "mark the box",
        "the robot stops",
        "not_mcap",
        "op-010",
        "stop-01",
        "unknown",
    ):
        assert NAMES.text(text) == text
    assert NAMES.text("ask Mark, 植物太郎さん or OP_01").count("anon-") == 3
    assert NAMES.text(NAMES.of("Ann")) == NAMES.of(NAMES.of("Ann")) == NAMES.of("ann")
