"""What tasks write to their logs, and how they fail."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from airflow.sdk.exceptions import AirflowFailException

from hflow.airflow.step_secrets import keep_environment_secret, without_secrets
from hflow.airflow.task_ids import LOGGER
from hflow.errors import HflowError, UsageError
from hflow.run.report import Failure
from hflow.units import plural

MOST_LISTED = 5
LONGEST_CAUSE = 500

log = logging.getLogger(LOGGER)


@contextmanager
def logged() -> Iterator[None]:
    """Our errors say enough in a line. One that comes of a wrong call is not worth a retry."""
    keep_environment_secret()
    try:
        yield
    except HflowError as error:
        log.error("%s", message := without_secrets(str(error)))
        kind = AirflowFailException if isinstance(error, UsageError) else HflowError
        raise kind(message) from None


def failure_message(failures: Sequence[Failure], errors: Sequence[str]) -> str:
    """It is all that an alert shows, so it names each step, with one episode and its cause."""
    by_step: dict[str, list[Failure]] = {}
    for failure in failures:
        by_step.setdefault(failure.step, []).append(failure)
    lines = [
        f"Step {step} failed on {plural(len(own), 'episode')}, such as {own[0].source_uri}: "
        f"{own[0].error:.{LONGEST_CAUSE}}"
        for step, own in by_step.items()
    ]
    return without_secrets("\n".join([*lines[:MOST_LISTED], *errors[:MOST_LISTED]]))
