"""Whom a stored value singles out, with the non-members as the control."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import hypergeom

FEW = 2  # a value that more persons have points at none of them
NEARLY_ALL = 0.9
HANDFUL = 20  # any encoder names some members by their rare categories, but fewer than this
_TAIL = 1e-6  # small, because a model has thousands of arrays
_CLEAR_RATIO = 5


@dataclass(frozen=True)
class Holders:
    """Who has the rare values, as pairs of a value and a person."""

    values: np.ndarray  # [pair]
    persons: np.ndarray  # [pair]
    one_sided: np.ndarray  # [pair]: only members have the value, or only non-members
    alone: np.ndarray  # [pair]: nobody else has the value
    member: np.ndarray  # [person]

    def of(self, chosen: np.ndarray) -> "Holders":
        """Those of the values in the mask `chosen` [value]."""
        kept = chosen[self.values]
        return Holders(self.values[kept], self.persons[kept], self.one_sided[kept], self.alone[kept], self.member)

    @property
    def members(self) -> np.ndarray:
        """Those with a value that no non-member has."""
        return np.unique(self.persons[self.one_sided & self.member[self.persons]])

    @property
    def lone_members(self) -> np.ndarray:
        """Those with a value that nobody else has."""
        return np.unique(self.persons[self.alone & self.member[self.persons]])

    def mostly_members(self) -> bool:
        """Whether members are singled out several times as often as non-members are."""
        outsiders = np.unique(self.persons[self.one_sided & ~self.member[self.persons]])
        return bool(len(self.members) * (~self.member).sum() >= _CLEAR_RATIO * len(outsiders) * self.member.sum())

    def beyond_chance(self, candidates: "Holders | None" = None) -> bool:
        """Fisher's exact test that members are over-represented, among `candidates` or else among all persons."""
        pool = self.member if candidates is None else self.member[np.unique(candidates.persons)]
        drawn = self.member[np.unique(self.persons)]
        return bool(drawn.any() and hypergeom.sf(drawn.sum() - 1, len(pool), pool.sum(), len(drawn)) < _TAIL)


class Persons:
    """The independent units behind the records. One with any record among the members is a member."""

    def __init__(self, member: np.ndarray, units: np.ndarray) -> None:
        self.member_records = np.flatnonzero(member)
        self.of_record = np.unique(units, return_inverse=True)[1]
        self.member = np.bincount(self.of_record, weights=member) > 0

    def holders(self, values: np.ndarray, persons: np.ndarray | None = None) -> Holders:
        """`values` are numbered from 0. Each belongs to the person beside it, or else there is one for each record."""
        count = len(self.member)
        owners = self.of_record if persons is None else persons
        values, persons = np.divmod(np.unique(values.astype(np.int64) * count + owners), count)
        everyone = np.bincount(values)[values]
        members = np.bincount(values, weights=self.member[persons])[values]
        rare = everyone <= FEW
        one_sided = (members == 0) | (members == everyone)
        return Holders(values[rare], persons[rare], one_sided[rare], everyone[rare] == 1, self.member)
