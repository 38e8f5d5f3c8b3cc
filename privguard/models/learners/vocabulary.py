"""Which values of some records a fitted estimator's encoders never saw."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import pandas as pd

from privguard.data import Features
from privguard.frameworks.cloning import Estimator
from privguard.frameworks.stages import fed_steps


def unfamiliar(estimator: Estimator, inputs: Features) -> dict[str, int]:
    """By column, how many records have a value that an encoder which learned its categories does not know."""
    counts: Counter[str] = Counter()
    for encoder, fed in _fed_encoders(estimator, inputs):
        table = pd.DataFrame(fed)
        for (name, column), known in zip(table.items(), encoder.categories_, strict=True):
            missing_is_known = column.isna() & pd.isna(known).any()
            counts[str(name)] += int((~column.astype(object).isin(list(known)) & ~missing_is_known).sum())
    return dict(+counts)


def _fed_encoders(model: Any, inputs: Features) -> Iterator[tuple[Estimator, Features]]:
    """Each encoder that was fitted on all of the training records, with what these `inputs` feed it."""
    for step, fed in fed_steps(model, inputs):
        if hasattr(step, "fit_resample"):
            return
        if hasattr(step, "categories_") and isinstance(getattr(step, "categories", None), str):
            yield step, fed
        elif hasattr(step, "best_estimator_"):
            yield from _fed_encoders(step.best_estimator_, fed)
        elif hasattr(getattr(step, "estimator_", None), "classes_"):
            yield from _fed_encoders(step.estimator_, fed)
