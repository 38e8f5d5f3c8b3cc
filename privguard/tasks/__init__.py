"""What is predicted. A task is one file that subclasses `Task`, and one entry of `TASKS`."""

from collections.abc import Callable

from privguard.data import Dataset
from privguard.tasks.base import ScoreKind, Task
from privguard.tasks.classification import Classification
from privguard.tasks.language import LanguageModelling
from privguard.tasks.mixins import Boostable, Differentiable, Loss, Served
from privguard.tasks.multilabel import Multilabel
from privguard.tasks.regression import Regression

__all__ = [
    "TASKS",
    "Boostable",
    "Classification",
    "Differentiable",
    "Loss",
    "Regression",
    "ScoreKind",
    "Served",
    "Task",
    "make_task",
    "task_of",
]

TASKS: dict[str, Callable[[tuple[str, ...]], Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "language-model": lambda _: LanguageModelling(),
}
"""Those that are made from the names of their outputs. Regression has a scale in place of those."""


def make_task(name: str, classes: tuple[str, ...], scale: tuple[float, float] | None, standardised: bool) -> Task:
    """`scale` is a number's center and spread. It is `standardised` for a network that privguard builds and trains."""
    return Regression(*scale, standardised) if scale else TASKS[name](classes)


def task_of(dataset: Dataset, standardised: bool = False) -> Task:
    scale = (float(dataset.labels.mean()), float(dataset.labels.std()) or 1.0) if dataset.is_continuous else None
    return make_task(dataset.task, dataset.classes, scale, standardised)
