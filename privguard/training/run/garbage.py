"""Python's garbage collector, in a process that is privguard's own."""

import atexit
import gc

_NEW_OBJECTS = 50_000  # between collections


def collect_rarely() -> None:
    """The libraries load a million objects. Searching those took a third of the time to start and to end."""
    gc.set_threshold(_NEW_OBJECTS)
    atexit.register(gc.freeze)
