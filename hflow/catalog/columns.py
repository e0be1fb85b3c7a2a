"""The measurements that a pipeline's steps are known to write, and how each reads as one column."""

from collections.abc import Iterator
from dataclasses import dataclass

from hflow.catalog.definition import Definition, StepDefinition
from hflow.catalog.log import Snapshot
from hflow.catalog.records import Row
from hflow.catalog.sql import literal

TYPES = {"flag": "BOOLEAN", "integer": "BIGINT", "number": "DOUBLE", "text": "VARCHAR"}
PER_TOPIC, WHOLE = "per_topic", "whole"
ANY_NUMBER = 'coalesce(number, "integer", flag::DOUBLE)'
ANY_TEXT = 'coalesce(text, number::VARCHAR, "integer"::VARCHAR, flag::VARCHAR)'


@dataclass(frozen=True)
class Column:
    name: str
    step: StepDefinition
    traits: frozenset[str]

    @property
    def stored_in(self) -> frozenset[str]:
        """The value columns used so far. Mixed types widen, to a number or else to text."""
        return self.traits - {PER_TOPIC, WHOLE}

    @property
    def type(self) -> str | None:
        """None while no episode has a value."""
        if len(self.stored_in) > 1:
            return "VARCHAR" if "text" in self.stored_in else "DOUBLE"
        return next((TYPES[column] for column in self.stored_in), None)

    @property
    def value(self) -> str:
        if len(self.stored_in) > 1:
            return ANY_TEXT if "text" in self.stored_in else ANY_NUMBER
        return next((f'"{column}"' for column in self.stored_in), "NULL")

    @property
    def worst(self) -> str:
        """An aggregate over the episode's topics."""
        only = f"FILTER (WHERE name = {literal(self.name)})"
        if self.type == "VARCHAR":
            return f"string_agg(DISTINCT {self.value}, ', ' ORDER BY {self.value}) {only}"
        function = "min" if self.name in self.step.lower_is_worse else "max"
        return f"{function}({self.value if self.type else 'number'}) {only}"


def traits_of(measurement: Row) -> list[str]:
    """What the log notes of a measurement: its scope, and the column that holds its value."""
    scope = WHOLE if measurement.get("topic") is None else PER_TOPIC
    return [scope, *(column for column in TYPES if column in measurement)]


def columns_of(snapshot: Snapshot, pipeline: Definition | None) -> Iterator[Column]:
    for step in pipeline.steps if pipeline else ():
        stored = snapshot.measurements.get(step.key, {})
        for name in dict.fromkeys([*step.measures, *stored]):
            yield Column(name, step, frozenset(stored.get(name, ())))


def columns_by_name(snapshot: Snapshot, pipeline: Definition | None) -> dict[str, Column]:
    """By lower-case name, since SQL does not tell letter cases apart."""
    return {column.name.lower(): column for column in columns_of(snapshot, pipeline)}
