"""What a session is to record: conditions, each for a number of trials."""

import random
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from hflow.errors import UsageError
from hflow.spreadsheet import SheetRow, read_table
from hflow.store import Location

MOST_TRIALS, LONGEST_S, LONGEST_TEXT = 10_000, 86_400, 2000
NAMING = ("condition", "task")
TOTAL = re.compile(
    r"(?i)\W*(grand |sub\W?)?(totals?|totale|totaal|sum|summe|somme|suma|(ins)?gesamt|overall"
    r"|合計|合计|总计|итого)(( number)?( of)? (trials|episodes|takes))?\W*"
)
MENTIONS_TOTAL = re.compile(r"(?i)\b(sub)?totals?\b")
OF_THE_SESSION = {"dataset", "session", "operator", "trial", "success", "discarded", "interrupted"}

Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=LONGEST_TEXT)]
ADVICE = {
    "episodes": f"Give a whole number of episodes, from 1 to {MOST_TRIALS:,}.",
    "length_s": f"Give the episode length in seconds, from 1 to {LONGEST_S:,}.",
    "rest_s": f"Give the rest in seconds, from 0 to {LONGEST_S:,}.",
    **{
        name: f"Give the {name} as text of at most {LONGEST_TEXT:,} characters."
        for name in ("dataset", "operator", "task", "instruction")
    },
}


class Settings(BaseModel):
    """What the page's form holds."""

    dataset: Text = ""
    operator: Text = ""
    follows_plan: bool = False
    shuffles: bool = False
    task: Text = ""
    instruction: Text = ""
    episodes: int = Field(default=10, ge=1, le=MOST_TRIALS)
    length_s: float = Field(default=60, ge=1, le=LONGEST_S)
    rest_s: float = Field(default=15, ge=0, le=LONGEST_S)

    @classmethod
    def from_form(cls, values: Mapping[str, object]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            names = (str(each["loc"][0]) for each in error.errors())
            advice = (ADVICE.get(name, f"Give {name} as true or false.") for name in names)
            raise UsageError(" ".join(advice)) from None


@dataclass(frozen=True)
class PlannedCondition:
    name: str
    trials: int
    fields: Mapping[str, str] = field(compare=False)
    """What each of its takes is described with."""
    length_s: float | None = None


@dataclass(frozen=True)
class PlannedTrial:
    condition: PlannedCondition
    number: int


def trials_of(settings: Settings, plan: Sequence[PlannedCondition]) -> list[PlannedTrial]:
    """A shuffled order follows from the dataset's name, so it is the same on the next day."""
    if not settings.dataset:
        raise UsageError("Give the dataset a name.")
    if not (settings.follows_plan and plan):
        if not settings.task:
            raise UsageError("Name the task.")
        fields = {"task": settings.task, "instruction": settings.instruction}
        plan = [PlannedCondition(settings.task, settings.episodes, fields)]
    trials = [PlannedTrial(each, number + 1) for each in plan for number in range(each.trials)]
    if settings.shuffles:
        order = [trial.condition for trial in trials]
        random.Random(settings.dataset).shuffle(order)
        numbers = {each: iter(range(1, each.trials + 1)) for each in plan}
        trials = [PlannedTrial(each, next(numbers[each])) for each in order]
    return trials


def read_plan(file: Location, encoding: str | None = None) -> list[PlannedCondition]:
    conditions: dict[str, PlannedCondition] = {}
    for line in _without_totals(read_table(file, NAMING, encoding=encoding), file):
        for problem in _problems(line):
            raise UsageError(f"{file}, line {line.number}: {problem}")
        fields = dict(line.cells)
        name = _name(line)
        if name in conditions:
            raise UsageError(
                f"{file}, line {line.number}: {name!r} is there twice. "
                "Give each line a name of its own in the column `condition`."
            )
        trials, length_s = _number(fields.pop("trials")), _number(fields.pop("length_s", ""))
        fields = {"task": name} | fields
        conditions[name] = PlannedCondition(name, int(trials), fields, length_s or None)
    if not any(each.trials for each in conditions.values()):
        raise UsageError(f"{file}: the plan has no trials. Add a line for each condition.")
    return list(conditions.values())


def _without_totals(lines: Sequence[SheetRow], file: Location) -> Iterator[SheetRow]:
    """A total is that of the whole plan, or of the lines since the last total.

    A line that is named like one and does not add up could be either, so it is refused.
    """

    def is_total(line: SheetRow) -> bool:
        return bool(TOTAL.fullmatch(_name(line)) or MENTIONS_TOTAL.search(_name(line)))

    def trials(line: SheetRow) -> float:
        return _number(line.cells.get("trials", ""))

    whole, group = [trials(line) for line in lines if not is_total(line)], []
    for line in lines:
        if not is_total(line):
            group.append(trials(line))
            yield line
            continue
        fewest = 1 if TOTAL.fullmatch(_name(line)) else 2  # one line may match by chance
        if trials(line) not in (sum(each) for each in (group, whole) if len(each) >= fewest):
            raise UsageError(
                f"{file}, line {line.number}: {_name(line)!r} looks like a total, but is not the "
                "sum of other lines. Remove it, or give it another name if it is a condition."
            )
        group = []


def _name(line: SheetRow) -> str:
    return line.cells.get("condition") or line.cells.get("task", "")


def _problems(line: SheetRow) -> Iterator[str]:
    cells = line.cells
    if not _name(line):
        yield "it names no condition or task"
    if not (trials := cells.get("trials")):
        yield "it has no number in a column called trials"
    elif not re.fullmatch(r"\d{1,4}([.,]0{1,2})?", trials):
        yield f"trials is {trials!r}; give a whole number below {MOST_TRIALS:,}"
    if "length_s" in cells and not 1 <= _number(cells["length_s"]) <= LONGEST_S:
        yield f"length_s is {cells['length_s']!r}; give seconds, from 1 to {LONGEST_S}"
    for name in sorted(OF_THE_SESSION & cells.keys()):
        yield f"the session sets {name} itself; rename or remove that column"


def _number(text: str) -> float:
    """Zero for what is none, or could be read in two ways, as 1,200 can."""
    return float(text.replace(",", ".")) if re.fullmatch(r"\d+([.,]\d{1,2})?", text) else 0
