"""The model under audit, with its records in its own terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from privguard.bundle.bundle import PrivacyStatement
from privguard.data import Dataset, Features, match_names, take_rows
from privguard.data.names import listed
from privguard.defenses import Stack, State
from privguard.errors import InputError
from privguard.experiment.preparing import relabel
from privguard.models import Model
from privguard.training.fleet import Trained
from privguard.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    trained: Trained
    dataset: Dataset  # with the model's classes, in its order
    member: np.ndarray
    inputs: Features
    model: Model  # makes the references
    recipe: Recipe | None = None  # known only for a bundle
    stack: Stack = field(default_factory=Stack)
    states: Mapping[str, State] = field(default_factory=dict)
    privacy: PrivacyStatement | None = None

    def take(self, rows: np.ndarray) -> "Target":
        return replace(
            self, dataset=self.dataset.take(rows), member=self.member[rows], inputs=take_rows(self.inputs, rows)
        )


def with_classes(dataset: Dataset, member: np.ndarray, classes: Sequence[str]) -> Dataset:
    """Labels in the model's order. Classes that it never saw come last, and only non-members may have them."""
    _, unseen = relabel(dataset, classes)
    labels, _ = relabel(dataset, [*classes, *unseen])
    if (labels[member] >= len(classes)).any():
        raise InputError(
            f"The members have labels ({listed(unseen)}) that are not among the model's classes ({listed(classes)}). "
            "Check --label, and that --members is the file that it trained on."
        )
    return replace(dataset, labels=labels, classes=(*classes, *unseen))


def with_numbered_classes(dataset: Dataset, member: np.ndarray, count: int, given: Sequence[str]) -> Dataset:
    """For a model whose outputs are only numbered: the order `given`, those very numbers, or the names sorted."""
    numbers = [str(index) for index in range(count)]
    if not given and None not in match_names(np.array(dataset.classes)[np.unique(dataset.labels[member])], numbers):
        return with_classes(dataset, member, numbers)
    numeric = all(name.lstrip("-").isdigit() for name in dataset.classes)
    names = list(given) or sorted(dataset.classes, key=int if numeric else str)
    if len(names) != count:
        raise InputError(
            f"The model scores {count} classes, and these are {len(names)}: {listed(names)}. "
            "List its own with --classes."
        )
    note = f"The model's outputs are taken to be, in order: {listed(names)}. --classes changes that."
    return with_classes(replace(dataset, notes=(*dataset.notes, note)), member, names)
