"""A calibrator or a threshold that was fitted around a finished model, on other records."""

from copy import deepcopy
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from privguard.frameworks.cloning import Estimator

_SHELLS = (CalibratedClassifierCV, FixedThresholdClassifier, TunedThresholdClassifierCV)


def core_of(fitted: Estimator) -> Estimator | None:
    """The finished model within, if there is one."""
    if isinstance(fitted, FrozenEstimator):
        return fitted.estimator if (deeper := core_of(fitted.estimator)) is None else deeper
    if not isinstance(fitted, _SHELLS) or fitted.estimator is None:
        return None
    deeper = core_of(fitted.estimator)
    return fitted.estimator if deeper is None and getattr(fitted, "cv", None) == "prefit" else deeper


@dataclass(frozen=True, eq=False)
class Wrapper:
    """References train the core again, and answer through the target's own calibration."""

    outer: Any  # with `gap` wherever the core was
    gap: Any

    @classmethod
    def of(cls, fitted: Estimator, core: Estimator) -> "Wrapper":
        gap = SimpleNamespace()
        return cls(deepcopy(fitted, {id(core): gap}), gap)

    def around(self, core: Estimator) -> Estimator:
        return deepcopy(self.outer, {id(self.gap): core})
