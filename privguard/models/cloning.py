"""Unfitted copies of a scikit-learn estimator that train as it did, on other records."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from sklearn import kernel_approximation, random_projection
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from privguard.errors import InputError, unknown

Estimator = Any
# Feature maps that are drawn at random, and owe nothing to the records but their width or their scale.
RANDOM_MAPS = (
    kernel_approximation.RBFSampler,
    kernel_approximation.SkewedChi2Sampler,
    kernel_approximation.PolynomialCountSketch,
    random_projection.BaseRandomProjection,
)
_BINARY_OBJECTIVES = {"multi:softprob": "binary:logistic", "multi:softmax": "binary:logistic", "multiclass": "binary"}


class SameMap(TransformerMixin, BaseEstimator):
    """A random feature map that had no seed, as it was drawn. For another width it is drawn again."""

    def __init__(self, drawn: FrozenEstimator) -> None:
        self.drawn = drawn

    def fit(self, x: Any, y: Any = None) -> Self:
        drawn = self.drawn.estimator
        self.map_ = drawn if x.shape[1] == drawn.n_features_in_ else clone(drawn).set_params(random_state=0).fit(x)
        return self

    def transform(self, x: Any) -> Any:
        return self.map_.transform(x)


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
        yield from fitted_parts(part, f"{path}{name}__")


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
    return clone(fitted).set_params(**settled)


def _takes_the_table(part: Estimator, whole: Estimator) -> bool:
    names = getattr(part, "feature_names_in_", None)
    return names is not None and list(names) == list(getattr(whole, "feature_names_in_", ()))


def configured(
    estimator: Estimator, hyperparameters: Sequence[tuple[str, Any]], seed: int, classes: int | None = None
) -> Estimator:
    """An unfitted copy with the hyperparameters set, for records of that many `classes`.

    It fits on one core, and writes nothing to disk. A seed that the user set is part of the recipe, and stays.
    """
    copy = clone(estimator)
    parameters = copy.get_params()
    parts = {"": copy} | {f"{name}__": part for name, part in parameters.items() if hasattr(part, "get_params")}
    settings: dict[str, Any] = {}
    for prefix, part in parts.items():
        if isinstance(part, FrozenEstimator) and hasattr(part, "classes_"):
            raise InputError(
                "A FrozenEstimator cannot be fitted again, so every reference would already know the members. "
                "Pass the classifier inside it, which leaks at least as much."
            )
        changes = _changes(part, seed, classes)
        settings |= {prefix + name: value for name, value in changes.items() if prefix + name in parameters}
    for name, value in hyperparameters:
        settings[_full_name(name, list(parameters))] = value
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
        changes["num_class"] = classes if classes > 2 else None
        changes["objective"] = objective if classes > 2 else _BINARY_OBJECTIVES[objective]
    return changes


def _full_name(name: str, known: Sequence[str]) -> str:
    """In a Pipeline, `max_depth` stands for `step__max_depth` where only one step has it."""
    matches = [name] if name in known else [full for full in known if full.endswith(f"__{name}")]
    if not matches:
        raise unknown("hyperparameter", name, dict.fromkeys(full.split("__")[-1] for full in known))
    if len(matches) > 1:
        raise InputError(f"Several steps have '{name}'. Name one of: {', '.join(matches)}.")
    return matches[0]
