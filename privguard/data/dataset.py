"""Labelled records as they were read, before any encoding."""

from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from privguard.data.limits import check_size

Features: TypeAlias = Any
"""One row per record: an array, a sparse matrix, a DataFrame, or a Series of texts."""


TASK_NAMES = "classification", "regression", "multilabel", "language-model"
CLASSIFICATION, REGRESSION, MULTILABEL, LANGUAGE_MODEL = TASK_NAMES


def take_rows(features: Features, rows: np.ndarray) -> Features:
    """The records picked by indices or by a mask."""
    if isinstance(features, pd.DataFrame | pd.Series):
        return features.iloc[rows].reset_index(drop=True)
    return features[rows]


def densified(features: Features, name: str = "The sparse matrix") -> Features:
    if not issparse(features):
        return features
    check_size(name, *features.shape)
    return features.toarray()


@dataclass(frozen=True)
class Given:
    """The form in which the user gave arrays that are held as images."""

    shape: tuple[int, ...]  # of one record
    dtype: np.dtype


@dataclass(frozen=True, eq=False)
class Dataset:
    """`features` is a table, a matrix [record, feature], or images [record, channel, height, width]."""

    name: str
    features: Features
    labels: np.ndarray  # [record], as indices into `classes` or as numbers; or 0 and 1 [record, label]; or zeros
    classes: tuple[str, ...]  # what each of a model's outputs stands for; none in regression
    label: str | None = None  # a table's column of labels, if it has one and not several
    task: str = CLASSIFICATION
    left_out: tuple[str, ...] = ()  # columns of `features` that the model does not see
    group: str | None = None  # the column that names the person
    groups: np.ndarray | None = None  # [record], an integer per person
    dropped: tuple[str, ...] = ()  # columns that the user took out of `features`; one may still be the `group`
    public_classes: bool = False  # the class list is published, so naming it reveals nothing
    notes: tuple[str, ...] = ()  # what was understood, for the terminal; may quote the data
    encoder_notes: tuple[str, ...] = ()  # those of the notes that hold only where privguard encodes the records
    caveats: tuple[str, ...] = ()  # those of the notes that put an audit in doubt; they name only columns
    records_read: int = 0  # before any subset was taken; the length, unless given
    cells: pd.DataFrame | None = None  # the text of `features`, where they come from a file that has no types
    given: Given | None = None
    text: str | None = None  # the column that is read as text
    prompt: str | None = None  # for a language model, the column that comes before the text
    free_text: tuple[str, ...] = ()  # the columns that look like sentences

    def __post_init__(self) -> None:
        if not self.records_read:
            object.__setattr__(self, "records_read", len(self))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_continuous(self) -> bool:
        """Whether the label is a number to predict, and not a class."""
        return self.task == REGRESSION

    @property
    def is_language(self) -> bool:
        """Whether the text itself is to be predicted, so that there is no label."""
        return self.task == LANGUAGE_MODEL

    @property
    def label_columns(self) -> tuple[str, ...]:
        """Their names in a table."""
        if self.task == MULTILABEL:
            return self.classes
        return (self.label,) if self.label else ()

    @property
    def is_images(self) -> bool:
        return bool(self.features.ndim == 4)

    @property
    def is_table(self) -> bool:
        return isinstance(self.features, pd.DataFrame)

    @property
    def is_sparse(self) -> bool:
        return bool(issparse(self.features))

    @property
    def visible(self) -> Features:
        """The features less the columns that are left out."""
        return self.features.drop(columns=list(self.left_out)) if self.is_table else self.features

    @property
    def inputs(self) -> Features:
        """What the encoder takes."""
        return densified(self.visible, self.name)

    def as_written(self) -> "Dataset":
        """With a text file's own cells, since their types were guessed from whole columns."""
        return self if self.cells is None else replace(self, features=self.cells)

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(
            self,
            features=take_rows(self.features, rows),
            cells=None if self.cells is None else take_rows(self.cells, rows),
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
        )
