"""Letting a booster stop early once, to learn how many rounds it takes."""

from typing import Any

from sklearn.pipeline import Pipeline

from privguard.errors import InputError
from privguard.frameworks.cloning import Estimator
from privguard.frameworks.libraries import library_of
from privguard.training.recipe import Rounds

Labelled = tuple[Any, Any]  # inputs and labels


def rounds_until_no_better(estimator: Estimator, training: Labelled, held_out: Labelled) -> Rounds:
    """A Pipeline does not pass an evaluation set through its steps, so they are fitted here one by one."""
    *steps, booster = [step for _, step in estimator.steps] if isinstance(estimator, Pipeline) else [estimator]
    library = library_of(booster)
    if library is None:
        raise InputError(f"A booster inside a {type(booster).__name__} cannot stop early here. Fit it in a --train-fn.")
    for step in steps:
        if hasattr(step, "fit_resample"):
            training = step.fit_resample(*training)
        elif hasattr(step, "fit"):
            training = step.fit_transform(*training), training[1]
            held_out = step.transform(held_out[0]), held_out[1]
    library.fit_until_no_better(booster, training, held_out)
    rounds = library.rounds(booster)
    assert rounds
    return Rounds(stored=rounds.used, used=rounds.used)
