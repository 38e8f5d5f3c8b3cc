"""`release`: the most useful model that passes."""

from os import PathLike
from typing import Any

from privguard.releasing.release import Release, run_release
from privguard.settings.release import ReleaseSettings


def release(data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any) -> Release:
    """Choose a candidate, train it, audit it, and gate it.

    `data` and `options` are as for `train`, with at least one of the gate's limits, such as `max_tpr="10%"`. With
    `max_epsilon`, a fixed rule chooses. Otherwise a search on the records does, and the model states no epsilon. With
    `out=`, what was tried is written there and, only on a pass, the bundle with its audit and its verdict.
    """
    settings = ReleaseSettings.gather(config, {"data": data, **options})
    return run_release(settings, y)
