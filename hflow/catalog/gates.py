"""Gates as SQL over stored evidence, so that changing one opens no recording.

Only TRUE passes. A gate on per-topic measurements must hold for every topic.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hflow.catalog.columns import PER_TOPIC, WHOLE, Column, columns_by_name, renamed
from hflow.catalog.definition import Definition, Gate
from hflow.catalog.log import Snapshot
from hflow.catalog.sql import View, identifier, literal, literals
from hflow.catalog.syntax import conjuncts_of, is_repeatable, names_in, type_of
from hflow.errors import PipelineError, QueryError, choices

OUTCOMES = {"pending": "pending", "fail": "failed", "pass": "passed"}


@dataclass(frozen=True)
class BoundGate:
    """A gate, with the measurements that its names stand for."""

    gate: Gate
    columns: tuple[Column, ...]
    unknown: tuple[str, ...] = ()
    problem: str | None = None
    """Why it cannot be judged at all, which leaves every episode pending."""

    @property
    def step_keys(self) -> set[str]:
        return {column.step.key for column in self.columns}

    def clauses(self) -> Iterator["Clause"]:
        """Each side of an AND stands alone, so one can be about cameras and one about joints."""
        parts = conjuncts_of(self.gate.condition)
        for part in parts if all(map(names_in, parts)) else [self.gate.condition]:
            yield Clause(part, tuple(c for c in self.columns if c.name.lower() in names_in(part)))


@dataclass(frozen=True)
class Clause:
    """A gate's condition, or one side of its AND."""

    sql: str
    columns: tuple[Column, ...]

    @property
    def step_keys(self) -> set[str]:
        return {column.step.key for column in self.columns}

    @property
    def holds(self) -> str:
        return f"TRY(({self.sql}\n))::BOOLEAN"

    def verdict(self, if_unmeasurable: str) -> str:
        """An expression over its `values`."""
        # NULL from values that are all there is an error, such as text that is no number.
        is_measured = " AND ".join(f"{identifier(c.name)} IS NOT NULL" for c in self.columns)
        return f"""CASE {self.holds} WHEN true THEN 'passed' WHEN false THEN 'failed'
            ELSE if({is_measured}, 'pending', '{OUTCOMES[if_unmeasurable]}') END"""

    def values(self) -> str:
        """A row for each topic, in which a measurement of the whole episode is repeated."""
        names, keys = literals(c.name for c in self.columns), literals(sorted(self.step_keys))
        rows = f"stored.live_measurements WHERE name IN {names} AND step_key IN {keys}"
        if len(self.columns) == 1:
            (only,) = self.columns
            value = f"{only.value} AS {identifier(only.name)}"
            return f'SELECT episode_id, topic AS "#topic", {value} FROM {rows}'
        is_mixed = {PER_TOPIC, WHOLE} <= {trait for c in self.columns for trait in c.traits}
        pivoted, spread = [], []
        for number, column in enumerate(self.columns):
            value = f'"#{number}"'
            pivoted.append(f"max({column.value}) FILTER (name = {literal(column.name)}) AS {value}")
            if is_mixed:
                value = f'coalesce({value}, max({value}) FILTER ("#topic" IS NULL) OVER episode)'
            spread.append(f"{value if column.type else 'NULL'} AS {identifier(column.name)}")
        window = """
            WINDOW episode AS (PARTITION BY episode_id)
            QUALIFY "#topic" IS NOT NULL OR count(*) OVER episode = 1"""
        return f"""
            SELECT episode_id, "#topic", {", ".join(spread)} FROM (
                SELECT episode_id, topic AS "#topic", {", ".join(pivoted)} FROM {rows} GROUP BY ALL
            )
            {window if is_mixed else ""}"""


def with_results_of(step_keys: set[str]) -> str:
    """The episodes that have a live result of every one of these steps."""
    return f"""
        SELECT episode_id FROM stored.live_results WHERE step_key IN {literals(sorted(step_keys))}
        GROUP BY episode_id HAVING count(*) = {len(step_keys)}"""


def are_repeatable(pipeline: Definition | None) -> bool:
    """Whether its gates give the same verdicts anywhere and at any time, so they can be kept."""
    return all(is_repeatable(gate.condition) for gate in (pipeline.gates if pipeline else ()))


def names_of(gate: Gate) -> tuple[str, ...]:
    try:
        names = names_in(gate.condition)
    except QueryError as error:
        raise PipelineError(
            f"gate {gate.name}: {gate.condition!r} is not a SQL condition: {error}. "
            'Write one such as "reach_rad > 0.1 AND NOT blurry".'
        ) from None
    if not names:
        raise PipelineError(f"gate {gate.name}: {gate.condition!r} names no measurement")
    return names


def bound_gates(snapshot: Snapshot, pipeline: Definition | None) -> list[BoundGate]:
    """A gate that a release has added follows its measurement, if that has been renamed."""
    if pipeline is None:
        return []
    known = columns_by_name(snapshot, pipeline)
    new_names = {name: new for (_, name), new in renamed(snapshot, pipeline).items()}

    def following(gate: Gate) -> Gate:
        condition = re.sub(r"\w+", lambda word: new_names.get(word[0], word[0]), gate.condition)
        return replace(gate, condition=condition) if gate.name in pipeline.added.gates else gate

    return [_bind(following(gate), known) for gate in pipeline.gates]


def _bind(gate: Gate, known: dict[str, Column]) -> BoundGate:
    names = names_of(gate)
    columns = tuple(known[name] for name in names if name in known)
    if unknown := tuple(name for name in names if name not in known):
        spelled = [column.name for column in known.values()]
        problem = f"no step measures {unknown[0]!r}. {choices(unknown[0], spelled)}"
        return BoundGate(gate, columns, unknown, f"gate {gate.name}: {problem}")
    try:
        kind = type_of(gate.condition, tuple((column.name, column.type) for column in columns))
    except QueryError as error:
        problem = str(error).splitlines()[0]
        for column in (c for c in columns if c.type == "VARCHAR" and len(c.stored_in) > 1):
            problem = (
                f"{column.name} is text for some episodes, which the `measurements` view shows. "
                f"Have step {column.step.name} return None for those, and raise its version."
            )
    else:
        if kind == "BOOLEAN" or not all(column.type for column in columns):
            return BoundGate(gate, columns)
        problem = f"it gives {kind}, not true or false. Compare it with something"
    return BoundGate(gate, columns, (), f"gate {gate.name}: {gate.condition!r}: {problem}")


def objections_view(gates: list[BoundGate]) -> View:
    """A row for each episode, gate and topic whose evidence is in and does not pass.

    The usual clause looks at one step and passes what it did not measure, so only its stored values
    can object. Such clauses on the same measurements are judged together, in one reading.
    """
    parts = [
        "SELECT '' AS episode_id, 0 AS place, '' AS gate, '' AS topic, '' AS verdict WHERE false"
    ]
    usual: dict[str, list[tuple[str, Clause]]] = defaultdict(list)
    for place, bound in enumerate(gates):
        gate, if_unmeasurable = f"{place}, {literal(bound.gate.name)}", bound.gate.if_unmeasurable
        if bound.problem:
            parts.append(f"SELECT episode_id, {gate}, NULL, 'pending' FROM stored.episodes")
        for clause in () if bound.problem else bound.clauses():
            if if_unmeasurable == "pass" and len(clause.step_keys) == 1:
                usual[clause.values()].append((gate, clause))
                continue
            verdict = f"coalesce(verdict, '{OUTCOMES[if_unmeasurable]}')"
            parts.append(f"""
                SELECT episode_id, {gate}, "#topic", {verdict}
                FROM ({with_results_of(clause.step_keys)}) LEFT JOIN (
                    SELECT episode_id, "#topic", {clause.verdict(if_unmeasurable)} AS verdict
                    FROM ({clause.values()})
                ) USING (episode_id) WHERE {verdict} <> 'passed'""")
    for values, clauses in usual.items():
        judged = ", ".join(f"({gate}, {clause.verdict('pass')})" for gate, clause in clauses)
        is_in_doubt = " OR ".join(f"{clause.holds} IS NOT TRUE" for _, clause in clauses)
        parts.append(f"""
            SELECT episode_id, "#judged"[1], "#judged"[2], "#topic", "#judged"[3] FROM (
                SELECT episode_id, "#topic", unnest([{judged}]) AS "#judged"
                FROM ({values}) WHERE {is_in_doubt}
            ) WHERE "#judged"[3] <> 'passed'""")
    reads = "stored.episodes", "stored.live_results", "stored.live_measurements"
    return View("\nUNION ALL ".join(parts), reads)
