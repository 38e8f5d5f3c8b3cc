"""Labelled records as they were read, before any encoding."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd

Features: TypeAlias = np.ndarray | pd.DataFrame


def take_rows(features: Features, rows: np.ndarray) -> Features:
    """The records picked by indices or by a mask."""
    if isinstance(features, pd.DataFrame):
        return features.iloc[rows].reset_index(drop=True)
    return features[rows]


@dataclass(frozen=True, eq=False)
class Dataset:
    """`features` is a table, an array [record, feature], or images [record, channel, height, width]."""

    name: str
    features: Features
    labels: np.ndarray  # [record], indices into `classes`
    classes: tuple[str, ...]
    label: str | None = None  # the class column of a table
    left_out: tuple[str, ...] = ()  # columns of `features` that built-in models do not see
    group: str | None = None  # the column that names the person
    groups: np.ndarray | None = None  # [record], an integer per person
    public_classes: bool = False  # the class list is published, so naming it reveals nothing
    notes: tuple[str, ...] = ()  # what was understood, for the terminal; may quote the data
    records_read: int = 0  # before any subset was taken; the length, unless given
    cells: pd.DataFrame | None = None  # the text of `features`, where they come from a file that has no types

    def __post_init__(self) -> None:
        if not self.records_read:
            object.__setattr__(self, "records_read", len(self))

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_images(self) -> bool:
        return self.features.ndim == 4

    @property
    def inputs(self) -> Features:
        """What the built-in models see."""
        if isinstance(self.features, pd.DataFrame):
            return self.features.drop(columns=list(self.left_out))
        return self.features

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(
            self,
            features=take_rows(self.features, rows),
            cells=None if self.cells is None else take_rows(self.cells, rows),
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
        )
