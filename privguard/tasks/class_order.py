"""Numbering a dataset's classes as a trained model numbers them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from privguard.data import Dataset, match_names
from privguard.data.names import listed, spelling
from privguard.errors import InputError


def relabel(dataset: Dataset, classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The labels as indices into `classes`, and the dataset's classes that are not there, whose labels are -1."""
    places = match_names(dataset.classes, classes)
    lacking = [name for name, place in zip(dataset.classes, places, strict=True) if place is None]
    return np.array([-1 if place is None else place for place in places])[dataset.labels], lacking


def are_numbered(names: Sequence[Any]) -> bool:
    """Whether a model calls its classes 0, 1, 2, ..., which need not be what the data calls them."""
    return list(names) == list(range(len(names))) and not isinstance(names[0], bool)


def in_model_order(dataset: Dataset, member: np.ndarray, names: Sequence[Any], given: Sequence[str]) -> Dataset:
    """`names` are the model's own for its classes, and `given` the user's for them, if any."""
    if given or are_numbered(names):
        return _with_numbered_classes(dataset, member, len(names), given)
    return _with_classes(dataset, member, [spelling(name) for name in names])


def _with_classes(dataset: Dataset, member: np.ndarray, classes: Sequence[str]) -> Dataset:
    """Labels in the model's order. Classes that it never saw come last, and only non-members may have them."""
    _, unseen = relabel(dataset, classes)
    labels, _ = relabel(dataset, [*classes, *unseen])
    if (labels[member] >= len(classes)).any():
        raise InputError(
            f"The members have labels ({listed(unseen)}) that are not among the model's classes ({listed(classes)}). "
            "Check --label, and that --members is the file that it trained on."
        )
    return replace(dataset, labels=labels, classes=(*classes, *unseen))


def _with_numbered_classes(dataset: Dataset, member: np.ndarray, count: int, given: Sequence[str]) -> Dataset:
    """For a model whose outputs are only numbered: the order `given`, those very numbers, or the names sorted."""
    numbers = [str(index) for index in range(count)]
    if not given and None not in match_names(np.array(dataset.classes)[np.unique(dataset.labels[member])], numbers):
        return _with_classes(dataset, member, numbers)
    numeric = all(name.lstrip("-").isdigit() for name in dataset.classes)
    names = list(given) or sorted(dataset.classes, key=int if numeric else str)
    if len(names) != count:
        raise InputError(
            f"The model scores {count} classes, and these are {len(names)}: {listed(names)}. "
            "List its own with --classes."
        )
    note = f"The model's outputs are taken to be, in order: {listed(names)}. --classes changes that."
    return _with_classes(replace(dataset, notes=(*dataset.notes, note)), member, names)
