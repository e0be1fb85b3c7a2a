"""The `hflow` program: a thin front. Results go to stdout, and progress and errors to stderr."""

import io
import os
import signal
import sys

from hflow.cli.commands import app
from hflow.cli.output import NOT_DONE, WRONG_CALL, say
from hflow.errors import HflowError, UsageError


def main() -> None:
    # Our matrices are small, and idle BLAS threads would spin beside the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a letter
    run_command(sys.argv[1:])


def run_command(arguments: list[str]) -> None:
    """Ends in SystemExit."""
    try:
        app(arguments, prog_name="hflow")
    except HflowError as error:
        _fail(str(error), WRONG_CALL if isinstance(error, UsageError) else NOT_DONE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), NOT_DONE)


def _fail(message: str, code: int) -> None:
    say(f"hflow: {message}")
    sys.exit(code)
