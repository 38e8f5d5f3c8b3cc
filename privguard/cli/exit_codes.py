"""How the program ends. 0, 1 and 3 are the gate's verdicts, so no failure may end with one of them."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

from privguard.errors import InputError, is_out_of_memory
from privguard.report.text import printable

BAD_INPUT = 2
CRASHED = 4
INTERRUPTED = 130

_OUT_OF_MEMORY = "Out of memory. Use fewer records or models, or a smaller --batch-size, or a larger machine."


class _Ended(Exception):
    """Carries a command's exit code past Typer, which would turn some failures into 0 or 1."""

    def __init__(self, code: int) -> None:
        self.code = code


def guarded(command: Callable[..., int | None]) -> Callable[..., None]:
    """The command, ending with the code that it returns, or with that of its failure."""

    @wraps(command)
    def run(**parameters: Any) -> None:
        try:
            code = command(**parameters) or 0
        except BaseException as error:
            code = _report_failure(error)
        raise _Ended(code)

    return run


def exit_code(ending: BaseException) -> int:
    """For whatever the application raised."""
    if isinstance(ending, _Ended):
        return ending.code
    if isinstance(ending, SystemExit) and ending.code in (0, BAD_INPUT, INTERRUPTED):  # Typer's own, as after --help
        return int(ending.code or 0)
    return _report_failure(ending)


def _report_failure(error: BaseException) -> int:
    """Say what went wrong, and return its exit code."""
    if isinstance(error, KeyboardInterrupt):
        return INTERRUPTED
    if isinstance(error, InputError):
        _say(f"Error: {error}")
        return BAD_INPUT
    if is_out_of_memory(error):
        _say(f"Error: {_OUT_OF_MEMORY} {error}".strip())
        return BAD_INPUT
    # Rich and Typer exit while they handle a broken pipe.
    if isinstance(error, BrokenPipeError) or isinstance(error.__context__, BrokenPipeError):
        _say("Error: A pipe was closed before privguard had written everything to it.")
        _discard_output()
        return CRASHED
    cause = "The code above called sys.exit" if isinstance(error, SystemExit) else "privguard crashed"
    _say(f"{''.join(traceback.format_exception(error))}Error: {cause}, so the command did not finish.")
    return CRASHED


def _say(message: str) -> None:
    with suppress(OSError):
        print(printable(message), file=sys.stderr, flush=True)


def _discard_output() -> None:
    """Python flushes standard output as it exits, and would meet the broken pipe again."""
    with suppress(OSError):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
