"""`train`: one model for release, with a chosen defense."""

from os import PathLike
from typing import Any

from privguard.bundle.bundle import Bundle
from privguard.releasing.train import run_train
from privguard.settings.train import TrainSettings


def train(data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any) -> Bundle:
    """Train one model under `defense=` and return its bundle. With `out=`, write it and the records for its audit.

    `data` and `options` are as for `compare`. Under DP-SGD all randomness comes from the system, and `seed` is unused.
    Given any of the gate's limits, it audits and gates the bundle too, and sets its `verdict`.
    """
    settings = TrainSettings.gather(config, {"data": data, **options})
    return run_train(settings, y)
