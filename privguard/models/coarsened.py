"""Telling from a model's behaviour on its members whether it was coarsened."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privguard.data import Features
from privguard.equations.split_points import SplitPoints, log_ratios
from privguard.models.base import Predictor
from privguard.models.cloning import clone
from privguard.models.coarsen import start_coarsening

_SURE = np.log(50)  # the odds at which a member counts as named
_FEW_NAMED = 0.02
_FEW_ANSWERS = 0.05  # a bootstrapped tree splits between two points of the grid now and then
_MOST_MOVED = 0.5


def share_named(model: Predictor, members: Features) -> float:
    """By the split points that its answers show, for an attacker who gives each even odds."""
    count = members.shape[0]
    scores = np.zeros(count)
    for points in model.split_points(members, count):
        if isinstance(points, SplitPoints) and points.in_answers:
            scores += log_ratios(points, count, 0.5)
    return float(np.mean(scores > _SURE))


def names_members(model: Predictor, members: Features) -> bool:
    return share_named(model, members) > _FEW_NAMED


def ignores_rounding(model: Predictor, estimator: Any, members: Features, persons: np.ndarray) -> bool:
    """Whether its answers stay as they are when the records move to the grid on which `estimator` would train."""
    if sparse.issparse(members):
        return False
    rounded = start_coarsening(clone(estimator), members, persons)
    if rounded is members or _changed(members, rounded) < _MOST_MOVED:
        return False
    zero = rounded == 0  # LightGBM splits right beside it, whatever the grid
    rounded = rounded.mask(zero, members) if isinstance(rounded, pd.DataFrame) else np.where(zero, members, rounded)
    return _changed(model.outputs(members), model.outputs(rounded)) <= _FEW_ANSWERS


def _changed(before: Any, after: Any) -> float:
    """The share of the rows."""
    return len(pd.DataFrame(before).compare(pd.DataFrame(after))) / len(before)
