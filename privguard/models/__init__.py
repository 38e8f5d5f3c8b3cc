"""Built-in models and the user's own, behind `Learner` and `Predictor`. Only this package knows their frameworks."""

from privguard.models.base import Learner, Predictor
from privguard.models.blueprint import Blueprint
from privguard.models.families import FAMILIES, built_in_models

__all__ = ["FAMILIES", "Blueprint", "Learner", "Predictor", "built_in_models"]
