"""A fitted scikit-learn estimator as the target."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.base import clone

from privguard.data import Dataset
from privguard.data.names import spelling
from privguard.errors import InputError, blame
from privguard.experiment.target import Target, with_classes, with_numbered_classes
from privguard.models import resolve_model
from privguard.models.columns import as_fitted, fitted_columns
from privguard.models.estimators import Estimator, final_step
from privguard.training.fleet import Trained


def estimator_target(
    estimator: Estimator, dataset: Dataset, member: np.ndarray, classes: Sequence[str], from_file: bool
) -> Target:
    name = type(final_step(estimator)).__name__
    if not hasattr(estimator, "classes_") or np.ndim(estimator.classes_[0]):
        raise InputError(f"{name} is not a fitted classifier with one label per record.")
    values = np.asarray(estimator.classes_).tolist()
    numbered = values == list(range(len(values))) and not isinstance(values[0], bool)
    if numbered or classes:
        dataset = with_numbered_classes(dataset, member, len(values), classes)
    else:
        dataset = with_classes(dataset, member, list(map(spelling, values)))
    inputs = as_fitted(estimator, dataset.features, from_file)
    if isinstance(dataset.features, pd.DataFrame):  # records are told apart by the columns that this model sees
        dataset = replace(
            dataset, left_out=tuple(dataset.features.columns.delete(fitted_columns(estimator, dataset.features)[0]))
        )
    with blame(f"{name} cannot be cloned to make references"):
        blank = clone(estimator)
    # class_weight and the like name the classes, so references are fitted on the same names.
    extra = dataset.classes[len(values) :]
    named = None if numbered or (extra and not isinstance(values[0], str)) else (*values, *extra)
    model = replace(resolve_model(blank, (), 0), name=name, class_values=named)
    return Target(name, Trained(estimator, np.arange(len(values))), dataset, member, inputs, model)
