"""`train`: one model for release, with a chosen defense."""

from os import PathLike
from typing import Any, Unpack

from privguard.bundle.bundle import Bundle
from privguard.releasing.train import run_train
from privguard.settings.keywords import TrainKeywords
from privguard.settings.train import TrainSettings


def train(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Unpack[TrainKeywords]
) -> Bundle:
    """Train one model with the defense that you choose, and keep some records back for its audit.

    Args:
        data: The records to train on, in any form that `compare` takes.
        y: The labels, where `data` is an array or a DataFrame that does not hold them.
        config: A TOML file of options. A keyword wins over the file.
        **options: The flags of `privguard train --help`, with underscores for hyphens. None leaves an option unset.
            Most calls need only `label`, `model` and `defense`, as in `compare`, and `out`, the folder that gets
            the model and a private copy of the records for its audit. Given a limit such as `max_tpr="10%"`, `train`
            also audits the model and gates it. Under DP-SGD all randomness comes from the system, so `seed` is unused.

    Returns:
        The model as a bundle, whose `predict` and `predict_proba` take raw rows. Its `verdict` is the gate's if you
        gave limits, and None otherwise. A model that fails the gate is returned too, so check the verdict.

    Raises:
        InputError: The data or an option cannot be used. The message names the cause.

    Example:
        >>> import privguard
        >>> bundle = privguard.train("people.csv", label="income", defense="dp-sgd:epsilon=8", out="model")
        >>> print(bundle.manifest.privacy.text)
        >>> predictions = bundle.predict("test.csv")
    """
    settings = TrainSettings.gather(config, {"data": data, **options})
    return run_train(settings, y)
