"""How many cores a piece of work may use, and sharing it among them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 4  # for one piece of work
_POLL_SECONDS = 0.1  # a thread that waits must still hear of an interrupt
_is_confined = ContextVar("is_confined", default=False)
_turns = threading.Semaphore(max(cpu_count() // _MOST_THREADS, 1))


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


@contextmanager
def one_thread() -> Iterator[None]:
    """Cores go to models, one each. A model's numbers then do not depend on how many cores there are."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def one_core_each() -> Iterator[None]:
    """For threads that work side by side, in NumPy too."""
    with one_thread(), threadpool_limits(1, "blas"):
        yield


def core_pool(most: int) -> ThreadPoolExecutor:
    """A thread for each core, up to `most`. Each must be told anew to keep torch to one thread."""
    return ThreadPoolExecutor(min(cores(), most), initializer=torch.set_num_threads, initargs=(1,))


def in_threads(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The `function` of each item. It must spend its time on large arrays, during which other threads can run."""
    if len(items) < 2 or cores() == 1:
        return list(map(function, items))
    with one_core_each(), core_pool(_MOST_THREADS) as pool:
        return list(pool.map(function, items))


@contextmanager
def taking_turns() -> Iterator[None]:
    """For work that fills the cores through `in_threads`. More of it at once would only take more memory."""
    while not _turns.acquire(timeout=_POLL_SECONDS):
        pass
    try:
        yield
    finally:
        _turns.release()
