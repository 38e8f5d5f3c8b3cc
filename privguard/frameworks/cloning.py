"""Unfitted copies of a scikit-learn estimator that train as it did, on other records."""

import sys
from collections.abc import Iterator, Sequence
from copy import deepcopy
from typing import Any

from sklearn import base
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from privguard.errors import InputError, unknown
from privguard.frameworks.libraries import Library, library_of
from privguard.frameworks.libraries.catboost import allow_cloning
from privguard.frameworks.random_maps import RANDOM_MAPS, SameMap
from privguard.training.recipe import Rounds

Estimator = Any
_BINARY_OBJECTIVES = {"multi:softprob": "binary:logistic", "multi:softmax": "binary:logistic", "multiclass": "binary"}


def clone(estimator: Estimator, safe: bool = True) -> Estimator:
    if "catboost" in sys.modules:
        allow_cloning()
    return base.clone(estimator, safe=safe)


def is_fitted(estimator: Estimator) -> bool:
    if isinstance(estimator, Pipeline):
        return is_fitted(estimator.steps[-1][1])
    for name in ("is_fitted", "__sklearn_is_fitted__"):  # the first is CatBoost's
        if callable(ask := getattr(estimator, name, None)):
            return bool(ask())
    if hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function"):
        return hasattr(estimator, "classes_")
    return any(name.endswith("_") for name in vars(estimator))


def fitted_parts(estimator: Estimator, path: str = "") -> Iterator[tuple[str, Estimator]]:
    """It and the fitted estimators within it, each with the prefix by which `set_params` knows it."""
    yield path, estimator
    if isinstance(estimator, Pipeline):
        inner = estimator.steps
    elif isinstance(estimator, FeatureUnion):
        inner = estimator.transformer_list
    elif isinstance(estimator, ColumnTransformer):
        inner = [(name, part) for name, part, _ in getattr(estimator, "transformers_", ())]
    else:
        wrapped = getattr(estimator, "best_estimator_", getattr(estimator, "estimator_", None))
        inner = [("estimator", wrapped)] if wrapped is not None and hasattr(estimator, "estimator") else []
    for name, part in inner:
        if not library_of(part) or is_fitted(part):  # bagging keeps an unfitted pattern there
            yield from fitted_parts(part, f"{path}{name}__")


def is_frozen_model(part: Any) -> bool:
    """As opposed to a frozen step that transforms the records."""
    return isinstance(part, FrozenEstimator) and (hasattr(part, "classes_") or not hasattr(part, "transform"))


def boosters(estimator: Estimator) -> list[tuple[str, Library, Estimator]]:
    """Those of its `fitted_parts` that are a boosting library's. An unfitted wrapper's own estimator counts too."""
    found = dict(fitted_parts(estimator)) if is_fitted(estimator) else _named_parts(estimator)
    return [(path, library, part) for path, part in found.items() if (library := library_of(part))]


def _named_parts(estimator: Estimator) -> dict[str, Estimator]:
    inner = {f"{name}__": part for name, part in estimator.get_params().items() if hasattr(part, "get_params")}
    return {"": estimator} | inner


def stopped_at(fitted: Estimator) -> Rounds | None:
    """The rounds that early stopping chose for its one booster."""
    found = boosters(fitted)
    return found[0][1].rounds(found[0][2]) if len(found) == 1 else None


def blank(fitted: Estimator) -> Estimator:
    """A clone that keeps what fitting settled without learning it: random maps, and the columns of a table."""
    settled: dict[str, Any] = {}
    for path, part in fitted_parts(fitted):
        if path and isinstance(part, RANDOM_MAPS) and not isinstance(part.get_params()["random_state"], int):
            settled[path.removesuffix("__")] = SameMap(FrozenEstimator(part))
        elif isinstance(part, ColumnTransformer) and _takes_the_table(part, fitted):
            # A selector by type would pick other columns from a table that was read from a file.
            chosen = {name: columns for name, _, columns in part.transformers_}
            settled[f"{path}transformers"] = [
                (name, clone(step, safe=False), chosen[name]) for name, step, _ in part.transformers
            ]
    copy = clone(fitted).set_params(**settled)
    for path, library, part in boosters(fitted):
        if (unfitted := _named_parts(copy).get(path)) is not None:
            library.inherit(unfitted, part)
    return copy


def _takes_the_table(part: Estimator, whole: Estimator) -> bool:
    names = getattr(part, "feature_names_in_", None)
    return names is not None and list(names) == list(getattr(whole, "feature_names_in_", ()))


def configured(
    estimator: Estimator,
    hyperparameters: Sequence[tuple[str, Any]],
    seed: int,
    classes: int | None = None,
    rounds: Rounds | None = None,
) -> Estimator:
    """An unfitted copy with the hyperparameters set, for records of that many `classes`.

    It fits on one core, and writes nothing to disk. A seed that the user set is part of the recipe, and stays.
    """
    copy = deepcopy(clone(estimator))  # a frozen step is its own clone, and threads must not share it
    parameters = copy.get_params()
    settings: dict[str, Any] = {}
    for prefix, part in _named_parts(copy).items():
        if library := library_of(part):
            library.prepare(part, seed)
            if rounds:
                library.fix_rounds(part, rounds)
        if is_frozen_model(part):
            raise InputError(
                "A FrozenEstimator cannot be fitted again, so every reference would already know the members. "
                "Pass the model inside it, which leaks at least as much."
            )
        changes = _changes(part, seed, classes)
        settings |= {prefix + name: value for name, value in changes.items() if prefix + name in parameters}
    for name, value in hyperparameters:
        is_open = hasattr(copy, "get_all_params")  # CatBoost lists only the parameters that were set
        settings[name if is_open else _full_name(name, list(parameters))] = value
    return copy.set_params(**settings)


def _changes(part: Estimator, seed: int, classes: int | None) -> dict[str, Any]:
    """What one part of a copy must do differently. Only parameters that it has are then set."""
    changes: dict[str, Any] = {}
    if not isinstance(getattr(part, "random_state", None), int):
        changes["random_state"] = 0 if isinstance(part, RANDOM_MAPS) else seed
    if getattr(part, "n_jobs", None) or not type(part).__module__.startswith("sklearn"):
        changes["n_jobs"] = 1
    if isinstance(part, Pipeline):
        changes["memory"] = None
    # A model that trains on part of the records misses some rare categories, and may miss a rare class.
    if isinstance(part, OneHotEncoder) and part.handle_unknown == "error":
        changes["handle_unknown"] = "ignore"
    if isinstance(part, OrdinalEncoder) and part.handle_unknown == "error":
        changes |= {"handle_unknown": "use_encoded_value", "unknown_value": -1}
    objective = getattr(part, "objective", None)
    if classes and isinstance(objective, str) and objective in _BINARY_OBJECTIVES:
        scores_each = classes > 2 or part.get_params().get("num_class") == 2
        changes["num_class"] = classes if scores_each else None
        changes["objective"] = objective if scores_each else _BINARY_OBJECTIVES[objective]
    return changes


def _full_name(name: str, known: Sequence[str]) -> str:
    """In a Pipeline, `max_depth` stands for `step__max_depth` where only one step has it."""
    matches = [name] if name in known else [full for full in known if full.endswith(f"__{name}")]
    if not matches:
        raise unknown("hyperparameter", name, dict.fromkeys(full.split("__")[-1] for full in known))
    if len(matches) > 1:
        raise InputError(f"Several steps have '{name}'. Name one of: {', '.join(matches)}.")
    return matches[0]
