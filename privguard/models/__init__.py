"""Built-in models and the user's own, behind `Learner` and `Predictor`. Only this package knows their frameworks."""

from privguard.models.base import Learner, Predictor
from privguard.models.families import FAMILIES, built_in_models
from privguard.models.model_spec import ModelSpec

__all__ = ["FAMILIES", "Learner", "ModelSpec", "Predictor", "built_in_models"]
