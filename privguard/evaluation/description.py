"""What a report says of its data."""

import numpy as np

from privguard.data import Dataset, fingerprint
from privguard.data.dataset import CLASSIFICATION
from privguard.report.schema import Data
from privguard.tasks.classification import majority_share


def describe(dataset: Dataset, **counts: int) -> Data:
    return Data(
        records=dataset.records_read,
        classes=len(dataset.classes),
        name=dataset.name,
        label=dataset.label,
        sha256=fingerprint(dataset),
        used=len(dataset),
        persons=None if dataset.groups is None else len(np.unique(dataset.groups)),
        majority_share=majority_share(dataset.labels) if dataset.task == CLASSIFICATION else None,
        caveats=list(dataset.caveats),
        **counts,
    )
