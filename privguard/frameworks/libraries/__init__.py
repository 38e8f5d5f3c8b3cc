"""The boosting libraries. None need be installed until one of its files is opened."""

from typing import Any

from privguard.frameworks.contents import is_a
from privguard.frameworks.libraries.base import Library
from privguard.frameworks.libraries.catboost import CatBoost
from privguard.frameworks.libraries.lightgbm import LightGbm
from privguard.frameworks.libraries.xgboost import XgBoost

__all__ = ["LIBRARIES", "Library", "as_estimator", "library_of"]

LIBRARIES: list[Library] = [LightGbm(), XgBoost(), CatBoost()]


def library_of(estimator: Any) -> Library | None:
    return next((library for library in LIBRARIES if is_a(estimator, library.estimator_class)), None)


def as_estimator(model: Any) -> Any:
    """A library's bare booster as an estimator, and anything else as it is."""
    for library in LIBRARIES:
        if library.booster_class and is_a(model, library.booster_class):
            return library.wrapped(model)
    return model
