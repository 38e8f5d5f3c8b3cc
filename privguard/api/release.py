"""`release`: the most useful model that passes."""

from os import PathLike
from typing import Any, Unpack

from privguard.releasing.release import Release, run_release
from privguard.settings.keywords import ReleaseKeywords
from privguard.settings.release import ReleaseSettings


def release(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Unpack[ReleaseKeywords]
) -> Release:
    """Find the most useful model that meets your limits, then train it, audit it and gate it.

    With `max_epsilon`, a fixed rule chooses the model, so that the choice gives nothing away. Otherwise a search on the
    records chooses, and the model states no epsilon.

    Args:
        data: The records to train on, in any form that `compare` takes.
        y: The labels, where `data` is an array or a DataFrame that does not hold them.
        config: A TOML file of options. A keyword wins over the file.
        **options: The flags of `privguard release --help`, with underscores for hyphens. None leaves an option
            unset. Give at least one limit on leakage, such as `max_tpr="10%"` or `max_epsilon=8`. Beside that, most
            calls need only `label`, which names the label's column; `time`, which bounds the search; and `out`. That
            folder gets a report of what was tried and, only on a pass, the model with its audit and its verdict.

    Returns:
        A result that is true only if a model passed. That model is then its `bundle`. Its `summary` says what was
        chosen or how near the best candidate came, and its `verdict` is the gate's.

    Raises:
        InputError: There is no limit on leakage, or the data or an option cannot be used.

    Example:
        >>> import privguard
        >>> found = privguard.release("people.csv", label="income", max_tpr="10%", max_epsilon=8)
        >>> print(found.summary)
        >>> if found:
        ...     predictions = found.bundle.predict("test.csv")
    """
    settings = ReleaseSettings.gather(config, {"data": data, **options})
    return run_release(settings, y)
