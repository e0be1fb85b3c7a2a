"""`Pipeline`: the steps and gates that a team applies to its recordings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar, Unpack, get_args

from hflow import checks
from hflow.catalog.definition import DISCARDED, INGEST, REJECTED, Gate, Unmeasurable
from hflow.episode.roles import ACTION, STATE, checked_roles
from hflow.errors import PipelineError, UsageError, choices
from hflow.pipeline import first_release
from hflow.pipeline.defaults import default_gates
from hflow.pipeline.neighbours import Neighbours
from hflow.steps.evidence import NAME, checked_name
from hflow.steps.step import Kind, Options, Step, step, verdict_name
from hflow.video.settings import Encoding

F = TypeVar("F", bound=Callable[..., Any])
ADDABLE_OPTIONS = (
    *("critical", "on_quarantined", "timeout_s", "retries"),
    *("queue", "pool", "executor_config"),
)


class Pipeline:
    """A set of steps and gates, under a `name`. See docs/steps.md.

    Transforms run in the order in which they were added, and other steps run after the steps that
    they use. The decorators return the function unchanged. `encoding` sets how video is encoded.
    """

    def __init__(
        self,
        name: str,
        *,
        encoding: Encoding | None = None,
        defaults: bool = True,
        state: str | Sequence[str] | None = None,
        action: str | Sequence[str] | None = None,
    ):
        """Without `defaults` there are no built-in checks, and only damage quarantines.

        `state` and `action` name the topics that hold those, each as TOPIC or TOPIC:FIELD, or as
        "none". The built-in steps and every export then use them in place of those they would find.
        """
        if not isinstance(name, str) or not name.strip():
            raise PipelineError('a pipeline needs a name, as in hflow.Pipeline("kitchen")')
        if not isinstance(encoding, Encoding | None):
            raise PipelineError('encoding takes settings, as in hflow.Encoding(preset="small")')
        try:
            self._roles = checked_roles({STATE: state, ACTION: action})
        except UsageError as error:
            raise PipelineError(str(error)) from None
        self.name = name
        self.encoding = encoding or Encoding()
        self._steps = {s.name: self._with_roles(s) for s in checks.DEFAULT_CHECKS if defaults}
        self._gates = default_gates(defaults)
        self._meanings: dict[str, str] = {}
        self._default_steps, self._default_gates = set(self._steps), set(self._gates)
        self._neighbours: Neighbours | None = None
        """Of its file, if hflow loaded it from one."""

    @property
    def steps(self) -> Mapping[str, Step]:
        """The steps by name, including the built-in ones."""
        return dict(self._steps)

    @property
    def gates(self) -> Mapping[str, str]:
        """Each gate's condition, by name."""
        return {name: gate.condition for name, gate in self._gates.items()}

    def transform(self, *, version: int | str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Register a function that returns the episode with lazy edits, applied at ingest.

        Raise `version` to ingest episodes again. The `options` are attributes of `Step`.
        """
        return self._decorator("transform", version, options)

    def check(self, *, version: int | str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Register a function that measures quality. It runs on every readable episode.

        Raise `version` to run it again. The `options` are attributes of `Step`.
        """
        return self._decorator("check", version, options)

    def label(self, *, version: int | str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Register a function that describes an episode. It runs after the checks.

        Raise `version` to run it again. The `options` are attributes of `Step`.
        """
        return self._decorator("label", version, options)

    def enrich(self, *, version: int | str, **options: Unpack[Options]) -> Callable[[F], F]:
        """Register a function that makes something from an episode. It runs after the labels.

        Raise `version` to run it again. The `options` are attributes of `Step`.
        """
        return self._decorator("enrich", version, options)

    def add(self, step: Step, /, *, prefix: str = "", **settings: Any) -> None:
        """Add a ready-made `step`, or change a built-in one.

        The `settings` are values for its parameters, or `critical`, `on_quarantined`, `timeout_s`,
        `retries`, `queue`, `pool` and `executor_config`. A `prefix` goes before its name and its
        measurements, so that one step can be added twice.
        """
        if not isinstance(step, Step):
            raise PipelineError(
                f"add takes a step, not {step!r:.60}. Decorate the function with "
                "@pipeline.check(version=1), or with @hflow.step('check', version=1) to share it."
            )
        if not isinstance(prefix, str):
            raise PipelineError(f'step {step.name}: prefix takes text, as in prefix="left_"')
        options = {name: settings.pop(name) for name in ADDABLE_OPTIONS if name in settings}
        parameters = {**step.parameters, **settings}
        name, prefix = prefix + step.name, prefix + step.prefix
        self._register(replace(step, name=name, prefix=prefix, parameters=parameters, **options))

    def gate(
        self,
        name: str,
        condition: str,
        *,
        if_unmeasurable: Unmeasurable = "pending",
        meaning: str | None = None,
    ) -> None:
        """Quarantine each episode whose measurements fail a SQL `condition`.

        `name` is the reason for the quarantine, and a default gate's name replaces that gate.
        `if_unmeasurable` is the verdict where a measurement could not be taken. `meaning` says in
        plain words what holds for an episode that passes. Reports show it, also to buyers, and
        changing it reruns nothing.
        """
        if not isinstance(meaning, str | None):
            raise PipelineError(f'gate {name}: meaning is a sentence, as in "The arm moves."')
        if not isinstance(condition, str):
            raise PipelineError(f'gate {name}: the condition is SQL text, as in "reach_rad > 0.1"')
        if if_unmeasurable not in get_args(Unmeasurable):
            raise PipelineError(f"gate {name}: if_unmeasurable is one of {get_args(Unmeasurable)}")
        if name in (REJECTED, DISCARDED):
            raise PipelineError(f"{name!r} is a reason that people give; name the gate otherwise")
        if checked_name(name) in self._gates and name not in self._default_gates:
            raise PipelineError(f"there are two gates called {name}; rename or join them")
        self._default_gates.discard(name)
        self._gates[name] = Gate(name, condition, if_unmeasurable)
        if words := (meaning or "").split():
            self._meanings[name] = " ".join(words)

    def remove(self, name: str) -> None:
        """Remove the gate or step called `name`. A built-in check takes its default gates along."""
        if name not in self._steps and name not in self._gates:
            known = [*self._steps, *self._gates]
            raise PipelineError(f"there is no step or gate {name!r}. {choices(name, known)}")
        self._gates.pop(name, None)
        self._meanings.pop(name, None)
        self._default_gates.discard(name)
        if name in self._steps:
            self._remove_step(name)

    def __repr__(self) -> str:
        return f"<Pipeline {self.name}: {', '.join(self._steps)}; gates {', '.join(self._gates)}>"

    def _decorator(self, kind: Kind, version: int | str, options: Options) -> Callable[[F], F]:
        make = step(kind, version=version, **options)

        def register(function: F) -> F:
            self._register(make(function))
            return function

        return register

    def _remove_step(self, name: str) -> None:
        removed = self._steps.pop(name)
        self._default_steps.discard(name)
        for gate in list(self._default_gates):
            if set(removed.measures) & set(NAME.findall(self._gates[gate].condition)):
                self._default_gates.remove(gate)
                del self._gates[gate]

    def _register(self, new: Step) -> None:
        new._require_all_parameters()
        old = self._steps.get(new.name)
        reconfigures = old and new.name in self._default_steps and old.function is new.function
        built_in = new.name in self._default_steps
        if built_in and not reconfigures and new.name not in first_release.DEFAULT_CHECKS:
            self._remove_step(new.name)  # the user's step may be older than the built-in one
        elif (old and not reconfigures) or new.name == INGEST:
            raise PipelineError(
                f"there is already a {'built-in ' * built_in}step called {new.name}. Rename "
                f"yours, add it with a prefix, or first call pipeline.remove({new.name!r})."
            )
        if new.critical:
            self.gate(new.name, verdict_name(new.name), meaning=_summary_of(new))
        self._default_steps.discard(new.name)
        self._steps[new.name] = self._with_roles(new)

    def _with_roles(self, step: Step) -> Step:
        """They are a parameter, so naming other topics reruns just the steps that read them."""
        if not (self._roles and step._is_built_in and "roles" in step._key_parameters()):
            return step
        return replace(step, parameters={"roles": self._roles, **step.parameters})


def _summary_of(step: Step) -> str:
    """The first paragraph of a user's docstring. That of a `partial` is not about the step."""
    has_own = inspect.isroutine(step.function) and not step._is_built_in
    docstring = inspect.getdoc(step.function) if has_own else None
    return (docstring or "").partition("\n\n")[0]
