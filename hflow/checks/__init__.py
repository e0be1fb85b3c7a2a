"""Built-in steps. They use the public step API alone, so each is also an example."""

from hflow.steps import Step

DEFAULT_CHECKS: tuple[Step, ...] = ()
DEFAULT_GATES: dict[str, str] = {}
