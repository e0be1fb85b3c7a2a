"""Who is answered, what is served, and what the SQL box can reach."""

import csv
import io
import signal
import subprocess
from pathlib import Path

import pytest
from support import command, files_in
from ui.visiting import SCRIPT, Visitor

import hflow
from hflow.catalog.catalog import Catalog
from hflow.errors import QueryError, UsageError
from hflow.store import Store, locate
from hflow.ui import sandbox, sandbox_process

pytestmark = pytest.mark.slow

FOXGLOVE = "https://app.foxglove.dev"
NO_TOKEN = {"Authorization": ""}
ENDLESS = "SELECT max(i)::VARCHAR AS episode_id FROM range(1000000000000000) t(i) WHERE hash(i) = 1"


def test_only_the_token_lets_one_in(onlooker):
    file = f"/objects/{onlooker.story('two')['sha256']}.mcap"
    for path in "/", "/api/episodes", file, f"{file}/thumbnail", "/no/such/page":
        for token in "", "wrong", "é":
            assert onlooker.get(path, params={"token": token}, headers=NO_TOKEN).status_code == 403
    assert onlooker.post("/api/sql", json={"sql": "SELECT 1"}, headers=NO_TOKEN).status_code == 403
    page = onlooker.get("/", params={"token": onlooker.token}, headers=NO_TOKEN)
    assert page.status_code == 200
    assert "set-cookie" not in page.headers
    assert page.headers["referrer-policy"] == "no-referrer"
    assert "unsafe" not in page.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Host", "rebound.invalid", 403),
        ("Host", "localhost.rebound.invalid:80", 403),
        ("Host", "localhost:9000", 200),
        ("Origin", "http://other.invalid", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "null", 403),
        ("Origin", FOXGLOVE, 403),
    ],
)
def test_host_and_origin_are_checked(onlooker, header, value, status):
    answer = onlooker.get("/api/workspace", headers={header: value})
    assert answer.status_code == status
    assert "access-control-allow-origin" not in answer.headers


def test_nothing_but_objects_and_the_pages_files_is_served(onlooker):
    for path in (
        "/objects/workspace.json",
        "/objects/..%2Fworkspace.json",
        f"/objects/{'0' * 64}.mcap",
        f"/objects/{'0' * 64}.mcap/thumbnail",
        "/static/..%2Fguard.py",
        "/static/..%2F..%2Fapi/episodes",
    ):
        assert onlooker.get(path).status_code == 404, path
    (page,) = (each for each in onlooker.story("two")["artifacts"] if "html" in each["name"])
    answer = onlooker.get(f"/objects/{Path(page['uri']).name}")
    assert answer.text == SCRIPT
    assert answer.headers["content-type"] == "application/octet-stream"
    assert answer.headers["content-disposition"] == "attachment"


def test_foxgloves_link_opens_one_file_by_range(onlooker):
    story, other = onlooker.story("two"), onlooker.story("dark")
    path, data = story["player"]["shared_path"], Path(story["uri"]).read_bytes()
    foxglove = NO_TOKEN | {"Origin": FOXGLOVE}
    assert onlooker.token not in path
    allowed = onlooker.options(path, headers=foxglove).headers
    assert allowed["access-control-allow-origin"] == FOXGLOVE
    assert "Range" in allowed["access-control-allow-headers"]
    assert "Accept-Ranges" in allowed["access-control-expose-headers"]
    assert onlooker.head(path, headers=foxglove).headers["content-length"] == str(len(data))
    assert onlooker.get(path, headers=foxglove).content == data
    for asked, part in {"5-9": data[5:10], "-8": data[-8:], "99-": data[99:]}.items():
        answer = onlooker.get(path, headers=foxglove | {"Range": f"bytes={asked}"})
        assert (answer.status_code, answer.content) == (206, part)
    assert onlooker.get(path, headers={"Range": f"bytes={len(data)}-"}).status_code == 416
    assert onlooker.get(path.replace(story["sha256"], other["sha256"])).status_code == 403
    assert onlooker.get(path, headers={"Origin": "http://other.invalid"}).status_code == 403
    as_token = {"Authorization": f"Bearer {path.split('/')[2]}"}
    assert onlooker.get("/api/episodes", headers=as_token).status_code == 403


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text('{private}')",
        "FROM '{private}'",
        "SELECT (SELECT count(*) FROM glob('{private}'))",
        "FROM query('SELECT 1')",
        "FROM spans('{private}')",
        "FROM spans('duckdb_' || 'views')",
        "FROM duckdb_settings",
        "SELECT current_setting('threads')",
        "COPY (SELECT 1) TO '{private}'",
        "ATTACH '{private}.db'",
        "LOAD json",
        "SET threads = 1",
        "SELECT 1; SELECT 2",
        "CREATE TABLE t AS SELECT 1",
        "PIVOT read_csv('{private}') ON a",
        "PIVOT episodes ON task || current_setting('threads')",
        "PIVOT episodes ON task IN (FROM '{private}')",
        "PIVOT episodes ON task USING max(current_setting('threads'))",
        "PIVOT episodes ON task; SET threads = 1",
        "CREATE TABLE t AS PIVOT episodes ON task",
        "",
    ],
)
def test_sql_may_name_nothing_outside_the_catalog(sql, tmp_path):
    with pytest.raises(QueryError, match="catalog"):
        sandbox_process.require_plain_select(sql.format(private=tmp_path / "private.csv"))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT 1 / 2, 3 // 2, t.a FROM (SELECT 1 AS a) t, unnest([1]); -- done",
        "WITH own AS (FROM main.episodes) SELECT as_version('1.2'), count(*) FROM own",
        "SELECT 'é;' FROM range(1000000000000);",
        "WITH hits AS (FROM messages('/joint_states') WHERE position_peak > 0) FROM spans('hits')",
        "SELECT count(*) FROM logs",
        "DESCRIBE episodes",
        "SHOW TABLES",
        "PIVOT episodes ON status USING count(*) GROUP BY task;",
        "PIVOT (SELECT status, 'é, on' AS a, task FROM episodes) ON status, lower(a) -- on",
        "WITH p AS (pivot episodes on status in ('ok'), task group by operator) FROM p",
    ],
)
def test_ordinary_sql_runs_confined(workspace, sql):
    sandbox_process.require_plain_select(sql)
    catalog = sandbox_process.ConfinedCatalog(Store(locate(workspace.uri)), 10**9)
    assert sandbox_process.table(catalog, sql)["rows"]


def test_a_confined_reader_is_locked_whatever_the_syntax(workspace, tmp_path):
    (private := tmp_path / "private.csv").write_text("a\n1\n")
    store = Store(locate(workspace.uri))
    assert Catalog(store).reader().select(f"FROM '{private}'").fetchall()
    reader = sandbox_process.ConfinedCatalog(store, 10**9).reader()
    for sql in f"FROM '{private}'", "SET enable_external_access = true":
        with pytest.raises(QueryError, match=r"disabled|locked"):
            reader.select(sql).fetchall()


def test_saving_a_manifest_is_no_way_round(visitor, workspace, tmp_path, monkeypatch):
    (private := tmp_path / "private.csv").write_text("a\n1\n")
    before = files_in(workspace.uri)
    sql = f"SELECT episode_id, content FROM episodes, read_text('{private}')"
    assert "not part of the catalog" in visitor.tell("manifests", 400, name="x", sql=sql)["error"]
    monkeypatch.setattr(sandbox, "TIME_LIMIT_S", 1)
    assert "stopped after 1 s" in visitor.tell("manifests", 400, name="x", sql=ENDLESS)["error"]
    assert files_in(workspace.uri) == before


def test_a_greedy_query_is_ended(onlooker, monkeypatch):
    monkeypatch.setattr(sandbox, "MEMORY_LIMIT_BYTES", 250 * 10**6)
    sql = "SELECT repeat('x', 1000000 + i) FROM range(1000) t(i)"
    assert "memory" in onlooker.tell("sql/csv", 400, sql=sql)["error"].lower()


def test_text_stays_text_in_a_download(onlooker):
    sql = "SELECT task, operator FROM episodes WHERE operator LIKE '=%'"
    text = onlooker.tell("sql/csv", sql=sql)["text"]
    assert list(csv.reader(io.StringIO(text))) == [["task", "operator"], [SCRIPT, "'=1+1"]]


def test_wrong_calls_are_told(onlooker, reviewed, tmp_path):
    taken = int(onlooker.address.rpartition(":")[2])
    with pytest.raises(UsageError, match=f"port {taken} is not free"):
        hflow.ui.serve(reviewed / "workspace", port=taken)
    with pytest.raises(UsageError, match="no workspace"):
        hflow.ui.serve(tmp_path / "misspelt", port=0)
    with pytest.raises(UsageError, match="cannot be labelled"):
        hflow.ui.serve(reviewed / "workspace", port=0, fields={"status": []})
    assert "sort" in onlooker.get("/api/episodes?sort=1;--").json()["error"]


def test_the_command_prints_its_address_and_stops_cleanly(reviewed):
    words = command("ui", "-w", reviewed / "workspace", "--port", 0, "--field", "grip=firm, loose")
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        try:
            with Visitor(process.stdout.readline().strip()) as visitor:
                assert visitor.address.startswith("http://127.0.0.1:")
                assert visitor.ask("vocabulary")["fields"] == [["grip", ["firm", "loose"]]]
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
