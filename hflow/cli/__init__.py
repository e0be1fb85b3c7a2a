"""The `hflow` program: a thin front. Results go to stdout, and progress and errors to stderr."""

import io
import os
import signal
import sys

from hflow.cli.commands import app
from hflow.cli.text import printable
from hflow.errors import HflowError, UsageError

NOT_DONE, WRONG_CALL = 1, 2


def main() -> None:
    # Nothing here multiplies matrices, and idle BLAS threads would spin beside the workers.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a locale that lacks a letter
    try:
        app(prog_name="hflow")
    except HflowError as error:
        _fail(str(error), WRONG_CALL if isinstance(error, UsageError) else NOT_DONE)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), NOT_DONE)


def _fail(message: str, code: int) -> None:
    print(f"hflow: {printable(message)}", file=sys.stderr)
    sys.exit(code)
