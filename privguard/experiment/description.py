"""What a report says of its data."""

import numpy as np

from privguard.data import Dataset, fingerprint
from privguard.report.schema import Data
from privguard.tasks import task_of


def describe(dataset: Dataset, **counts: int) -> Data:
    task = task_of(dataset)
    return Data(
        records=dataset.records_read,
        classes=task.outputs,
        name=dataset.name,
        sha256=fingerprint(dataset),
        used=len(dataset),
        persons=None if dataset.groups is None else len(np.unique(dataset.groups)),
        majority_share=task.guessing(dataset.labels),
        **counts,
    )
