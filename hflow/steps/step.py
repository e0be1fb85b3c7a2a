"""A step: a plain function, and what a pipeline must know to run it and to trust old results."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, Unpack, get_args

from hflow.episode import field_name
from hflow.errors import PipelineError, choices
from hflow.steps.evidence import checked_name
from hflow.steps.identity import as_plain_data

Kind = Literal["transform", "check", "label", "enrich"]
Function = Callable[..., Any]
NOT_FOR_TRANSFORMS = ("uses", "model", "measures", "lower_is_worse", "timeout_s", "retries")


def _are_names(value: Any) -> bool:
    is_list = isinstance(value, Collection) and not isinstance(value, str)
    return is_list and all(isinstance(name, str) for name in value)


FORMS: dict[str, tuple[Callable[[Any], bool], str, str]] = {
    "parameters": (lambda v: isinstance(v, Mapping), "values by parameter", '{"joint": "wrist"}'),
    "setup": (
        lambda v: isinstance(v, Mapping) and all(map(callable, v.values())),
        "functions by parameter",
        '{"model": load}',
    ),
    **dict.fromkeys(
        ("uses", "fields", "measures", "lower_is_worse"),
        (_are_names, "a list of names", '["name"]'),
    ),
    **dict.fromkeys(
        ("critical", "on_quarantined"), (lambda v: isinstance(v, bool), "True or False", "True")
    ),
    **dict.fromkeys(
        ("queue", "pool", "model"), (lambda v: isinstance(v, str | None), "a name", '"name"')
    ),
    "executor_config": (
        lambda v: isinstance(v, Mapping | None),
        "settings for Airflow's executor",
        '{"pod_override": pod}',
    ),
    "retries": (lambda v: isinstance(v, int) and v >= 0, "a whole number from zero", "2"),
    "timeout_s": (
        lambda v: v is None or (isinstance(v, int | float) and v > 0),
        "seconds, more than zero",
        "60",
    ),
}
"""For each option: whether a value fits, what it takes in words, and an example."""


class Options(TypedDict, total=False):
    """The fields of `Step` that a decorator takes."""

    name: str
    parameters: Mapping[str, Any]
    uses: Sequence[str]
    fields: Sequence[str]
    setup: Mapping[str, Callable[[], Any]]
    model: str | None
    measures: Sequence[str]
    lower_is_worse: Sequence[str]
    critical: bool
    on_quarantined: bool
    timeout_s: float | None
    retries: int
    queue: str | None
    pool: str | None
    executor_config: Mapping[str, Any] | None


@dataclass(frozen=True)
class Step:
    """A `function` of one episode, with all that a pipeline needs to run it.

    `hflow.step` and a pipeline's decorators make one. Its `kind` decides when it runs. Its `name`,
    `version` and `parameters` identify its results, so changing one of them runs it again.
    """

    function: Function = field(repr=False)
    kind: Kind
    version: int | str
    name: str
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Values for the function's parameters, in place of their defaults."""
    uses: Sequence[str] = ()
    """The names of earlier steps. The `Evidence` of each comes in the parameter of its name."""
    setup: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    """Functions to call once in each worker. Each result comes in the parameter of its name."""
    model: str | None = None
    """The model that it runs, with its revision: part of its key, and noted on its evidence."""
    measures: Sequence[str] = ()
    """All the names that it measures, if they are to be checked before it runs."""
    lower_is_worse: Sequence[str] = ()
    """Per-topic measurements for which the episode's worst value is the lowest."""
    critical: bool = False
    """Whether the check's verdict is a gate."""
    on_quarantined: bool = False
    """Whether a label or enrichment runs on quarantined episodes too."""
    timeout_s: float | None = None
    """How long it may take on one episode. This needs a worker process."""
    retries: int = 0
    """How many more times it is tried on an episode after it fails."""
    queue: str | None = None
    """Under Airflow, the queue whose workers run it. A transform's is that of all of ingest."""
    pool: str | None = None
    """Under Airflow, the pool that limits how many of its tasks run at once."""
    prefix: str = ""
    """Goes before every name that the step gives, so that one step can be added twice."""
    fields: Sequence[str] = ()
    """Metadata that a transform takes from sidecars, paths and people's labels too. When one
    of them changes, that episode is ingested again."""
    executor_config: Mapping[str, Any] | None = None
    """Under Airflow, its tasks' settings, such as their pod. Changing them reruns nothing."""

    def __post_init__(self) -> None:
        try:
            checked_name(self.name)
            self._check_options()
            self._check_signature()
            self._key_parameters()
        except PipelineError as error:
            raise PipelineError(f"step {self.name}: {error}") from None

    def __call__(self, episode: Any, /, **arguments: Any) -> Any:
        """Call the function on `episode`, with the step's parameters and any other `arguments`.

        Nothing is set up or recorded, which suits a unit test.
        """
        return self.function(episode, **{**self.parameters, **arguments})

    @property
    def _is_built_in(self) -> bool:
        return (getattr(self.function, "__module__", None) or "").startswith("hflow.")

    def _key_parameters(self) -> dict[str, object]:
        """Every parameter's value, defaults included, as plain data."""
        _, *others = inspect.signature(self.function).parameters.values()
        defaults = {p.name: p.default for p in others if p.default is not p.empty}
        plain = {}
        for name, value in {**defaults, **self.parameters}.items():
            try:
                if name not in self.uses and name not in self.setup:
                    plain[name] = as_plain_data(value)
            except PipelineError as error:
                raise PipelineError(
                    f"parameter {name!r} {error}. Use numbers, text, paths, lists and dicts, "
                    f"or have it built once in each worker with setup={{{name!r}: function}}."
                ) from None
        return plain

    def _require_all_parameters(self) -> None:
        """A ready-made step may leave some for the pipeline that adds it."""
        _, *others = inspect.signature(self.function).parameters.values()
        given = {*self.parameters, *self.uses, *self.setup}
        for p in others:
            is_named = p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
            if is_named and p.default is p.empty and p.name not in given:
                raise PipelineError(
                    f"step {self.name}: nothing supplies the parameter {p.name!r}. Give it a "
                    f"default or a value, or write uses=[{p.name!r}] if it is an earlier step."
                )

    def _check_options(self) -> None:
        if self.kind not in get_args(Kind):
            raise PipelineError(f"{self.kind!r} is no kind of step; use one of {get_args(Kind)}")
        if not isinstance(self.version, int | str) or self.version == "":
            raise PipelineError("version must be a whole number or text, as in version=1")
        for option, (fits, what, example) in FORMS.items():
            if not fits(value := getattr(self, option)):
                raise PipelineError(
                    f"{option} takes {what}, as in {option}={example}, and not {value!r:.60}"
                )
        for name in set(self.lower_is_worse) - set(self.measures) if self.measures else ():
            raise PipelineError(f"{name!r} is not in its measures=. {choices(name, self.measures)}")
        if self.critical and self.kind != "check":
            raise PipelineError("only a check can be critical; write a gate on its result instead")
        if self.fields and self.kind != "transform":
            raise PipelineError("only a transform declares fields; other steps see all metadata")
        for name in self.fields:
            if not name or name != field_name(name):
                raise PipelineError(
                    f"fields= has {name!r}, but a field's name is in lower case with underscores, "
                    f"however a sidecar spells it, as in {field_name(name) or 'blur_faces'!r}"
                )
        for option in NOT_FOR_TRANSFORMS if self.kind == "transform" else ():
            if getattr(self, option):
                raise PipelineError(f"a transform runs as part of ingest, and takes no {option}")

    def _check_signature(self) -> None:
        if inspect.iscoroutinefunction(self.function) or inspect.isgeneratorfunction(self.function):
            raise PipelineError("it must be a plain function, without async or yield")
        first, *others = inspect.signature(self.function).parameters.values() or [None]
        if first is None or first.kind in (first.KEYWORD_ONLY, first.VAR_KEYWORD):
            raise PipelineError(f"it must take the episode first: def {self.name}(episode)")
        named = {p.name: p for p in others if p and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        given = [*self.parameters, *self.uses, *self.setup]
        takes_any = any(p and p.kind == p.VAR_KEYWORD for p in others)
        for name in given:
            if name not in named and not takes_any:
                raise PipelineError(
                    f"the function has no parameter {name!r}. {choices(name, named)}"
                )


def verdict_name(step_name: str) -> str:
    """Of the measurement that holds a step's verdict."""
    return f"{step_name}_passed"


def step(
    kind: Kind, *, version: int | str, **options: Unpack[Options]
) -> Callable[[Function], Step]:
    """Decorate a function as a ready-made step of some `kind`, which any pipeline can `add`.

    Raise `version` to run it again. The `options` are attributes of `Step`.
    """
    for option in options:
        if option not in Options.__annotations__:
            raise PipelineError(
                f"{option!r} is no option. {choices(option, Options.__annotations__)}"
            )

    def make(function: Function) -> Step:
        named: dict[str, Any] = {"name": getattr(function, "__name__", ""), **options}
        return Step(function, kind, version, **named)

    return make
