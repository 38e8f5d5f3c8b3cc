"""At the optimum, a linear model's penalty balances the sum of its members' gradients."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.linear_model import (
    ElasticNet,
    ElasticNetCV,
    LassoCV,
    LinearRegression,
    LogisticRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
)
from sklearn.svm import LinearSVC

from privguard.data.dataset import densified
from privguard.inspection.equations.systems import Equations, StoredSums, layer_equations
from privguard.inspection.sums.dense import margin_and_gradient, network_equations
from privguard.inspection.sums.records import FittedCandidates

_UNCONVERGED = 1e-4  # the noise that an optimizer's tolerance usually leaves
_RIDGES = (Ridge, RidgeCV, RidgeClassifier, RidgeClassifierCV)
_ELASTIC_NETS = (ElasticNet, ElasticNetCV, LassoCV)  # Lasso is an ElasticNet


def read_linear(model: Any, records: FittedCandidates) -> StoredSums:
    return read_heads([(model, records)], records)


def read_discriminant(model: Any, records: FittedCandidates) -> StoredSums:
    """Linear discriminant analysis is built from its classes' means."""
    inputs = records.matrix
    layers = [
        (inputs - mean, records.one_hot[:, [at]], np.zeros((len(mean), 1))) for at, mean in enumerate(model.means_)
    ]
    return StoredSums([Equations(*layer_equations(layers), "exact", _UNCONVERGED, records.share, is_linear=True)])


def read_heads(heads: list[tuple[Any, FittedCandidates]], records: FittedCandidates) -> StoredSums:
    return StoredSums([replace(_equations(heads, records), is_linear=True)])


def _equations(heads: list[tuple[Any, FittedCandidates]], records: FittedCandidates) -> Equations:
    """For linear models of one kind, such as one for each class, each with the records under its own labels."""
    model = heads[0][0]
    inputs = records.matrix
    if _errors(*heads[0]) is None:
        signal, gradient = margin_and_gradient(np.hstack([_margins(head, records) for head, _ in heads]), records)
        weights = np.hstack([_weights(head) for head, _ in heads])
        return network_equations([(inputs, gradient, weights)], signal, records.share)
    errors = np.hstack([_errors(head, seen) * _record_weights(head, seen) for head, seen in heads])
    sums = np.hstack([_penalty_gradient(head, records.members) for head, _ in heads])
    layers = [(inputs, errors, sums)]
    if _l1_ratio(model):  # a weight that L1 holds at zero has no equation
        free = [np.flatnonzero(column) for column in sums.T]
        layers = [(inputs[:, used], errors[:, [at]], sums[used, at, None]) for at, used in enumerate(free) if len(used)]
        layers = layers or [(inputs, 0 * errors, sums)]
    return Equations(*layer_equations(layers), "exact", _UNCONVERGED, records.share)


def _record_weights(model: Any, records: FittedCandidates) -> np.ndarray:
    """[record, out or 1]. With more than two classes, liblinear weighs a record only in its own class's output."""
    weights = records.class_weights(model)
    if isinstance(model, LinearSVC) and len(weights) > 2:
        return np.where(records.one_hot > 0, weights, 1)
    return np.asarray(records.one_hot @ weights[:, None])


def _weights(model: Any) -> np.ndarray:
    """[in, out]"""
    return np.atleast_2d(densified(model.coef_)).T.astype(np.float64)


def _targets(model: Any, records: FittedCandidates) -> np.ndarray:
    """[record, out]. Two classes share one output."""
    return records.one_hot[:, -_weights(model).shape[1] :]


def _margins(model: Any, records: FittedCandidates) -> np.ndarray:
    return (
        getattr(model, "decision_function", model.predict)(records.inputs).reshape(len(records), -1).astype(np.float64)
    )


def _errors(model: Any, records: FittedCandidates) -> np.ndarray | None:
    """The negative gradient of each record's loss [record, out], if the optimum is known to have a smooth one."""
    if getattr(model, "positive", False):
        return None
    margins = _margins(model, records)
    if records.numbers is not None:
        is_least_squares = isinstance(model, (LinearRegression, *_RIDGES, *_ELASTIC_NETS))
        return records.numbers[:, None] - margins if is_least_squares else None
    if isinstance(model, LogisticRegression):
        one_by_one = margins.shape[1] == 1 or model.solver == "liblinear"
        return _targets(model, records) - (expit(margins) if one_by_one else model.predict_proba(records.inputs))
    signs = 2 * _targets(model, records) - 1
    if isinstance(model, RidgeClassifier | RidgeClassifierCV):
        return signs - margins
    if isinstance(model, LinearSVC) and model.loss == "squared_hinge" and model.multi_class == "ovr":
        return 2 * signs * np.maximum(1 - signs * margins, 0)
    return None


def _l1_ratio(model: Any) -> float:
    if isinstance(model, _ELASTIC_NETS):
        return float(getattr(model, "l1_ratio_", getattr(model, "l1_ratio", 1)))
    named = {"l1": 1, "l2": 0, None: 0}
    penalty = getattr(model, "penalty", None)
    if penalty in named:
        return named[penalty]
    ratio = model.l1_ratio_ if hasattr(model, "l1_ratio_") else model.l1_ratio
    return float(np.ravel(ratio)[0] or 0)


def _chosen(model: Any, name: str) -> float:
    """A parameter, or what the model's own search made of it."""
    return float(np.ravel(getattr(model, f"{name}_") if hasattr(model, f"{name}_") else getattr(model, name))[0])


def _penalty_gradient(model: Any, members: float) -> np.ndarray:
    """[in, out]"""
    weights = _weights(model)
    if isinstance(model, _RIDGES):
        return weights * _chosen(model, "alpha")
    if isinstance(model, LinearRegression) or getattr(model, "penalty", "") is None:
        return np.zeros_like(weights)
    ratio = _l1_ratio(model)
    strength = members * _chosen(model, "alpha") if isinstance(model, _ELASTIC_NETS) else 1 / _chosen(model, "C")
    return strength * ((1 - ratio) * weights + ratio * np.sign(weights))
