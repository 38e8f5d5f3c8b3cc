"""`compare`: train with and without defenses, attack, and report the trade-off."""

from os import PathLike
from typing import Any, Unpack

from privguard.experiment.compare import run_compare
from privguard.files import claim
from privguard.rendering.results import MembershipResult
from privguard.settings.compare import CompareSettings
from privguard.settings.keywords import CompareKeywords


def compare(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Unpack[CompareKeywords]
) -> MembershipResult:
    """Train models with and without each defense, attack them, and report what each defense costs and protects.

    Args:
        data: The records to train on. Give a dataset's name such as "digits", which is the default, a path, a
            DataFrame, an array or a torch Dataset.
        y: The labels, where `data` is an array or a DataFrame that does not hold them.
        config: A TOML file of options. A keyword wins over the file.
        **options: The flags of `privguard compare --help`, with underscores for hyphens. None leaves an option
            unset. Most calls need only `label`, which names the label's column; `model`, which is a built-in name,
            an estimator or a function that builds a torch module; `defense`, which is one defense or a list; and
            `out`, the folder for the report. Nothing is written to a report folder without `out`.

    Returns:
        The report, with one point for each defense and one for no defense. `summary` is its finding in a sentence,
        `point(defense)` has one point's figures, and `to_frame()` has all of them as a table.

    Raises:
        InputError: The data or an option cannot be used. The message names the cause.

    Example:
        >>> import privguard
        >>> report = privguard.compare("people.csv", label="income", defense="dp-sgd:epsilon=1,8", models=8)
        >>> print(report.summary)
        >>> print(report.point("dp-sgd:epsilon=1").accuracy)
    """
    settings = CompareSettings.gather(config, {"data": data, **options})
    with claim(settings.out):
        return run_compare(settings, y)
