"""The boosting libraries. None need be installed until one of its files is opened."""

from typing import Any

from privguard.models.contents import is_a
from privguard.models.libraries.base import Library
from privguard.models.libraries.catboost import CatBoost
from privguard.models.libraries.lightgbm import LightGbm
from privguard.models.libraries.xgboost import XgBoost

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
