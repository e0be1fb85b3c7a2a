"""The report says in words what each gate means, and why people decided as they did."""

import pytest
from report.reading import read
from support import cli, record

import hflow
from hflow import checks, testing

pytestmark = pytest.mark.slow
HOSTILE = "<script>alert(1)</script>{{ 7 * 7 }}"


@pytest.fixture
def takes(tmp_path):
    dark = [testing.Black(start_s=0, duration_s=1.5)]
    record(tmp_path / "in" / "dark.mcap", duration_s=2, faults=dark)
    record(tmp_path / "in" / "fine.mcap", duration_s=2, seed=1, metadata={"operator": "Ada Quirk"})
    return tmp_path / "in"


def rules(workspace, tmp_path):
    gates = read(workspace.report(out=tmp_path / "report.html", sheets=0)).section("gates")
    return {name: cells[0] for name, cells in gates.rows().items()}


def test_every_default_gate_has_a_sentence_in_the_report_and_in_show(takes, workspace, tmp_path):
    workspace.run(takes, workers=0)
    shown = rules(workspace, tmp_path)
    for name, condition in hflow.Pipeline("default").gates.items():
        assert shown[name].endswith(f". {condition}")
    assert "black for 0.9 seconds or more" in shown["black_video"]
    assert "90% or more" in shown["black_video"]
    assert "The rule: No camera's picture" in cli("show", "dark", "-w", workspace.uri).stdout


def test_a_sentence_follows_the_condition_or_is_left_out(takes, workspace, pipeline, tmp_path):
    pipeline.add(checks.camera_exposure)
    pipeline.check(version=1, name="own")(lambda episode: {"frozen_span_s": 0})
    expected = {
        "black_video": ("black_span_s<=1", "is black for more than 1 second at"),
        "long": ("duration_s >= 1.50 and duration_s < 1200", "at least 1.5 seconds. The"),
        "share": ("black_share < 0.07", " 7% or more"),
        "truncated": ("black_share < 0.5 OR duration_s > 1", None),
        "partly": ("black_share < 0.5 AND messages > 1", None),
        "reversed": ("black_span_s > 1", None),
        "frozen_video": ("frozen_span_s < 0.9", None),
    }
    for name, (condition, _) in expected.items():
        pipeline.gate(name, condition)
    workspace.run(takes, pipeline, workers=0)
    shown = rules(workspace, tmp_path)
    for name, (condition, words) in expected.items():
        assert words in shown[name] if words else shown[name] == condition


def test_a_users_words_rerun_nothing(takes, workspace, tmp_path):
    def build(meaning, docstring):
        def moves(episode):
            return True

        pipeline, moves.__doc__ = hflow.Pipeline("test", defaults=False), docstring
        pipeline.check(version=1, critical=True)(moves)
        pipeline.gate("long", "duration_s > 1", meaning=meaning)
        return pipeline

    workspace.run(takes, build(None, None), workers=0)
    worded = build(HOSTILE, "The arm\n    moves.\n\n    A note for colleagues.")
    assert workspace.run(takes, worded, workers=0).processed == 0
    shown = rules(workspace, tmp_path)
    assert shown["moves"] == "The arm moves. moves_passed"
    assert shown["long"] == f"{HOSTILE} duration_s > 1"
    assert workspace.run(takes, worded, workers=0).run_id is None


def test_a_delivery_gives_reasons_without_names(takes, workspace, pipeline, tmp_path):
    pipeline.add(checks.camera_exposure)
    pipeline.gate("black_video", "black_span_s < 0.9")
    pipeline.gate("long", "duration_s > 1", meaning="Ada Quirk finds it long enough.")
    workspace.run(takes, pipeline, workers=0)
    workspace.release("dark", why=f"Ada Quirk put the light out {HOSTILE}", author="Bo Zwick")
    workspace.reject("fine", why="The cup fell", author="Bo Zwick")
    workspace.curate("set", "SELECT episode_id FROM episodes", include=["quarantined"])
    workspace.export("set", tmp_path / "out", to="mcap")

    page = read(tmp_path / "out" / "report.html")
    rejected, released = page.section("decisions").rows().values()
    assert rejected[:2] == ["Rejected", "The cup fell"]
    assert released[0].startswith("Released although it failed black_video The rule: No camera")
    assert released[1].endswith(f" put the light out {HOSTILE}") and "anon-" in released[2]
    assert not [word for word in ("Quirk", "Zwick") if word in page.text]


def test_no_report_says_why_consent_was_revoked(takes, workspace, pipeline, tmp_path):
    workspace.run(takes, pipeline, workers=0)
    workspace.revoke("fine", why="Her lawyer wrote")
    page = read(workspace.report(out=tmp_path / "report.html", sheets=0))
    assert "withdrawn their consent" in page.section("gates").rows()["revoked"][0]
    assert "lawyer" not in page.text


def test_a_release_is_not_explained_by_a_rule_that_came_later(takes, workspace, tmp_path):
    for limit_s in 5, 1:
        pipeline = hflow.Pipeline("test", defaults=False)
        pipeline.gate("long", f"duration_s > {limit_s}")
        if workspace.run(takes, pipeline, workers=0).quarantined:
            workspace.release("fine", why="Short, but whole")
    page = read(workspace.report(out=tmp_path / "report.html", sheets=0))
    (released,) = page.section("decisions").rows().values()
    assert released[:2] == ["Released although it failed long", "Short, but whole"]
