"""Whether identical records are copies of one record, or different people who match by chance.

People who match by chance have many others who nearly match them. A copied record has not.
"""

import numpy as np
import pandas as pd

from privguard.data.dataset import CLASSIFICATION, Dataset
from privguard.data.identity import exact_twins, label_bits, row_hashes

_EXCESS = 50  # by Markov's inequality, chance gives one record in 50 this many times its expected twins
_COPIED_SHARE = 0.05  # of a class; that is well above one in 50
_FEWEST_SETS = 3  # one or two sets may be blank records
_FEWEST_MULTIPLES = 30  # chance makes this many counts all even once in a billion times
_SAMPLE = 400  # repeats that are judged, over all classes
_BLOCKS = 64  # wider records are compared in this many blocks of columns


class Twins:
    """The sets of records that have the same inputs and label, numbered in order of first appearance."""

    def __init__(self, dataset: Dataset) -> None:
        inputs = dataset.inputs
        table = inputs.iloc if isinstance(inputs, pd.DataFrame) else inputs.reshape(len(inputs), -1)
        width = int(np.prod(inputs.shape[1:]))
        self.ids = exact_twins(dataset)  # [record]
        _, self.first, self.sizes = np.unique(self.ids, return_index=True, return_counts=True)  # [set]
        labels = dataset.labels[self.first]
        self._cells = [label_bits(labels)]  # [column, set]
        self.labels = labels if dataset.task == CLASSIFICATION else np.zeros(len(self.first), int)  # [set]
        if len(self.sizes) < len(dataset):
            for block in np.array_split(np.arange(width), min(width, _BLOCKS)):
                hashes = row_hashes(table[:, block[0] : block[-1] + 1])
                self._cells.append(pd.factorize(hashes[self.first])[0].astype(np.int32))

    def _expected(self, twin_set: int) -> float:
        """How many twins the other records predict: a nearest-neighbour estimate, at the radius that gives most.

        The records that differ only in some columns would match if those cells were drawn again and came out as
        this record's. So the distance is minus the log of that chance.
        """
        distance = np.zeros(len(self.sizes))
        for cells in self._cells:
            differs = cells != cells[twin_set]
            distance -= differs * np.log(self.sizes[~differs].sum() / len(self.ids))
        others = np.argsort(distance)
        others = others[others != twin_set]
        return np.max(self.sizes[others].cumsum() * np.exp(-distance[others]), initial=0)

    def are_copies(self, sets: np.ndarray) -> np.ndarray:
        """For each of these sets, whether it is far larger than chance would make it."""
        return np.array([self.sizes[at] > 1 and self.sizes[at] - 1 > _EXCESS * self._expected(at) for at in sets], bool)

    def _is_copied(self, sets: np.ndarray, sample: int) -> bool:
        sizes = self.sizes[sets]
        if len(sets) >= _FEWEST_MULTIPLES and np.gcd.reduce(sizes) > 1:
            return True
        repeats = np.repeat(sets, sizes - 1)
        repeated_share = len(repeats) / sizes.sum()
        if repeated_share <= _COPIED_SHARE:
            return False
        judged, weights = np.unique(repeats[:: len(repeats) // sample + 1], return_counts=True)
        copied = self.are_copies(judged)
        return copied.sum() >= _FEWEST_SETS and repeated_share * np.average(copied, weights=weights) > _COPIED_SHARE

    def copied_class(self) -> int | None:
        """A class in which copies are common, as oversampling leaves them."""
        classes = np.unique(self.labels)
        sample = max(_SAMPLE // len(classes), 20)
        return next((at for at in classes if self._is_copied(np.flatnonzero(self.labels == at), sample)), None)
