"""Handing a table to a fitted estimator in the form that it was fitted on.

An encoder that ignores unknown categories would take " Private" and "Private" for strangers without a word.
The model would then never see its own training records, and would look safe.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline

from privguard.data import match_names
from privguard.data.names import listed, name_key
from privguard.data.values import MISSING, is_text
from privguard.errors import InputError
from privguard.frameworks.boosters import lightgbm_blocks
from privguard.frameworks.cloning import Estimator, is_fitted
from privguard.frameworks.libraries import library_of

_TRIED_VALUES = 1000


def known_columns(estimator: Estimator) -> tuple[Any, int | None]:
    """The names and the number of the columns that it was fitted on, as far as it knows them."""
    if not is_fitted(estimator):
        return None, None
    if library := library_of(estimator):
        return library.column_names(estimator), library.column_count(estimator)
    return getattr(estimator, "feature_names_in_", None), getattr(estimator, "n_features_in_", None)


def fitted_columns(estimator: Estimator, table: pd.DataFrame) -> tuple[list[int], list[Any]]:
    """Where the estimator's columns are in `table`, and what it calls them."""
    names, count = known_columns(estimator)
    width = table.shape[1]
    if names is not None:
        places = match_names(names, table.columns)
        if None not in places:
            return [place for place in places if place is not None], list(names)
        headerless = all(str(name).isdigit() for name in table.columns)
        if not (count == width and (headerless or str(names[0]) == "Column_0")):  # LightGBM's name for no name
            lacking = listed(name for name, place in zip(names, places, strict=True) if place is None)
            raise InputError(
                f"The model was fitted on columns that the data lacks: {lacking}. The data has: "
                f"{listed(table.columns)}."
            )
    elif count not in (None, width):
        raise InputError(
            f"The model takes {count} columns, and the data has {width} besides the label. "
            "Leave out the others with --drop."
        )
    return list(range(width)), list(range(width) if names is None else names)


def _lightgbm_categories(booster: Any, table: pd.DataFrame) -> dict[int, pd.CategoricalDtype]:
    """It stores pandas' categories in the order of their columns, and not which columns those are.

    It splits an ordered one as a number, and may have been told to split plain numbers as categories.
    """
    stored = booster.pandas_categorical
    told = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or ()
    spans = lightgbm_blocks(booster.model_to_string(num_iteration=1))[0]["feature_infos"].split()
    highest = [max(map(float, span.replace("none", "0").strip("[]").split(":"))) for span in spans]
    values = [set(map(name_key, cells.dropna().unique()[:_TRIED_VALUES])) for _, cells in table.items()]
    likeness = np.zeros((len(stored), table.shape[1]))
    for row, known in zip(likeness, stored, strict=True):
        keys = set(map(name_key, known))
        for place, found in enumerate(values):
            if highest[place] < len(known):  # as codes are
                row[place] = 1 + len(found & keys) / len(found | keys) + (place in told) / 100
    places = sorted(linear_sum_assignment(likeness, maximize=True)[1].tolist())
    # When a reference is fitted, any unordered ones take the place of what it is told.
    unordered = told if set(told) <= set(places) else ()
    return {at: pd.CategoricalDtype(known, at not in unordered) for at, known in zip(places, stored, strict=True)}


def _xgboost_categories(step: Any) -> dict[int, pd.CategoricalDtype]:
    if getattr(step, "enable_categorical", False) and hasattr(step.get_booster(), "get_categories"):
        stored = step.get_booster().get_categories(export_to_arrow=True).to_arrow()
        found = {place: values for place, (_, values) in enumerate(stored or ()) if values is not None}
        return {place: pd.CategoricalDtype(values.to_pylist()) for place, values in found.items()}
    return {}


def category_columns(estimator: Estimator) -> list[str]:
    """Those that a booster's own settings show it to take with pandas' unordered category type."""
    names = known_columns(estimator)[0]
    if hasattr(estimator, "booster_"):
        booster = estimator.booster_
        told = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or ()
        places = list(told) if len(told) <= len(booster.pandas_categorical or ()) else []
    else:
        places = list(_xgboost_categories(estimator))
    return [names[place] for place in places]


def _has_unstored_categories(step: Any) -> bool:
    is_categorical = getattr(step, "enable_categorical", False) and "c" in (step.get_booster().feature_types or ())
    return is_categorical and not _xgboost_categories(step)


def _categories(step: Any, table: pd.DataFrame) -> Iterator[tuple[Any, np.ndarray | pd.CategoricalDtype]]:
    """Each column that a fitted encoder or booster within `step` takes, with the categories that it knows."""
    columns = table.columns
    step = getattr(step, "best_estimator_", step)
    if isinstance(step, FixedThresholdClassifier | TunedThresholdClassifierCV | FrozenEstimator):
        yield from _categories(vars(step).get("estimator_", step.estimator), table)
    elif isinstance(step, MultiOutputClassifier | OneVsRestClassifier):
        yield from _categories(step.estimators_[0], table)
    elif isinstance(step, Pipeline):
        for _, part in step.steps:
            yield from _categories(part, table)
            if isinstance(part, ColumnTransformer):  # later steps see other columns
                break
    elif isinstance(step, ColumnTransformer):
        for name, part, _ in step.transformers_:
            places = step._transformer_to_input_indices[name]
            if all(place < len(columns) for place in places):
                yield from _categories(part, table.iloc[:, places])
    elif len(getattr(step, "categories_", ())) == len(columns) > 0:
        yield from zip(columns, step.categories_, strict=True)
    elif getattr(step, "n_features_in_", 0) == len(columns):
        is_lightgbm = hasattr(step, "booster_") and step.booster_.pandas_categorical
        known = _lightgbm_categories(step.booster_, table) if is_lightgbm else _xgboost_categories(step)
        yield from ((columns[place], categories) for place, categories in known.items())
        calibrated = [fold.estimator for fold in getattr(step, "calibrated_classifiers_", ())[:1]]
        encoders = [step._preprocessor] if getattr(step, "_preprocessor", None) else []  # histogram boosting's
        for inner in (*calibrated, *encoders, *getattr(step, "named_estimators_", {}).values()):
            yield from _categories(inner, table)


def _is_known(column: pd.Series, known: np.ndarray) -> pd.Series:
    """pandas 2 would take a date for its text, and an encoder does not."""
    return (column.astype(object) if known.dtype == object else column).isin(known)


def _respelled(reading: pd.Series, others: Sequence[pd.Series], known: np.ndarray) -> pd.Series:
    """The column as the encoder spells it, from whichever of its readings the encoder knows best."""

    def recognised(column: pd.Series) -> int:
        return int(_is_known(column.dropna(), known).sum())

    candidates = [(_matched(column, known), column) for column in (reading, *others)]
    best, _ = max(candidates, key=lambda pair: [recognised(column) for column in pair])
    if any(isinstance(value, str) for value in known) and best.dtype == object:
        return best.map(str, na_action="ignore")  # an encoder cannot sort a mix of numbers and text
    return best.astype(object) if known.dtype == object and not is_text(best) else best


def _matched(column: pd.Series, known: np.ndarray) -> pd.Series:
    """Each value as the known one that it names. A mark such as "?" that the encoder never saw was missing to it."""
    strangers = column[column.notna() & ~_is_known(column, known)].unique()
    changes = {}
    for value, place in zip(strangers, match_names(strangers, known), strict=True):
        if place is not None:
            changes[value] = known[place]
        elif str(value).lower() in MISSING:
            changes[value] = np.nan
    if not changes:
        return column
    return column.astype(object).map(lambda value: changes.get(value, value)).infer_objects()


def as_fitted(estimator: Estimator, reading: pd.DataFrame, others: Sequence[pd.DataFrame] = ()) -> pd.DataFrame:
    """A reading of a table under the estimator's own column names, and spelled as its encoders know it.

    `others` are further readings of the same file, such as its text, in which 007 keeps its zeros.
    """
    places, names = fitted_columns(estimator, reading)
    table = reading.iloc[:, places].set_axis(names, axis=1)
    if others and _has_unstored_categories(estimator):
        raise InputError(
            "XGBoost before 3.1 does not store its categories, so a file cannot be read as it was for training. "
            "Give the DataFrames themselves, in Python or as Parquet."
        )
    encoded = dict(reversed(list(_categories(estimator, table))))  # the first encoder that a column meets
    for name, place in zip(names, places, strict=True):
        known = encoded.get(name)
        alternatives = [other.iloc[:, place] for other in others]
        if isinstance(known, pd.CategoricalDtype):
            respelled = _respelled(table[name], alternatives, known.categories.to_numpy())
            table[name] = respelled.where(respelled.isin(known.categories)).astype(known)
        elif known is not None and (others or is_text(table[name])):
            table[name] = _respelled(table[name], alternatives, known)
    return table


def ignored_columns(estimator: Estimator, table: pd.DataFrame) -> list[str]:
    """The columns of `table` that a fitted estimator was not given, or drops at once."""
    places, _ = fitted_columns(estimator, table)
    first = getattr(estimator, "best_estimator_", getattr(estimator, "estimator_", estimator))
    while isinstance(first, Pipeline):
        first = first.steps[0][1]
    if isinstance(first, ColumnTransformer) and hasattr(first, "transformers_"):
        kept = [name for name, part, _ in first.transformers_ if not (isinstance(part, str) and part == "drop")]
        places = [places[at] for name in kept for at in first._transformer_to_input_indices[name]]
    return list(table.columns.delete(sorted(set(places))))
