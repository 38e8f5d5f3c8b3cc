"""Members' numbers, such as ids, in a stored vector."""

import numpy as np

from privguard.inspection.stored.persons import HANDFUL, NEARLY_ALL, Holders, Persons


def _rounded(values: np.ndarray) -> np.ndarray:
    """To float32, except for whole numbers: long ids need all of their digits."""
    values = values.astype(np.float64)
    return np.where(values == np.round(values), values, values.astype(np.float32))


def _is_grid(values: np.ndarray) -> bool:
    """Evenly spaced fractions, such as the levels of quantiles, say nothing about the records."""
    return bool((values % 1).any()) and np.allclose(values, np.linspace(values[0], values[-1], len(values)))


class Numbers:
    """Who has each value of one column."""

    def __init__(self, column: np.ndarray, persons: Persons) -> None:
        self.values, value_of_record = np.unique(_rounded(column), return_inverse=True)
        self.member_values = self.values[np.unique(value_of_record[persons.member_records])]
        self.holders = persons.holders(value_of_record)

    def holders_in(self, stored: np.ndarray) -> tuple[Holders | None, bool]:
        """The persons whom the values single out, unless chance explains them, and whether this is a list of them.

        Integers are a list, and so are floats that skip next to nothing. Quantiles and bin edges skip most values.
        """
        values = np.unique(_rounded(stored))
        found = np.isin(self.values, values)
        holders = self.holders.of(found)
        if not len(holders.members) or _is_grid(values):
            return None, False
        complete = len(holders.members) >= max(NEARLY_ALL * len(self.holders.members), HANDFUL)
        matched = self.values[found]
        if np.array_equal(values, self.member_values):
            meant = True
        elif (matched % 1 == 0).all() and np.median(np.abs(matched)) < 10 * len(self.values):
            # Positions and counts are small whole numbers too. They hit the non-members in their range as well.
            meant = holders.beyond_chance(self.holders.of((self.values >= matched[0]) & (self.values <= matched[-1])))
        else:
            meant = holders.mostly_members() or (complete and len(matched) >= NEARLY_ALL * len(values))
        return holders if meant else None, complete or stored.dtype.kind in "iu"
