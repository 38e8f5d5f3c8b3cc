"""Which reader suits a scikit-learn estimator."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.ensemble._forest import ForestClassifier
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline
from sklearn.tree import DecisionTreeClassifier

from privguard.data import Features
from privguard.equations.systems import Equations
from privguard.models.boosters import LIGHTGBM, XGBOOST
from privguard.models.contents import is_a
from privguard.models.stages import handed_on
from privguard.models.sums import ensembles
from privguard.models.sums.boosting import Ensemble, boosting_equations
from privguard.models.sums.dense import perceptron_equations
from privguard.models.sums.forests import forest_equations
from privguard.models.sums.linear import heads_equations, linear_equations
from privguard.models.sums.naive_bayes import naive_bayes_equations
from privguard.models.sums.records import Records

Reader = Callable[[Any, Records], Equations | None]
_WRAPPERS = (BaseSearchCV, FixedThresholdClassifier, TunedThresholdClassifierCV)


def _boosted(read: Callable[[Any, Records], Ensemble | None]) -> Reader:
    def equations(model: Any, records: Records) -> Equations | None:
        ensemble = read(model, records)
        return boosting_equations(ensemble, records) if ensemble else None

    return equations


def _one_against_the_rest(model: Any, records: Records) -> Equations | None:
    if not all(isinstance(head, LinearClassifierMixin) for head in model.estimators_):
        return None
    columns = records.one_hot.T[-len(model.estimators_) :]
    sides = [replace(records, one_hot=np.column_stack([1 - column, column])) for column in columns]
    return heads_equations(list(zip(model.estimators_, sides, strict=True)), records)


# The first that fits reads the model.
_READERS: list[tuple[Any, Reader]] = [
    (LinearDiscriminantAnalysis, lambda model, records: None),
    (LinearClassifierMixin, linear_equations),
    (OneVsRestClassifier, _one_against_the_rest),
    (MLPClassifier, perceptron_equations),
    ((BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB), naive_bayes_equations),
    ((DecisionTreeClassifier, ForestClassifier), forest_equations),
    (HistGradientBoostingClassifier, _boosted(ensembles.histogram_ensemble)),
    (GradientBoostingClassifier, _boosted(ensembles.gradient_boosting_ensemble)),
    (XGBOOST, _boosted(ensembles.xgboost_ensemble)),
    (LIGHTGBM, _boosted(ensembles.lightgbm_ensemble)),
]


def _inner(model: Any) -> Any:
    """The estimator that does the work of a wrapper, fitted if that is. None for any other."""
    if isinstance(model, Pipeline):
        return model.steps[-1][1]
    if isinstance(model, _WRAPPERS):
        return getattr(model, "best_estimator_", getattr(model, "estimator_", model.estimator))
    return None


def last_step(model: Any) -> Any:
    inner = _inner(model)
    return model if inner is None else last_step(inner)


def is_linear(model: Any) -> bool:
    last = last_step(model)
    return isinstance(
        last_step(last.estimator) if isinstance(last, OneVsRestClassifier) else last, LinearClassifierMixin
    )


def estimator_equations(model: Any, inputs: Features, one_hot: np.ndarray, members: int) -> Equations | None:
    """Those of its last step. None if no reader knows it."""
    while (inner := _inner(model)) is not None:
        if isinstance(model, Pipeline):
            *_, (_, inputs) = handed_on(model, inputs)
        model = inner
    for kind, read in _READERS:
        if is_a(model, kind):
            return read(model, Records(inputs, one_hot, members))
    return None
