"""What is predicted. A task is one file that subclasses `Task`, and one line of `task_of`."""

from privguard.data import Dataset
from privguard.tasks.base import Loss, ScoreKind, Task
from privguard.tasks.classification import Classification
from privguard.tasks.regression import Regression

__all__ = ["Classification", "Loss", "Regression", "ScoreKind", "Task", "task_of"]


def task_of(dataset: Dataset, built_in: bool = False) -> Task:
    """`built_in` says that the model is one of privguard's own."""
    if dataset.is_continuous:
        return Regression.of(dataset.labels, standardised=built_in)
    return Classification(dataset.classes)
