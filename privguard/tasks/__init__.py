"""What is predicted. A task is one file that subclasses `Task`, and one line of `task_of`."""

from privguard.data import Dataset
from privguard.tasks.base import Loss, ScoreKind, Task
from privguard.tasks.classification import Classification
from privguard.tasks.regression import Regression

__all__ = ["Classification", "Loss", "Regression", "ScoreKind", "Task", "task_of"]


def task_of(dataset: Dataset, standardised: bool = False) -> Task:
    """A `standardised` label is for a network that privguard both builds and trains."""
    if dataset.is_continuous:
        return Regression.of(dataset.labels, standardised)
    return Classification(dataset.classes)
