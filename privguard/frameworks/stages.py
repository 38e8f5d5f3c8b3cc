"""The records as each part of a fitted scikit-learn model sees them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import StackingClassifier, StackingRegressor
from sklearn.feature_selection import RFE
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.tree import BaseDecisionTree
from sklearn.utils import _safe_indexing


def stages(model: Any, inputs: Any) -> Iterator[Any]:
    """`inputs`, then each other form in which they reach a part of `model`. All have one row for each record."""
    given: list[Any] = []
    for _, seen in fed_parts(model, inputs):
        if not any(seen is earlier for earlier in given):
            given.append(seen)
            yield seen


def fed_parts(model: Any, inputs: Any, owners: tuple[int, ...] = ()) -> Iterator[tuple[Any, Any]]:
    """The model and each estimator within it, with the inputs that it gets. Some of them may be unfitted."""
    if id(model) in owners:
        return
    owners = (*owners, id(model))
    yield model, inputs
    for part, seen in handed_on(model, inputs):
        yield from fed_parts(part, seen, owners)
    if hasattr(model, "get_params") and not isinstance(model, Pipeline | ColumnTransformer):
        # Searches, calibrators, ensembles and users' own wrappers pass the records on, or else keep parts that are
        # unfitted or take other inputs. Only trying tells which, so a caller must look for parts that it missed.
        kept = [value for name, value in vars(model).items() if name != _fed_otherwise(model)]
        for part in {id(part): part for part in estimators_in(kept)}.values():
            with suppress(Exception):
                yield from fed_parts(part, inputs, owners)


def _fed_otherwise(model: Any) -> str | None:
    """The attribute that holds the parts which `handed_on` is about."""
    if isinstance(model, StackingClassifier | StackingRegressor):
        return "final_estimator_"
    if isinstance(model, RFE):
        return "estimator_"
    if hasattr(model, "imputation_sequence_"):
        return "imputation_sequence_"
    return "estimators_" if hasattr(model, "estimators_features_") else None


def estimators_in(value: Any) -> Iterator[Any]:
    """The outermost ones, however deep they lie in lists, dictionaries and arrays."""
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from estimators_in(item)
    elif isinstance(value, np.ndarray) and value.dtype == object:  # gradient boosting's trees
        yield from estimators_in(value.ravel().tolist())
    elif hasattr(value, "get_params") and not isinstance(value, type):
        yield value
    elif hasattr(value, "estimator"):  # one fold of a calibrator
        yield value.estimator


def handed_on(model: Any, inputs: Any) -> Iterator[tuple[Any, Any]]:
    """The parts that get other inputs than the model does, each with its own."""
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            yield step, inputs
            if hasattr(step, "transform"):  # samplers and "passthrough" change no record
                inputs = step.transform(inputs)
        yield model.steps[-1][1], inputs
    elif isinstance(model, ColumnTransformer):
        for name, part, columns in model.transformers_:
            outputs = model.output_indices_[name]
            if outputs.stop > outputs.start:
                yield part, _columns(inputs, columns)
    elif isinstance(model, StackingClassifier | StackingRegressor):
        yield model.final_estimator_, model.transform(inputs)
    elif isinstance(model, RFE):
        yield model.estimator_, model.transform(inputs)
    elif hasattr(model, "imputation_sequence_"):  # an IterativeImputer predicts each column from others
        filled = np.asarray(model.initial_imputer_.transform(inputs))
        for _, columns, part in model.imputation_sequence_:
            yield part, filled[:, columns]
    elif hasattr(model, "estimators_features_"):
        table = inputs if sparse.issparse(inputs) else np.asarray(inputs)
        for part, columns in zip(model.estimators_, model.estimators_features_, strict=True):
            if not isinstance(part, BaseDecisionTree):  # there may be hundreds, and a tree has no room for a row
                yield part, _columns(table, columns)


def fed_steps(model: Any, inputs: Any) -> Iterator[tuple[Any, Any]]:
    """The steps of a Pipeline, a ColumnTransformer or a FeatureUnion, however nested, each with its inputs."""
    if isinstance(model, Pipeline | ColumnTransformer):
        for part, seen in handed_on(model, inputs):
            yield from fed_steps(part, seen)
    elif isinstance(model, FeatureUnion):
        for _, part in model.transformer_list:
            yield from fed_steps(part, inputs)
    elif hasattr(model, "get_params"):
        yield model, inputs


def _columns(inputs: Any, columns: Any) -> Any:
    return _safe_indexing(inputs.tocsr() if sparse.issparse(inputs) else inputs, columns, axis=1)
