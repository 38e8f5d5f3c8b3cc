"""Finding the form in which a scikit-learn estimator takes the user's records."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from privguard.data import Dataset, Features, take_rows
from privguard.data.encoding.preprocessor import Preprocessor, array_preprocessors
from privguard.data.readings import readings
from privguard.data.texts import several_texts, with_text
from privguard.data.values import is_text
from privguard.errors import ModelError, blame
from privguard.frameworks.cloning import Estimator, boosters, configured, fitted_parts, is_fitted
from privguard.frameworks.libraries import library_of
from privguard.models.learners.columns import as_fitted, fitted_columns, ignored_columns, known_columns
from privguard.models.learners.vocabulary import unfamiliar
from privguard.training.recipe import Rounds

_TRIAL_RECORDS = 200


def estimator_preprocessor(estimator: Estimator, dataset: Dataset, name: str) -> Preprocessor:
    """The first form that it can score, and in which its encoders know the values best.

    An unfitted estimator is tried on a few records. If it cannot take a table at all and has no encoder of
    its own, it gets privguard's.
    """
    for _, library, part in boosters(estimator):
        library.check(part, labels=dataset.labels[0].size)
    working, failures = [], []
    for preprocessor in (
        _table_preprocessors(estimator, dataset) if dataset.is_table else _array_preprocessors(estimator, dataset)
    ):
        inputs = preprocessor.inputs(preprocessor.dataset)
        try:
            with blame(f"{name} cannot take these records"), warnings.catch_warnings(action="ignore"):
                fitted = estimator if is_fitted(estimator) else trial_fit(estimator, inputs, dataset.labels)
                if len(fitted.predict(inputs)) != len(dataset):
                    raise ValueError("it does not give one answer for each record")
        except ModelError as error:
            failures.append((preprocessor, error))
            continue
        if not isinstance(inputs, pd.DataFrame):
            return preprocessor
        if preprocessor.columns is None:
            preprocessor = _without_ignored(preprocessor, fitted)
        if not is_fitted(estimator):
            return preprocessor
        working.append((sum(unfamiliar(fitted, inputs).values()), preprocessor))
        if working[-1][0] == 0:
            break
    if working:
        return min(working, key=lambda entry: entry[0])[1]
    if is_fitted(estimator):
        raise failures[0][1]
    if dataset.is_table and not _has_pipeline(estimator):
        return Preprocessor(dataset, encoded=True)
    return failures[0][0]  # a few records may be too few for it, and real training will name any other fault


def for_several_labels(estimator: Estimator) -> Estimator:
    """One that takes a single label is fitted once for each."""
    if not hasattr(estimator, "__sklearn_tags__") or hasattr(estimator, "get_all_params"):  # CatBoost has losses for it
        return estimator
    tags = get_tags(estimator)
    is_able = tags.target_tags.multi_output or (tags.classifier_tags and tags.classifier_tags.multi_label)
    if is_able:
        return estimator
    return (MultiOutputClassifier if hasattr(estimator, "predict_proba") else OneVsRestClassifier)(estimator)


def with_both_values(estimator: Estimator, inputs: Features, labels: np.ndarray) -> np.ndarray:
    """Several labels, of which a reference may have drawn nobody with a rare one. Many estimators refuse that.

    For those, its first record is given the missing values.
    """
    is_constant = ~np.ptp(labels, axis=0).astype(bool)
    if not is_constant.any():
        return labels
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        fitted = trial_fit(estimator, inputs, labels)
        getattr(fitted, "predict_proba", fitted.predict)(take_rows(inputs, np.arange(2)))
        return labels
    return np.vstack([labels[0] ^ is_constant, labels[1:]])


def _has_pipeline(estimator: Estimator) -> bool:
    return any(isinstance(part, Pipeline) for part in (estimator, *estimator.get_params().values()))


def trial_fit(estimator: Estimator, inputs: Features, labels: np.ndarray) -> Estimator:
    """On a few records, with every label among them."""
    few_rounds = Rounds(stored=1, used=1)
    if labels.ndim > 1:
        having = [np.flatnonzero(column)[:10] for column in labels.T]
        rows = np.unique(np.concatenate([np.arange(min(_TRIAL_RECORDS, len(labels))), *having]))
        several = configured(for_several_labels(estimator), (), 0, rounds=few_rounds)
        return several.fit(take_rows(inputs, rows), labels[rows])
    if labels.dtype.kind == "f":
        rows = np.arange(min(_TRIAL_RECORDS, len(labels)))
        return configured(estimator, (), 0, rounds=few_rounds).fit(take_rows(inputs, rows), labels[rows])
    rank = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    rows = np.flatnonzero(rank < max(_TRIAL_RECORDS // len(np.unique(labels)), 10))
    names, numbered = np.unique(labels[rows], return_inverse=True)
    return configured(estimator, (), 0, len(names), few_rounds).fit(take_rows(inputs, rows), numbered)


def _array_preprocessors(estimator: Estimator, dataset: Dataset) -> Iterator[Preprocessor]:
    if dataset.features.ndim == 2:
        fitted_columns(estimator, pd.DataFrame(columns=range(dataset.features.shape[1])))
        yield Preprocessor(dataset)
        if known_columns(estimator)[0] is not None and not dataset.is_sparse:
            yield Preprocessor(replace(dataset, features=as_fitted(estimator, pd.DataFrame(dataset.features))))
        return
    given = next(array_preprocessors(dataset))
    assert given.layout
    yield replace(given, layout=given.layout.model_copy(update={"shape": (int(np.prod(given.layout.shape)),)}))
    yield given


def _table_preprocessors(estimator: Estimator, dataset: Dataset) -> Iterator[Preprocessor]:
    # An encoder takes None for another category than the NaN that pandas reads.
    others = [] if dataset.cells is None else [table.mask(table.isna()) for table in (dataset.cells, dataset.features)]
    knows_columns = known_columns(estimator)[1] is not None
    for reading in readings(dataset.features, dataset.cells):
        if knows_columns:
            reading = as_fitted(estimator, reading, others)
        table = replace(dataset, features=reading, cells=None, left_out=())
        preprocessor = Preprocessor(table)
        if not (is_fitted(estimator) or _has_pipeline(estimator)):
            preprocessor = Preprocessor(replace(table, left_out=dataset.left_out), columns=list(dataset.visible))
        yield preprocessor
        texts = [name for name, column in reading.items() if is_text(column)]
        may_take_categories = bool(others) if knows_columns else library_of(estimator) is not None
        if texts and may_take_categories and not _has_pipeline(estimator):
            categories = reading.astype(dict.fromkeys(texts, "category"))
            yield replace(preprocessor, dataset=replace(preprocessor.dataset, features=categories))
    if not knows_columns and _has_pipeline(estimator):
        yield from _text_preprocessor(estimator, dataset)


def _text_preprocessor(estimator: Estimator, dataset: Dataset) -> Iterator[Preprocessor]:
    """A text vectorizer takes one column, not a table. To it, an empty cell is an empty text."""
    table = dataset.features if dataset.cells is None else dataset.cells
    texts = [name for name, column in dataset.features.items() if is_text(column) and name != dataset.group]
    texts = [dataset.text] if dataset.text else list(table) if table.shape[1] == 1 else texts
    if len(texts) > 1 and any(hasattr(part, "build_analyzer") for _, part in fitted_parts(estimator)):
        raise several_texts(texts)
    if len(texts) == 1:
        yield Preprocessor(with_text(replace(dataset, features=table, cells=None), texts[0], alone=True), text=texts[0])


def _without_ignored(preprocessor: Preprocessor, fitted: Estimator) -> Preprocessor:
    """Records are told apart by the columns that the model reads."""
    ignored = ignored_columns(fitted, preprocessor.dataset.features)
    return replace(preprocessor, dataset=replace(preprocessor.dataset, left_out=tuple(ignored)))
