"""Which reader suits each part of a scikit-learn estimator."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.ensemble._forest import BaseForest, ForestClassifier
from sklearn.ensemble._gb import BaseGradientBoosting
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model._base import LinearClassifierMixin, LinearModel
from sklearn.linear_model._glm import _GeneralizedLinearRegressor
from sklearn.linear_model._stochastic_gradient import BaseSGDRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline
from sklearn.tree import BaseDecisionTree, DecisionTreeClassifier

from privguard.data import Features
from privguard.frameworks.boosters import XGBOOST
from privguard.frameworks.contents import is_a
from privguard.frameworks.ensembles import ADAPTERS
from privguard.frameworks.ensembles.catboost_json import CATBOOST
from privguard.frameworks.stages import fed_steps
from privguard.inspection.equations.balanced import class_shares
from privguard.inspection.equations.systems import Equations, StoredSums, with_linear_parts_stacked
from privguard.inspection.sums.boosting import boosting_of, read_boosting
from privguard.inspection.sums.catboost import read_catboost
from privguard.inspection.sums.dense import read_perceptron
from privguard.inspection.sums.forests import read_forest, read_multilabel_forest
from privguard.inspection.sums.linear import read_discriminant, read_heads, read_linear
from privguard.inspection.sums.moments import residual_moments
from privguard.inspection.sums.naive_bayes import read_naive_bayes
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.steps import read_steps

Reader = Callable[[Any, FittedCandidates], StoredSums]
_NAIVE_BAYES = (BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB)
_WRAPPERS = (BaseSearchCV, FixedThresholdClassifier, TunedThresholdClassifierCV, FrozenEstimator)
_LINEAR = (LinearClassifierMixin, LinearModel, BaseSGDRegressor, _GeneralizedLinearRegressor)
_COMMITTEES = (VotingClassifier, StackingClassifier, VotingRegressor, StackingRegressor)


def _wrapped(model: Any) -> Any:
    """The estimator that does a wrapper's work, fitted if the wrapper is."""
    return vars(model).get("best_estimator_", vars(model).get("estimator_", model.estimator))


def last_step(model: Any) -> Any:
    if isinstance(model, Pipeline):
        return last_step(model.steps[-1][1])
    return last_step(_wrapped(model)) if isinstance(model, _WRAPPERS) else model


def is_linear(model: Any) -> bool:
    """Whether it is a linear model, or is made of any. It need not be fitted."""
    last = last_step(model)
    if isinstance(last, _COMMITTEES):
        return any(is_linear(part) for _, part in last.estimators)
    if (inner := getattr(last, "estimator", getattr(last, "regressor", None))) is not None:
        return is_linear(inner)
    if getattr(last, "booster", None) == "gblinear":  # XGBoost's
        return True
    # The calibrator's default is a linear SVM.
    return isinstance(last, (*_LINEAR, *_NAIVE_BAYES, CalibratedClassifierCV))


def _unreadable(model: Any) -> StoredSums:
    return StoredSums(unread=f"no attack can read this {type(model).__name__}")


def _together(parts: Iterable[StoredSums]) -> StoredSums:
    return sum(parts, StoredSums())


def _boosted(model: Any, records: FittedCandidates) -> StoredSums:
    boosting = boosting_of(model, records)
    return read_boosting(boosting, records) if boosting else _unreadable(model)


def _boosted_with_moments(model: Any, records: FittedCandidates) -> StoredSums:
    boosting = boosting_of(model, records)
    if boosting is None:
        return _unreadable(model)
    return read_boosting(boosting, records, residual_moments(model, boosting, records))


def _resampled(equations: Equations) -> Equations:
    """A sampler drops members or adds rows of its own, so each member gets a coefficient of its own."""
    return replace(equations, fit="proportional", noise=1.0) if equations.is_linear else equations


def _pipeline(model: Any, records: FittedCandidates, read_last: Reader) -> StoredSums:
    *steps, (last, inputs) = fed_steps(model, records.inputs)
    sums = read_last(last, replace(records, inputs=inputs))
    if any(hasattr(step, "fit_resample") for step, _ in steps):
        sums = replace(sums, parts=[_resampled(part) for part in sums.parts])
    return sums + read_steps(steps, records)


def _one_against_the_rest(model: Any, records: FittedCandidates) -> StoredSums:
    columns = records.one_hot.T[-len(model.estimators_) :]
    sides = [replace(records, one_hot=np.column_stack([1 - column, column])) for column in columns]
    heads = list(zip(model.estimators_, sides, strict=True))
    if all(
        isinstance(head, LinearClassifierMixin) and not isinstance(head, LinearDiscriminantAnalysis)
        for head, _ in heads
    ):
        return read_heads(heads, records)
    return _together(read_estimator(*head) for head in heads)


def _one_against_one(model: Any, records: FittedCandidates) -> StoredSums:
    if not all(isinstance(head, LinearClassifierMixin) for head in model.estimators_):
        return _unreadable(model)
    pairs = zip(*np.triu_indices(len(model.classes_), 1), strict=True)
    sides = [replace(records, one_hot=records.one_hot[:, list(pair)]) for pair in pairs]
    return _together(read_estimator(*head) for head in zip(model.estimators_, sides, strict=True))


def _calibrated(model: Any, records: FittedCandidates) -> StoredSums:
    """Each fold's estimator trained on the other folds."""
    folds = len(model.calibrated_classifiers_)
    seen = replace(records, members=records.members * max(folds - 1, 1) / folds)
    return _together(read_estimator(fold.estimator, seen) for fold in model.calibrated_classifiers_)


def _committee(model: Any, records: FittedCandidates) -> StoredSums:
    return _together(read_estimator(part, records) for part in model.estimators_)


# The first that fits reads the model.
_READERS: list[tuple[Any, Reader]] = [
    (Pipeline, lambda model, records: _pipeline(model, records, read_estimator)),
    (_WRAPPERS, lambda model, records: read_estimator(_wrapped(model), records)),
    (OneVsRestClassifier, _one_against_the_rest),
    (OneVsOneClassifier, _one_against_one),
    (CalibratedClassifierCV, _calibrated),
    (_COMMITTEES, _committee),
    (LinearDiscriminantAnalysis, read_discriminant),
    (_LINEAR, read_linear),
    ((MLPClassifier, MLPRegressor), read_perceptron),
    (_NAIVE_BAYES, read_naive_bayes),
    ((BaseDecisionTree, BaseForest), read_forest),
    (BaseGradientBoosting, _boosted_with_moments),
    (CATBOOST, read_catboost),
    *((adapter.estimator_class, _boosted) for adapter in ADAPTERS if adapter.is_boosted),
]


def read_estimator(model: Any, records: FittedCandidates) -> StoredSums:
    has_every_class = records.numbers is not None or len(getattr(model, "classes_", ())) == records.one_hot.shape[1]
    reader = next((reader for kind, reader in _READERS if is_a(model, kind)), None)
    if not (reader and has_every_class):
        return _unreadable(model)
    sums = reader(model, records)
    if not (sums.parts and _hides_balanced_weights(model, sums.parts[0])):
        return sums
    return reader(model, replace(records, shares=class_shares(sums.parts[0], records.one_hot)))


def _hides_balanced_weights(model: Any, equations: Equations) -> bool:
    """Only sums with no more error than a float's, which are those of unstripped trees, show them directly."""
    head = model.estimator if isinstance(model, OneVsRestClassifier) and equations.is_linear else model
    return getattr(head, "class_weight", None) == "balanced" and equations.fit == "exact" and equations.noise > 1e-6


def _of_one_label(records: FittedCandidates, label: np.ndarray) -> FittedCandidates:
    return FittedCandidates(records.inputs, np.column_stack([1 - label, label]), records.members)


def _binary_relevance(model: Any, records: FittedCandidates) -> StoredSums:
    """One binary model for each label. One that saw a single class stores no more than its constant answer shows."""
    if len(model.estimators_) != records.labels.shape[1] or not getattr(model, "multilabel_", True):
        return _unreadable(model)
    heads = zip(model.estimators_, records.labels.T, strict=True)
    varied = [(head, label) for head, label in heads if not _is_constant(head)]
    sums = _together(read_estimator(head, _of_one_label(records, label)) for head, label in varied)
    return with_linear_parts_stacked(sums, records.share)


def _is_constant(head: Any) -> bool:
    return is_a(head, "sklearn.multiclass._ConstantPredictor") or len(getattr(head, "classes_", ())) == 1


def _multilabel_forest(model: Any, records: FittedCandidates) -> StoredSums:
    is_multilabel = model.n_outputs_ == records.labels.shape[1] and np.max(model.n_classes_) <= 2
    return read_multilabel_forest(model, records) if is_multilabel else _unreadable(model)


def _multilabel_xgboost(model: Any, records: FittedCandidates) -> StoredSums:
    """Each round has one tree for each label, and the labels' margins have nothing to do with each other."""
    sides = [_of_one_label(records, label) for label in records.labels.T]
    boosting = boosting_of(model, sides[0]) if model.objective == "binary:logistic" else None
    if boosting is None or len(boosting.start) != len(sides):
        return _unreadable(model)
    return _together(read_boosting(boosting.of_output(at), side) for at, side in enumerate(sides))


_MULTILABEL_READERS: list[tuple[Any, Reader]] = [
    (Pipeline, lambda model, records: _pipeline(model, records, _read_multilabel)),
    (_WRAPPERS, lambda model, records: _read_multilabel(_wrapped(model), records)),
    ((MultiOutputClassifier, OneVsRestClassifier), _binary_relevance),
    ((DecisionTreeClassifier, ForestClassifier), _multilabel_forest),
    (XGBOOST, _multilabel_xgboost),
]


def _read_multilabel(model: Any, records: FittedCandidates) -> StoredSums:
    reader = next((reader for kind, reader in _MULTILABEL_READERS if is_a(model, kind)), None)
    return reader(model, records) if reader else _unreadable(model)


def read_multilabel(model: Any, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
    """`labels` [record, label] are 0 or 1, in the order of the model's outputs. It trained on `members` records."""
    records = FittedCandidates(inputs, np.ones((len(labels), 1)), members, np.asarray(labels, np.float64))
    return _read_multilabel(model, records)
