"""A bounded sample of the records, as a few hundred numbers each, for the small models that checks fit."""

import numpy as np

from privguard.data.dataset import Dataset, Features
from privguard.data.encoding.encoder import Encoder

MOST_RECORDS = 20_000
_MOST_FEATURES = 200


def sample(records: np.ndarray, most: int = MOST_RECORDS) -> np.ndarray:
    """Indices of at most `most` records of a mask."""
    rows = np.flatnonzero(records)
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def as_numbers(dataset: Dataset) -> Features:
    """[record, feature], in at most a few hundred columns."""
    table = dataset.features
    if not dataset.is_sparse:
        inputs = dataset.inputs
        table = (
            Encoder.fit(inputs, np.arange(len(dataset)), text=dataset.text).transform(inputs).reshape(len(dataset), -1)
        )
    if table.shape[1] <= _MOST_FEATURES:
        return dataset.inputs if dataset.is_sparse else table
    sketch = table @ np.random.default_rng(0).standard_normal((table.shape[1], _MOST_FEATURES), np.float32)
    squares = table.power(2) if dataset.is_sparse else np.square(table)
    return np.column_stack([sketch, table.mean(axis=1), squares.mean(axis=1)])
