"""Which values of some records a fitted estimator's encoders never saw."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion, Pipeline

from privguard.data import Features
from privguard.models.cloning import Estimator
from privguard.models.stages import handed_on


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
    elif isinstance(step, Pipeline | ColumnTransformer):
        for part, fed in handed_on(step, inputs):
            if hasattr(part, "fit_resample"):
                return
            yield from _fed_encoders(part, fed)
    elif isinstance(step, FeatureUnion):
        for _, part in step.transformer_list:
            yield from _fed_encoders(part, inputs)
    elif hasattr(step, "best_estimator_"):
        yield from _fed_encoders(step.best_estimator_, inputs)
    elif hasattr(getattr(step, "estimator_", None), "classes_"):
        yield from _fed_encoders(step.estimator_, inputs)
