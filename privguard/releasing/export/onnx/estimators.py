"""An estimator or a Pipeline, step by step, from the raw columns to its scores."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from privguard.data.dataset import densified
from privguard.frameworks.boosters import LIGHTGBM, XGBOOST
from privguard.frameworks.contents import is_a
from privguard.frameworks.ensembles import ensemble_of
from privguard.frameworks.ensembles.decision_trees import DecisionTrees
from privguard.frameworks.ensembles.histogram import HistogramTrees
from privguard.frameworks.libraries.catboost import CatBoost
from privguard.models.learners.columns import as_fitted, known_columns
from privguard.releasing.export.onnx import converters, ensembles
from privguard.releasing.export.onnx.graph import Matrix, refusal
from privguard.releasing.export.onnx.inputs import Column, Inputs, columns_of
from privguard.releasing.export.onnx.outputs import Scores


def estimator_scores(inputs: Inputs, columns: list[Column], model: Any, is_sparse: bool = False) -> Scores:
    graph = inputs.graph
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        for _, step in model.steps[:-1]:
            columns = _transformed(inputs, columns, step)
            is_sparse = getattr(step, "sparse_output_", getattr(step, "sparse_output", is_sparse))
        return estimator_scores(inputs, columns, model.steps[-1][1], is_sparse)
    if isinstance(model, MultiOutputClassifier | OneVsRestClassifier):
        each = [estimator_scores(inputs, columns, part, is_sparse) for part in model.estimators_]
        if hasattr(model, "predict_proba"):
            each = [scores.as_chances(graph) for scores in each]
        return Scores(inputs.numbers([columns_of(scores.matrix)[-1] for scores in each]), each[0].kind)
    if is_a(model, LIGHTGBM):
        return ensembles.lightgbm(graph, _coded(inputs, columns, model), model)
    if is_a(model, XGBOOST):
        return converters.xgboost(graph, _coded(inputs, columns, model), model, is_sparse)
    if is_a(model, CatBoost.estimator_class):
        if model.get_cat_feature_indices() or model.get_text_feature_indices():
            raise refusal("ONNX has no place for CatBoost's categories and texts. Use --format catboost")
        return converters.catboost(graph, inputs.numbers(columns), model)
    ensemble = ensemble_of(model)
    if isinstance(ensemble, HistogramTrees):
        if encoder := model._preprocessor:
            is_categorical = model.is_categorical_
            categorical = [column for column, it_is in zip(columns, is_categorical, strict=True) if it_is]
            numeric = [column for column, it_is in zip(columns, is_categorical, strict=True) if not it_is]
            columns = _transformed(inputs, categorical, encoder.named_transformers_["encoder"]) + numeric
        return ensembles.histogram_boosting(graph, inputs.numbers(columns), model)
    if type(ensemble) is DecisionTrees:
        return ensembles.forest(graph, inputs.numbers(columns), model)
    matrix = converters.by_skl2onnx(graph, inputs.numbers(columns), model)
    return Scores(matrix, "probabilities" if hasattr(model, "predict_proba") else "logits")


def _coded(inputs: Inputs, columns: list[Column], booster: Any) -> Matrix:
    """With pandas' codes in place of categories. An unknown one is missing."""
    names, count = known_columns(booster)
    table = as_fitted(booster, pd.DataFrame(columns=range(count or 0) if names is None else names))
    columns = list(columns)
    for place, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            codes = np.array([*range(len(dtype.categories)), np.nan, np.nan], np.float32)
            coded = inputs.looked_up(columns[place], dtype.categories.tolist(), codes)
            columns[place] = Column(0, Matrix(coded, 1, np.float32))
    return inputs.numbers(columns)


def _transformed(inputs: Inputs, columns: list[Column], step: Any) -> list[Column]:
    """skl2onnx is left the steps on numbers. Its encoders and its imputer know no missing text."""
    if step == "drop" or not columns:
        return []
    if not hasattr(step, "transform") and (step in (None, "passthrough") or hasattr(step, "fit_resample")):
        return columns
    if isinstance(step, FunctionTransformer) and step.func is None:
        return columns
    if isinstance(step, FrozenEstimator):
        return _transformed(inputs, columns, step.estimator)
    if isinstance(step, Pipeline):
        for _, part in step.steps:
            columns = _transformed(inputs, columns, part)
        return columns
    if isinstance(step, ColumnTransformer) and not step.transformer_weights:
        parts = [(part, step._transformer_to_input_indices[name]) for name, part, _ in step.transformers_]
        return [new for part, places in parts for new in _transformed(inputs, [columns[at] for at in places], part)]
    if isinstance(step, SimpleImputer) and pd.isna(step.missing_values) and not step.add_indicator:
        kept = [pair for pair in zip(columns, step.statistics_, strict=True) if not pd.isna(pair[1])]
        return [replace(column, fill=fill) if pd.isna(column.fill) else column for column, fill in kept]
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return [column for matrix in _encoded(inputs, columns, step) for column in columns_of(matrix)]
    return columns_of(converters.by_skl2onnx(inputs.graph, inputs.numbers(columns), step))


def _encoded(inputs: Inputs, columns: list[Column], encoder: Any) -> Iterator[Matrix]:
    """The encoder is asked what it makes of each category, of a missing cell, and of a category that it never saw."""
    for place, (column, known) in enumerate(zip(columns, encoder.categories_, strict=True)):
        categories = known[~pd.isna(known)].tolist()
        is_text = any(isinstance(category, str) for category in categories)
        unknown = f"{max(categories, key=len)}?" if is_text else max(categories, default=0) + 1
        missing = next(iter(known[pd.isna(known)]), np.nan) if pd.isna(column.fill) else column.fill
        cells = [*categories, missing, unknown]
        asked = pd.DataFrame({at: np.repeat(its[:1], len(cells)) for at, its in enumerate(encoder.categories_)})
        asked[place] = pd.Series(cells, dtype=object if known.dtype.kind in "OU" else float)
        answers = encoder.transform(asked.set_axis(getattr(encoder, "feature_names_in_", asked.columns), axis=1))
        answers = np.asarray(densified(answers), np.float64)
        widths = getattr(encoder, "_n_features_outs", [answers.shape[1] // len(columns)] * len(columns))
        table = np.split(answers, np.cumsum(widths), axis=1)[place]
        if not isinstance(encoder, OneHotEncoder):
            yield Matrix(inputs.looked_up(column, categories, table), widths[place])
        elif widths[place]:
            slots = np.where(table.any(axis=1), table.argmax(axis=1), -1)
            yield inputs.graph.one_hot(inputs.looked_up(column, categories, slots), widths[place])
