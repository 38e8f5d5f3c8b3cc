"""The one error that users are meant to see."""

import errno
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

# How torch, and the loader of shared libraries, say it.
_NO_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc|failed to map segment")


class InputError(ValueError):
    """Bad input or usage. The message names the cause and the remedy; the command line exits with 2."""


class ModelError(InputError):
    """The user's own code or file failed."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = list(known)
    begun = [choice for choice in choices if name and choice.lower().startswith(name.lower())]
    nearest = begun[:1] or get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listed = ", ".join(choices[:30]) + (", ..." if len(choices) > 30 else "")
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {listed}.")


def explain(error: "ValidationError") -> str:
    """The first of pydantic's complaints, as one sentence."""
    first = error.errors()[0]
    place = ".".join(str(step) for step in first["loc"])
    if first["type"] == "missing":
        return f"{place} is missing."
    message = first["msg"]
    if first["type"] == "value_error":
        message = message.removeprefix("Value error, ").rstrip(".")
        return f"{place}: {message}." if place else f"{message}."
    given = f", not {first['input']!r}" if place and isinstance(first["input"], str | int | float) else ""
    if message.startswith("Input should"):
        return f"{place or 'it'}{message.removeprefix('Input')}{given}."
    return f"{message}{given} (at {place})." if place else f"{message}."


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    return isinstance(error, RuntimeError | ImportError | OSError) and bool(_NO_MEMORY.search(str(error)))


@contextmanager
def blame(what: str) -> Iterator[None]:
    """Turn a failure in the user's own code or file into a ModelError that starts with `what`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:400]
        raise ModelError(f"{what}: {type(error).__name__}: {cause}") from error
