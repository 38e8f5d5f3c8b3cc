"""Built-in models and the user's own. A `Learner` fits one, a `Predictor` answers, and a `Format` opens a file."""

from privguard.models.base import Learner, Predictor
from privguard.models.formats import FORMATS, Format
from privguard.models.learners import LEARNERS, built_in_models
from privguard.models.model_spec import ModelSpec

__all__ = ["FORMATS", "LEARNERS", "Format", "Learner", "ModelSpec", "Predictor", "built_in_models"]
