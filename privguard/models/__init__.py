"""Built-in models and the user's own. A `Learner` fits one, a `Predictor` answers, and a `Format` opens a file."""

from privguard.models.base import Learner, Predictor
from privguard.models.formats import FORMATS, Format
from privguard.models.language.learner import LanguageLearner
from privguard.models.learners import LEARNERS, built_in_models
from privguard.models.model_spec import ModelSpec

LEARNERS.append(LanguageLearner)  # it builds on the others

__all__ = ["FORMATS", "LEARNERS", "Format", "Learner", "ModelSpec", "Predictor", "built_in_models"]
