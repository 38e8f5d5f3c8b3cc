"""`compare`: train with and without defenses, attack, and report the trade-off."""

from os import PathLike
from typing import Any

from privguard.experiment.compare import run_compare
from privguard.files import claim
from privguard.rendering.results import MembershipResult
from privguard.settings.compare import CompareSettings


def compare(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any
) -> MembershipResult:
    """Train models with and without each defense, attack them, and return the report.

    `data` is a dataset's name, a path, an array with `y`, a DataFrame with `label=`, or a torch Dataset.
    `options` are the command's, such as `model="forest"`, `defense=["dp-sgd:epsilon=1,8"]` and `models=8`;
    `model` may also be a factory or an estimator. A report folder is written only with `out=`.
    """
    settings = CompareSettings.gather(config, {"data": data, **options})
    with claim(settings.out):
        return run_compare(settings, y)
