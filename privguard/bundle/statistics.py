"""What a bundle says of the data besides its weights: the encoder, the classes and the size."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from privguard.data import Categorical, Dataset, Encoder, name_key
from privguard.data.declared import Declared
from privguard.data.encoder import as_table, categories
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.experiment import preparing
from privguard.progress import Progress
from privguard.settings.train import TrainSettings
from privguard.training.recipe import PrivacyPlan

_FEWEST_TO_NAME = 5  # a category with fewer records is not written into a bundle
_ENCODER_DELTA, _ENCODER_EPSILON = 1e-7, 1.0


@dataclass(frozen=True, eq=False)
class Statistics:
    """What the bundle says of the data besides the weights."""

    dataset: Dataset  # with the bundle's classes
    encoder: Encoder
    size: int
    epsilon: float = 0.0
    delta: float = 0.0


def plain_encoder(dataset: Dataset, member: np.ndarray) -> Encoder:
    """From the members, without the categories that only a few of them have."""
    encoder = Encoder.fit(dataset.inputs, member)
    columns = []
    for index, column in enumerate(encoder.columns):
        if isinstance(column, Categorical):
            codes, names = categories(as_table(dataset.inputs).iloc[member, index])
            counts = Counter(np.array([name_key(name) for name in names], dtype=object)[codes])
            column = Categorical(
                name=column.name, values=tuple(v for v in column.values if counts[name_key(v)] >= _FEWEST_TO_NAME)
            )
        columns.append(column)
    return encoder.model_copy(update={"columns": columns})


def learn_privately(
    dataset: Dataset,
    held_out: np.ndarray,
    plan: PrivacyPlan,
    declared: Declared,
    settings: TrainSettings,
    progress: Progress,
) -> Statistics:
    from privguard.training.dp.encoder import (  # Opacus is slow to import
        column_kinds,
        private_statistics,
    )

    epsilon, delta = 0.99 * (plan.budget or _ENCODER_EPSILON), min(plan.delta, _ENCODER_DELTA)
    rng, kinds = np.random.default_rng(), column_kinds(dataset)
    found = private_statistics(dataset.take(np.flatnonzero(held_out)), kinds, declared, epsilon, delta, rng)
    labels, lacking = preparing.relabel(dataset, found.classes)
    if lacking:
        raise InputError(
            f"The classes {listed(lacking)} are not declared, and are too rare to name under this budget. List every "
            'class in a --schema-file, as classes = ["a", "b"].'
        )
    if found.blind:
        progress.note(
            f"Too few records to learn the scale or categories of {listed(found.blind)} privately. "
            "In a table, such columns are left out unless a --schema-file declares them."
        )
    size = max(round(found.records * (1 - settings.holdout) / settings.holdout), 50)
    return Statistics(replace(dataset, labels=labels, classes=found.classes), found.encoder, size, epsilon, delta)
