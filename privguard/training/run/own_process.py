"""Settings for a process that is privguard's own: the command line, or a worker. A user's program keeps its own."""

import atexit
import ctypes
import gc
import os
import platform

_NEW_OBJECTS = 50_000  # between collections of garbage
# glibc's M_TRIM_THRESHOLD, M_TOP_PAD and M_MMAP_THRESHOLD, in bytes, and M_ARENA_MAX
_MALLOC = {-1: 2**27, -2: 2**24, -3: 2**25, -8: 1}


def set_up_process() -> None:
    """Call it before torch is imported."""
    # The libraries load a million objects. Searching those took a third of the time to start and to end.
    gc.set_threshold(_NEW_OBJECTS)
    atexit.register(gc.freeze)
    # By default an OpenMP thread spins for milliseconds, while the one that it waits for may have no core.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    # By default each step's arrays go back to the system, and the next step faults their pages in again.
    # And each thread has a heap of its own, so that no other can use what it has freed.
    if platform.libc_ver()[0] == "glibc":
        for parameter, value in _MALLOC.items():
            ctypes.CDLL(None).mallopt(parameter, value)
