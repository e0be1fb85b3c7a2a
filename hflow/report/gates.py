"""How each gate judged the episodes, and on what evidence."""

from collections import defaultdict

import pyarrow as pa

from hflow.catalog.meanings import OF_PEOPLE
from hflow.catalog.records import Row
from hflow.catalog.sql import literals
from hflow.report.database import ReportDatabase
from hflow.report.subject import CatalogPart, Subject

TEXTS = pa.list_(pa.utf8())
GATES = pa.schema(
    {"place": pa.int64(), "gate": pa.utf8(), "condition": pa.utf8(), "meaning": pa.utf8()}
    | {"measures": TEXTS, "steps": TEXTS}
)
OBJECTIONS = "SELECT episode_id, gate, verdict, topics FROM verdicts WHERE verdict <> 'passed'"


def add_gates(database: ReportDatabase, subject: Subject) -> None:
    """The tables `gates` and `objections`: the verdicts other than passed."""

    def listed(part: CatalogPart) -> pa.Table:
        rows = [
            {
                "place": place,
                "gate": bound.gate.name,
                "condition": subject.sql(bound.gate.condition),
                "meaning": part.meanings.get(bound.gate.name),
                "measures": [column.name for column in bound.columns],
                "steps": sorted({column.step.name for column in bound.columns}),
            }
            for place, bound in enumerate(part.gates)
        ]
        return pa.Table.from_pylist(rows, GATES)

    database.add("gates", subject.gather(listed))
    database.add("objections", subject.gather(lambda part: part.select(OBJECTIONS)))


def gate_tallies(database: ReportDatabase) -> list[Row]:
    """Those that objected most come first. People's reasons count as gates with no rule."""
    of_people = ", ".join(map(literals, OF_PEOPLE.items()))
    return database.run(f"""
        WITH judged AS (
            SELECT place, gate, condition, meaning, verdict FROM gates JOIN episodes USING (part)
            LEFT JOIN objections USING (episode_id, gate)
            UNION ALL SELECT NULL, reason, NULL, meaning, 'failed'
            FROM (SELECT unnest(reasons) AS reason FROM episodes)
            JOIN (VALUES {of_people}) AS people(reason, meaning) USING (reason)
        )
        SELECT gate, condition, meaning, count(*) FILTER (verdict IS NULL) AS passed,
            count(*) FILTER (verdict = 'failed') AS failed,
            count(*) FILTER (verdict = 'released') AS released,
            count(*) FILTER (verdict = 'pending') AS pending
        FROM judged GROUP BY gate, condition, meaning
        ORDER BY failed DESC, released DESC, pending DESC, min(place), gate, condition, meaning""")


def grounds(
    database: ReportDatabase, subject: Subject, episode_ids: list[str]
) -> dict[str, list[Row]]:
    """By episode, the gates that failed, with the first topic that did and its numbers."""
    is_wanted = f"episode_id IN {literals(episode_ids)}"

    def numbers(part: CatalogPart) -> pa.Table:
        names = literals(column.name for bound in part.gates for column in bound.columns)
        return part.select(f"""
            SELECT episode_id, name, topic, value FROM measurements
            WHERE name IN {names} AND value NOTNULL AND {is_wanted}""")

    database.add("numbers", subject.gather(numbers))
    found = defaultdict(list)
    for row in database.run(f"""
        SELECT episode_id, gate, verdict, topics, (
            SELECT list((name, value) ORDER BY name) FROM numbers
            WHERE numbers.episode_id = objections.episode_id AND list_contains(measures, name)
                AND coalesce(topic = topics[1], topic IS NULL)
        ) AS numbers
        FROM objections JOIN gates USING (part, gate)
        WHERE verdict <> 'pending' AND {is_wanted} ORDER BY place"""):
        found[row["episode_id"]].append(row)
    return found
