"""Telling from a model's behaviour on its members whether it was coarsened."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from privguard.data import Features
from privguard.frameworks.cloning import clone
from privguard.inspection.equations.split_points import SplitPoints, log_ratios
from privguard.models.base import Predictor
from privguard.models.trees.coarsen import start_coarsening

_SURE = np.log(50)  # the odds at which a member counts as named
_FEW_NAMED = 0.02
_FAR_FEWER = 0.25  # not none, since a bootstrapped tree splits between two points of the grid now and then
_FEWEST_CHANGES = 5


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
    """Whether moving the records onto the grid of `estimator` changes far fewer answers than moving them away does."""
    if sparse.issparse(members):
        return False
    raw = pd.DataFrame(members)
    rounded = pd.DataFrame(start_coarsening(clone(estimator), members, persons))
    steps = rounded.select_dtypes("floating") - raw.select_dtypes(["floating", "integer"], exclude="timedelta")
    steps = steps.mask(rounded == 0).fillna(0)  # LightGBM splits right beside zero, whatever the grid
    steps = steps.loc[:, steps.any()]
    if steps.empty:
        return False
    answers = model.outputs(members)

    def changed(onto: bool) -> int:
        moved = raw.copy()
        moved[steps.columns] = rounded[steps.columns].where(steps != 0, raw) if onto else raw[steps.columns] - steps
        outputs = model.outputs(moved if isinstance(members, pd.DataFrame) else moved.to_numpy())
        return int((outputs != answers).reshape(len(raw), -1).any(axis=1).sum())

    return changed(onto=True) + _FEWEST_CHANGES < _FAR_FEWER * changed(onto=False)
