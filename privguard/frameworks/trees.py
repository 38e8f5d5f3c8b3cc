"""Which estimators are made of decision trees."""

from typing import Any

from sklearn.ensemble import AdaBoostClassifier, AdaBoostRegressor, BaggingClassifier, BaggingRegressor

from privguard.frameworks.cloning import is_fitted
from privguard.frameworks.contents import parts
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.libraries import as_estimator, library_of

_OF_TREES_BY_DEFAULT = (AdaBoostClassifier, AdaBoostRegressor, BaggingClassifier, BaggingRegressor)


def is_tree_model(estimator: Any) -> bool:
    """Itself, and not through an estimator that it wraps."""
    if isinstance(estimator, _OF_TREES_BY_DEFAULT):
        return estimator.estimator is None
    if library_of(estimator):
        return getattr(estimator, "booster", None) != "gblinear"
    return ensemble_of(estimator) is not None


def tree_models(estimator: Any) -> list[Any]:
    """Those among it and its parameters, however deep."""
    return list(filter(is_tree_model, (estimator, *estimator.get_params().values())))


def fitted_tree_models(model: Any) -> list[Any]:
    """The outermost ones that a fitted model holds anywhere, bare boosters among them."""
    held = (part for _, part in parts(model, is_whole=holds_trees))
    return [part for part in held if holds_trees(part) and is_fitted(as_estimator(part))]


def holds_trees(part: Any) -> bool:
    """Whether it is a tree model, or the bare booster of one."""
    return is_tree_model(as_estimator(part))
