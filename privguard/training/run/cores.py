"""How many cores a piece of work may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from joblib import cpu_count

_is_confined = ContextVar("is_confined", default=False)


def cores() -> int:
    return 1 if _is_confined.get() else cpu_count()


@contextmanager
def on_one_core() -> Iterator[None]:
    """For the work that this thread starts, while other processes use the other cores."""
    before = _is_confined.set(True)
    try:
        yield
    finally:
        _is_confined.reset(before)
