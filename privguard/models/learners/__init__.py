"""The families of models. A new one is one file, and one entry of `LEARNERS`."""

from typing import Any

from privguard.errors import InputError
from privguard.models.base import Builder, Learner
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.learners.networks import NetworkLearner
from privguard.models.learners.random_trees import TreesLearner

LEARNERS: list[type[Learner]] = [NetworkLearner, EstimatorLearner, TreesLearner]


def built_in_models() -> dict[str, tuple[Builder, str]]:
    """By name, with a line of help."""
    return {name: entry for learner in LEARNERS for name, entry in learner.built_in.items()}


def family_of(model: Any) -> type[Learner] | None:
    return next((learner for learner in LEARNERS if learner.accepts(model)), None)


def family_named(name: str) -> type[Learner]:
    for learner in LEARNERS:
        if learner.family == name:
            return learner
    raise InputError(f"This privguard knows no family of models that is called '{name}'.")
