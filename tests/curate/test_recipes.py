from pathlib import Path

from support import ROOT, cli_rows, column, rows


def recipe(name):
    return (ROOT / "catalog" / f"{name}.sql").read_text()


def test_yield_by_day_and_operator(corpus):
    found = cli_rows(recipe("yield_by_day_and_operator"), corpus.uri)
    assert [(r["day"], r["operator"], r["episodes"], r["yield_percent"]) for r in found] == [
        ("2026-03-02", "op-01", 2, 50),
        ("2026-03-02", "op-02", 2, 50),
        ("2026-03-03", "op-01", 1, 100),
    ]


def test_quarantine_reasons_by_version(corpus):
    assert corpus.sql(recipe("quarantine_reasons_by_version")).fetchall() == [
        ("1.9.0", "truncated", 1, 33.3),
        ("1.10.0", "frozen_video", 1, 50),
    ]


def test_damage_by_version(corpus):
    assert corpus.sql(recipe("damage_by_version")).fetchall() == [
        ("1.9.0", 3, 1, 33.3, ["truncated"]),
        ("1.10.0", 2, 0, 0, []),
    ]


def test_duplicates(corpus):
    found = rows(corpus, recipe("duplicates"))
    assert sorted(Path(row["source_uri"]).stem for row in found) == ["a", "copy"]


def test_training_set(corpus):
    ids, manifest = column(corpus, "episode_id"), corpus.curate("set", recipe("training_set"))
    assert {row.episode_id for row in manifest.rows()} == {ids["a"], ids["copy"]}
    assert manifest.warnings == []
