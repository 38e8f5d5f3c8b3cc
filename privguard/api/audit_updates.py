"""`audit_updates`: what a model's online updates give away, and which defense stops it."""

from os import PathLike
from typing import Any, Unpack

from privguard.files import claim
from privguard.rendering.results import UpdatesResult
from privguard.settings.keywords import UpdatesKeywords
from privguard.settings.updates import UpdatesSettings
from privguard.updates.audit import run_updates


def audit_updates(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Unpack[UpdatesKeywords]
) -> UpdatesResult:
    """Update a model many times, and report what its answers before and after each update give away.

    Args:
        data: The records that the updates are drawn from, in any form that `compare` takes.
        y: The labels, where `data` is an array or a DataFrame that does not hold them.
        config: A TOML file of options. A keyword wins over the file.
        **options: The flags of `privguard updates --help`, with underscores for hyphens. None leaves an option
            unset. Most calls need only `update_size`, the number of records in an update; `defense`; and `out`, the
            folder for the report. To audit your own system, give your trained module as `base`, which must not have
            seen `data`; your update as `update_fn`; and your training as `train_fn`. Both are functions of
            (model, x, y).

    Returns:
        The report, with one point for each defense and update size. `summary` is its finding in words, and
        `point(defense, update_size)` has one point's figures.

    Raises:
        InputError: The data or an option cannot be used. The message names the cause.

    Example:
        >>> import privguard
        >>> report = privguard.audit_updates("digits", update_size=1, defense="dp-sgd:epsilon=1")
        >>> print(report.summary)
        >>> print(report.point("none", update_size=1).attacks["label"].gain)
    """
    settings = UpdatesSettings.gather(config, {"data": data, **options}).with_preset()
    with claim(settings.out):
        return run_updates(settings, y)
