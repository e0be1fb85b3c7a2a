"""Readers share one DuckDB, and no query can tell."""

import gc
import os
import re

import pytest
from support import ROOT, rows

import hflow
from hflow.catalog import database


@pytest.fixture(scope="module")
def workspace(originals, tmp_path_factory):
    workspace = hflow.Workspace(tmp_path_factory.mktemp("readers"))
    workspace.run(originals, workers=0)
    workspace.label("a", {"discarded": True})
    workspace.run(originals / "a.mcap", steps=["clocks"], force=True, workers=0)
    return workspace


def count(workspace):
    return workspace.sql("SELECT count(*) FROM episodes").fetchall()


def test_each_view_declares_all_that_it_reads(workspace):
    """A view that did not would fail by itself, and be found only in a DuckDB that has them all."""
    views = rows(workspace, "SELECT table_schema, table_name FROM information_schema.tables")
    assert len(views) > 50
    for view in views:
        name = "{table_schema}.{table_name}".format(**view).removeprefix("main.")
        query = f"SELECT current_database() FROM (SELECT count(*) FROM {name})"
        assert workspace.sql(query).fetchall()[0][0].startswith("hflow_"), name


def test_a_relation_outlives_other_queries_and_later_commits(workspace, monkeypatch):
    graded = workspace.sql("SELECT count(*) FROM labels").limit(1)
    before = graded.fetchall()
    workspace.label("b", {"grade": "good"})
    gc.collect()
    count(workspace)
    monkeypatch.setattr(database, "DATABASES_PER_INSTANCE", 1)
    count(workspace)
    assert graded.project("*").fetchall() == before


def test_what_one_query_sets_or_makes_does_not_reach_the_next(workspace):
    setting = "SELECT current_setting('default_order')"
    before = workspace.sql(setting).fetchall()
    made = workspace.sql(f"SET default_order = 'DESC'; CREATE TABLE mine AS SELECT 1; {setting}")
    assert made.fetchall() != before == workspace.sql(setting).fetchall()
    listed = rows(workspace, "SELECT DISTINCT table_catalog FROM information_schema.tables")
    assert len(listed) == 1
    with pytest.raises(hflow.HflowError, match="mine does not exist"):
        workspace.sql("FROM mine")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_can_query(workspace):
    expected = count(workspace)
    if (child := os.fork()) == 0:
        try:
            os._exit(count(workspace) != expected)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_only_the_catalog_knows_its_tables():
    sources = (
        path
        for path in (ROOT / "hflow").rglob("*.py")
        if ROOT / "hflow/catalog" not in path.parents
    )
    assert [p for p in sources if re.search(r"(FROM|JOIN)\s+stored\.", p.read_text())] == []
