"""Conditions on episodes limit the files that are opened, and never change an answer."""

import random
import shutil

import duckdb
import pytest
from querying.fleet import arm, asked, ingested, with_json
from recordings.builder import JOINTS, START

from hflow import HflowError
from hflow.catalog.messages.definitions import SPANS

M = f"messages('{JOINTS}')"
TASKS = ("pour", "stack", "stack", "wipe", "wipe", "wipe")


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    recordings = {}
    for number, task in enumerate(TASKS):
        recording = arm([[number + n, 1] for n in range(4)], task=task, n=str(number))
        notes = [{"status": f"s{number}", "user": "ann", "e": number}] * (number % 3)
        recordings[f"take_{number}"] = with_json(recording, "/notes", notes)
    workspace = ingested(tmp_path_factory.mktemp("fleet"), recordings)
    for number in (1, 4):
        workspace.mark(f"take_{number}", "grasp", START, START + 150_000_000)
    return workspace


@pytest.fixture(scope="module")
def everything(fleet):
    """A DuckDB that holds every message, so that nothing is left out of any query."""
    connection = duckdb.connect()
    connection.execute(fleet.views() + SPANS)
    for name, topic in (("joints", JOINTS), ("notes", "/notes")):
        connection.from_arrow(fleet.sql(f"FROM messages('{topic}')").to_arrow_table()).create(name)
    connection.execute("""
        CREATE MACRO messages(topic) AS TABLE
        FROM query_table(if(topic = '/notes', 'notes', 'joints'))""")
    return connection


def same_rows(found, expected):
    return sorted(map(repr, found)) == sorted(map(repr, expected))


LIMITED = {
    f"SELECT effort FROM {M} JOIN episodes USING (episode_id) WHERE task = 'stack'": 2,
    f"SELECT effort FROM {M} LEFT JOIN episodes USING (episode_id) WHERE task = 'stack'": 2,
    f"""SELECT effort FROM episodes e LEFT JOIN {M} m ON m.episode_id = e.episode_id WHERE n
        = '3'""": 1,
    f"SELECT effort FROM episodes e, {M} m WHERE m.episode_id = e.episode_id AND e.n < '2'": 2,
    f"""SELECT effort FROM {M} WHERE episode_id IN (SELECT episode_id FROM marks) AND
        effort[1] > 1""": 2,
    f"""SELECT effort FROM {M} m JOIN marks k ON k.episode_id = m.episode_id AND log_time_ns
        < end_ns""": 2,
    f"""SELECT effort FROM {M} SEMI JOIN (FROM episodes ORDER BY n, episode_id LIMIT 3)
        USING (episode_id)""": 3,
    f"SELECT j FROM {M} JOIN episodes USING (episode_id), unnest(name) t(j) WHERE task = 'pour'": 1,
    f"""WITH few AS (FROM episodes WHERE task = 'pour') SELECT effort FROM few JOIN {M}
        USING (episode_id)""": 1,
    f"""WITH hits AS (FROM {M} WHERE effort[1] > 2) SELECT n, matches FROM spans('hits')
        JOIN episodes USING (episode_id) WHERE task = 'stack'""": 2,
    f"""SELECT n FROM episodes WHERE task = 'wipe' AND episode_id IN (SELECT episode_id FROM
        {M} WHERE effort[1] > 6)""": 3,
    f"""SELECT top FROM (SELECT episode_id, max(effort[1]) AS top FROM {M} GROUP BY ALL)
        JOIN episodes USING (episode_id) WHERE n = '0'""": 1,
    f"""SELECT effort, b.user FROM {M} ASOF JOIN messages('/notes') b USING (episode_id,
        log_time_ns) JOIN episodes USING (episode_id) WHERE n = '2'""": 2,
}
NOT_LIMITED = [
    f"""SELECT n FROM episodes e LEFT JOIN {M} m ON m.episode_id = e.episode_id WHERE
        m.episode_id IS NULL""",
    f"SELECT effort FROM {M} m, episodes e WHERE e.task = 'pour'",
    f"SELECT effort FROM {M} JOIN episodes USING (episode_id) WHERE task = 'pour' OR effort[1] > 6",
    f"""SELECT effort FROM {M} m LEFT JOIN episodes e ON e.episode_id = m.episode_id AND
        task = 'pour'""",
    f"SELECT effort FROM {M} ANTI JOIN marks USING (episode_id)",
    f"SELECT effort FROM {M} FULL JOIN marks USING (episode_id)",
    f"""SELECT top FROM (SELECT episode_id, max(effort[1]) OVER () AS top FROM {M}) JOIN
        episodes USING (episode_id) WHERE n = '0'""",
    f"""SELECT effort FROM (FROM {M} ORDER BY effort LIMIT 3) JOIN episodes USING
        (episode_id) WHERE n = '1'""",
    f"""WITH episodes AS (SELECT 'x' AS episode_id, 'y' AS task) SELECT effort FROM {M} LEFT
        JOIN episodes USING (episode_id) WHERE task IS NULL""",
    "SELECT e FROM messages('/notes') SEMI JOIN episodes USING (episode_id) WHERE status = 's1'",
    "SELECT e FROM messages('/notes') JOIN episodes USING (episode_id) WHERE user = 'ann'",
    "SELECT n FROM messages('/notes') JOIN episodes e USING (episode_id) WHERE e IS NOT NULL",
    f"SELECT count(*) FROM (SELECT DISTINCT * FROM (SELECT * EXCLUDE (episode_id) FROM {M}))",
    f"SELECT m FROM {M} m",
    f"WITH a AS (FROM {M}) SELECT COLUMNS('eff.*') FROM a",
    f"SELECT c FROM {M} m(a, b, c)",
    f"SELECT unnamed_subquery FROM (FROM {M})",
    f"SELECT x.* FROM {M} m, (SELECT m.*) x",
    f"SELECT log_time_ns FROM {M} ORDER BY COLUMNS('eff.*|_ns') DESC LIMIT 3",
    f"SELECT effort.list_max(), m.name.len() FROM {M} m",
    f"WITH h AS (FROM messages /* arm */ (topic := '{JOINTS}')) FROM spans(hits := 'h')",
]


@pytest.mark.parametrize(("query", "files"), LIMITED.items(), ids=range(len(LIMITED)))
def test_a_condition_on_episodes_limits_the_files(fleet, everything, query, files):
    found, opened, warnings = asked(fleet, query)
    assert found
    assert same_rows(found, everything.execute(query).fetchall())
    assert (opened, warnings) == (files, [])


@pytest.mark.parametrize("query", NOT_LIMITED, ids=range(len(NOT_LIMITED)))
def test_what_only_looks_like_a_limit_changes_no_answer(fleet, everything, query):
    assert same_rows(asked(fleet, query)[0], everything.execute(query).fetchall())


def test_a_choice_by_chance_reads_all_and_says_so(fleet):
    chosen = "SELECT episode_id FROM episodes ORDER BY random() LIMIT 2"
    found, opened, (warning,) = asked(
        fleet, f"SELECT count(*) FROM {M} WHERE episode_id IN ({chosen})"
    )
    assert (found, opened) == ([(8,)], 6)
    assert "ORDER BY that ends in episode_id" in warning


def test_a_query_that_only_says_logs_gets_no_warning(fleet):
    query = """
        WITH RECURSIVE logs(episode_id, n) AS (
            SELECT min(episode_id), 1 FROM episodes UNION ALL
            SELECT episode_id, n + 1 FROM logs JOIN (FROM marks LIMIT 0) USING (episode_id)
        ) SELECT n FROM logs"""
    assert asked(fleet, query) == ([(1,)], 0, [])


def random_query(rng):
    inner = f"SELECT episode_id, effort[1] AS v FROM {M}"
    tables = {
        "(SELECT episode_id, n::INT AS v FROM episodes)": "v",
        "(SELECT episode_id, 3 AS v FROM marks)": "v",
        "episodes": "n::INT",
        M: "effort[1]",
        "messages('/notes')": "e",
        "named": "v",
        f"({inner} WHERE effort[1] > 3)": "v",
        f"({inner} ORDER BY v, episode_id LIMIT 7)": "v",
        f"(SELECT episode_id, sum(effort[1]) OVER () AS v FROM {M})": "v",
        f"(SELECT episode_id, sum(effort[1]) OVER (PARTITION BY episode_id) AS v FROM {M})": "v",
        f"(SELECT episode_id, sum(effort[1]) AS v FROM {M} GROUP BY ROLLUP (episode_id))": "v",
    }

    def condition(alias, value):
        return rng.choice(
            [
                f"{alias}.{value} {rng.choice('<>=')} {rng.randrange(6)}",
                f"{alias}.episode_id IS {rng.choice(['', 'NOT'])} NULL",
                f"{alias}.episode_id < '8'",
                f"{alias}.episode_id {rng.choice(['', 'NOT'])} IN (SELECT episode_id FROM marks)",
                f"{alias}.episode_id IN (SELECT episode_id FROM named WHERE v > 4)",
            ]
        )

    chosen, visible, source = rng.choices(list(tables), k=rng.randint(1, 3)), {}, ""
    for number, table in enumerate(chosen):
        alias, kind = (
            f"t{number}",
            rng.choice(["", "", "", "LEFT", "LEFT", "SEMI", "ANTI", "RIGHT"]),
        )
        if visible:
            other = rng.choice(list(visible))
            equal = f"ON {alias}.episode_id = {other}.episode_id"
            more = [condition(alias, tables[table]), condition(other, visible[other])]
            link = rng.choice(["USING (episode_id)", equal, *(f"{equal} AND {m}" for m in more)])
            link = f"ON {rng.choice(more)}" if rng.random() < 0.15 else link
            source += f" {kind} JOIN {table} {alias} {link}"
        else:
            source = f"{table} {alias}"
        if not visible or kind not in ("SEMI", "ANTI"):
            visible[alias] = tables[table]
    tests = [condition(*rng.choice(list(visible.items()))) for _ in range(rng.randint(1, 2))]
    columns = ", ".join(f"{alias}.{value}" for alias, value in visible.items())
    where = rng.choice([" AND ", " AND ", " OR "]).join(tests)
    return f"WITH named AS ({inner}) SELECT {columns} FROM {source} WHERE {where}"


@pytest.mark.parametrize("count", [15, pytest.param(80, marks=pytest.mark.slow)])
def test_random_joins_give_what_they_would_on_every_message(fleet, everything, cache, count):
    rng, limited = random.Random(count), 0
    for query in (random_query(rng) for _ in range(count)):
        try:
            expected = everything.execute(query).fetchall()
        except duckdb.Error:
            with pytest.raises(HflowError):
                fleet.sql(query)
            continue
        shutil.rmtree(cache, ignore_errors=True)
        found, opened, _ = asked(fleet, query)
        assert same_rows(found, expected), query
        limited += 0 < opened < 4
    assert limited
