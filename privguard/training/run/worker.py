"""What runs in a local worker process.

loky's workers outlive a parent that is killed, so each one watches its parent. It imports torch only after that
has begun, since the import takes seconds.
"""

import os
import signal
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import psutil
from joblib.externals.loky import process_executor
from threadpoolctl import threadpool_limits

from privguard.training.run.own_process import set_up_process

if TYPE_CHECKING:
    from privguard.training.run.orders import Order, Outcome, Workload

_packed: bytes
_device: str


def start(parent: int, packed: bytes, device: str) -> None:
    """The process's initializer, which also runs in each one that replaces it."""
    global _packed, _device
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to act on
    threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    # loky takes a worker that grows by 300 MB for one that leaks, and replaces it. A large model does that.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    set_up_process()
    _packed = packed
    _device = device


def _follow(pid: int) -> None:
    """End with the parent, even one that nobody has waited for, and take along what the user's code started."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.1)
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    os._exit(1)


@cache
def _workload() -> "Workload":
    from privguard.training.run.orders import unpack

    workload = unpack(_packed, _device)
    threadpool_limits(1)
    return workload


def get_ready() -> None:
    _workload()


def carry_out(order: "Order") -> "list[Outcome]":
    return _workload().carry_out(order)
