"""Once a person is revoked, nothing that is made from an older manifest shows or names her."""

import json

import pytest
from consent import people
from consent.people import FRAMES, HERS, NAME, WHY, numbers_under, traces_under
from exporters.numbered import FRONT, JOINTS
from recordings import scene
from support import column, rows

import hflow
from hflow.exporters.export import EXPORTERS

pytestmark = pytest.mark.slow

HERS_IN_SQL = f"operator IN ('{NAME}', 'zoe_quillfeather')"
MANIFESTS = ("whole", "clips", "merged")


@pytest.fixture(scope="module")
def revoked(tmp_path_factory):
    """The workspace, her episodes, and a folder of what each format held before she was revoked."""
    folder = tmp_path_factory.mktemp("revoked")
    workspace = hflow.Workspace(folder / "workspace")
    workspace.run(people.make_recordings(folder / "in"), people.pipeline(), workers=0)
    everyone = f"FROM episodes WHERE {HERS_IN_SQL} OR true  -- with Quillfeather's takes"
    workspace.curate("whole", everyone)
    workspace.curate("clips", everyone, clips_s=0.5)
    workspace.curate("hers", f"FROM episodes WHERE {HERS_IN_SQL}")
    workspace.curate("others", f"FROM episodes WHERE NOT {HERS_IN_SQL}")
    workspace.merge("merged", ["hers", "others"])
    for to in EXPORTERS.names():
        people.export(workspace, "whole", folder / "before" / to, to, keep_names=True)
    workspace.manifest("whole").dataset()
    return workspace, workspace.revoke(person=NAME, why=WHY).new, folder / "before"


@pytest.mark.parametrize(
    ("manifest", "keep_names"),
    [("whole", False), ("whole", True), ("clips", False), ("merged", True)],
)
@pytest.mark.parametrize("to", EXPORTERS.names())
def test_no_export_has_her_frames_or_her_name(revoked, tmp_path, to, manifest, keep_names):
    workspace, hers, before = revoked
    assert max(numbers_under(before / to)) >= HERS and traces_under(before / to)

    report = people.export(workspace, manifest, tmp_path, to, keep_names=keep_names)

    assert numbers_under(tmp_path) == set(range(FRAMES))
    assert traces_under(tmp_path, hers) == []
    assert report.episodes == 2 and "left out 2 revoked episodes" in report.warnings[0]


def test_a_delivery_says_how_many_it_left_out_and_keeps_other_names(revoked, tmp_path):
    revoked[0].export("whole", out := tmp_path / "out", to="mcap", keep_names=True)
    described = json.loads((out / "delivery.json").read_text())["manifest"]
    assert (described["episodes"], described["left_out"]) == (2, {"revoked": 2})
    assert "Bo Marsh" in (out / "report.html").read_text()
    assert hflow.verify(out).succeeded


@pytest.mark.parametrize("manifest", MANIFESTS)
def test_no_dataset_or_mixture_has_her_frames(revoked, manifest):
    workspace, hers, _ = revoked
    with pytest.warns(UserWarning, match="left out 2 revoked episodes"):
        dataset = workspace.manifest(manifest).dataset()
    mixture = hflow.Mixture({dataset: 3, workspace.manifest("others").dataset(): 1})
    for samples in (list(dataset), list(mixture.shuffled())):
        pictures = (sample["observation.images.front"].transpose(1, 2, 0) for sample in samples)
        assert set(map(scene.number_in, pictures)) == set(range(FRAMES))
        assert not {sample["episode_id"] for sample in samples} & set(hers)


@pytest.mark.parametrize("subject", [{}, {"name": "whole"}, {"name": "hers"}, {"as_of": 2}])
def test_no_report_has_a_picture_of_her(revoked, tmp_path, subject):
    revoked[0].report(**subject, out=tmp_path / "report.html")
    numbers = numbers_under(tmp_path)
    assert numbers <= set(range(FRAMES)) and bool(numbers) == (subject != {"name": "hers"})


def test_a_manifest_of_hers_alone_is_refused(revoked, tmp_path):
    with pytest.raises(hflow.HflowError, match="every episode of manifest hers@1 is revoked"):
        revoked[0].export("hers", tmp_path, to="mcap")
    with pytest.raises(hflow.HflowError, match="every episode"):
        revoked[0].manifest("hers").dataset()


@pytest.mark.parametrize("manifest", MANIFESTS)
def test_stored_rows_stay_and_rebuild_as_they_were(revoked, manifest):
    workspace, hers, _ = revoked
    assert len(workspace.manifest(manifest).table()) == 4
    with pytest.warns(UserWarning, match="hold 2 revoked episodes"):
        assert len(workspace.manifest(manifest).rows()) == 4
    rebuilt = workspace.rebuild(manifest)
    assert rebuilt.succeeded and rebuilt.revoked == hers and "identical" in str(rebuilt)


def test_new_manifests_and_merges_leave_her_out_and_rebuild(crew):
    crew.curate("other", "SELECT episode_id FROM episodes WHERE operator <> 'Bo Marsh'")
    crew.revoke(person=NAME, why=WHY)
    curated = crew.curate("new", "FROM episodes", include=["quarantined", "pending"])
    for manifest in (curated, crew.merge("both", ["all", "other"])):
        assert (manifest.episodes, manifest.left_out) == (2, {"revoked": 2})
        assert crew.rebuild(manifest.name).succeeded


def test_an_export_is_given_up_if_consent_goes_while_it_runs(crew, tmp_path):
    def revoke(progress):
        crew.revoke("first", WHY)

    with pytest.raises(hflow.HflowError, match="during the export"):
        crew.export("all", tmp_path / "out", to="mcap", on_progress=revoke)
    assert not (tmp_path / "out").exists()


def test_sql_on_messages_leaves_her_out_even_as_of_an_earlier_commit(crew):
    query = f"SELECT DISTINCT episode_id FROM messages('{JOINTS}') WHERE position[1] > 0"
    commit = crew.curate("moving", query).commit
    revocation, ids = crew.revoke(person=NAME, why=WHY), column(crew, "episode_id")
    assert "the rows are identical" in str(crew.rebuild("moving"))

    for as_of in (None, commit):
        warnings = []
        found = rows(crew, query, as_of=as_of, on_warning=warnings.append)
        assert {row["episode_id"] for row in found} == {ids["third"], ids["fourth"]}
        assert warnings == [f"left out 2 revoked episodes, such as {revocation.new[0]}"]

    people.remove(revocation.files)
    with pytest.warns(UserWarning, match="revoked"):
        assert len(rows(crew, f"FROM messages('{FRONT}')")) == 2 * FRAMES
    rebuilt = crew.rebuild("moving")
    assert rebuilt.succeeded and "cannot be compared" in str(rebuilt)
