"""What is predicted. A task is one file that subclasses `Task`, and one line of `task_of`."""

from privguard.data import Dataset
from privguard.tasks.base import Loss, ScoreKind, Task, Utility
from privguard.tasks.classification import Classification

__all__ = ["Classification", "Loss", "ScoreKind", "Task", "Utility", "task_of"]


def task_of(dataset: Dataset) -> Task:
    return Classification(dataset.classes)
