"""Threads that can be stopped in the middle of a user's `fit`.

Our own training loops stop when they next report progress. An estimator's `fit` and a user's training function report
none, and only Python's C interface can interrupt them. Left alone, they would run on in a notebook and delay a
script's exit. As daemon threads they would abort the process, when Python exits while they are inside torch.
"""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Sequence

_GRACE_SECONDS = 0.2
_stopped: list[threading.Thread] = []


def stop(threads: Sequence[threading.Thread]) -> None:
    """Raise SystemExit in those that do not end by themselves, as Ctrl-C would in the main thread.

    One that is inside a long native call is not waited for. It ends when that call returns.
    """
    _stopped.extend(threads)
    report = sys.unraisablehook
    # Python prints what is raised in a callback from native code, such as XGBoost's.
    sys.unraisablehook = lambda ignored: None if ignored.exc_type is SystemExit else report(ignored)
    try:
        for thread in _still_running(threads):
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit))
        _still_running(threads)
    finally:
        sys.unraisablehook = report


def _still_running(threads: Sequence[threading.Thread]) -> list[threading.Thread]:
    deadline = time.monotonic() + _GRACE_SECONDS
    for thread in threads:
        thread.join(max(deadline - time.monotonic(), 0))
    return [thread for thread in threads if thread.is_alive()]


def exit_if_stuck(code: int) -> None:
    """End the process now if a stopped thread is still in its native call.

    Python would wait for it. As a daemon it would crash instead, when the interpreter is torn down around it.
    """
    if any(thread.is_alive() for thread in _stopped):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)
