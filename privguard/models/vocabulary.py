"""Which values of some records a fitted estimator's encoders never saw."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from privguard.data import Features
from privguard.models.cloning import Estimator


def unfamiliar(estimator: Estimator, inputs: Features) -> dict[str, int]:
    """By column, how many records have a value that an encoder which learned its categories does not know."""
    counts: Counter[str] = Counter()
    for encoder, fed in _fed_encoders(estimator, inputs):
        table = pd.DataFrame(fed)
        for (name, column), known in zip(table.items(), encoder.categories_, strict=True):
            missing_is_known = column.isna() & pd.isna(known).any()
            counts[str(name)] += int((~column.astype(object).isin(list(known)) & ~missing_is_known).sum())
    return dict(+counts)


def _fed_encoders(step: Any, inputs: Features) -> Iterator[tuple[Estimator, Features]]:
    """Each encoder that was fitted on all of the training records, with what these `inputs` feed it."""
    if hasattr(step, "categories_"):
        if isinstance(getattr(step, "categories", None), str):
            yield step, inputs
    elif isinstance(step, Pipeline):
        parts = [part for _, part in step.steps if part is not None and not isinstance(part, str)]
        for part in parts:
            if hasattr(part, "fit_resample"):
                return
            yield from _fed_encoders(part, inputs)
            if part is not parts[-1]:
                inputs = part.transform(inputs)
    elif isinstance(step, ColumnTransformer):
        for name, part, columns in step.transformers_:
            if step._transformer_to_input_indices[name] and not isinstance(part, str):
                yield from _fed_encoders(part, _safe_indexing(inputs, columns, axis=1))
    elif isinstance(step, FeatureUnion):
        for _, part in step.transformer_list:
            yield from _fed_encoders(part, inputs)
    elif hasattr(step, "best_estimator_"):
        yield from _fed_encoders(step.best_estimator_, inputs)
    elif hasattr(getattr(step, "estimator_", None), "classes_"):
        yield from _fed_encoders(step.estimator_, inputs)
