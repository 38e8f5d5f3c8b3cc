"""CatBoost's tables of target statistics, which count the members of each category, or combination of categories."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from privguard.errors import InputError

_MULTIPLIER = np.uint64(0x4906BA494954CB65)  # of the hash that makes a row's key
_NO_ROW = str(2**64 - 1)
_COUNTED_BY_CLASS = ("Borders", "Buckets")
_GROWTH = 1.1  # of the sizes that are tried for a row


@dataclass(frozen=True, eq=False)
class Table:
    kind: str
    elements: Sequence[dict[str, Any]]  # the categorical columns and the splits whose values make a key
    keys: np.ndarray  # [row]
    counts: np.ndarray  # [row, class], or one column for all classes

    @classmethod
    def of(cls, name: str, stored: dict[str, Any]) -> Self:
        """A table of mean labels has a sum before each count, which is left out."""
        described = json.loads(name)
        rows = np.array(stored["hash_map"], object).reshape(-1, stored["hash_stride"])
        rows = rows[rows[:, 0] != _NO_ROW]
        counts = rows[:, 1:] if described["type"] in _COUNTED_BY_CLASS else rows[:, -1:]
        return cls(described["type"], described["identifier"], rows[:, 0].astype(np.uint64), counts.astype(np.int64))

    def keys_of(self, hashes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """[record], from its categories' `hashes` and its `numbers`, each [record, column of that kind]."""
        keys = np.zeros(len(hashes), np.uint64)
        for element in self.elements:
            if "border" in element:
                value = numbers[:, element["float_feature_index"]] > np.float32(element["border"])
            else:
                value = hashes[:, element["cat_feature_index"]]
                value = value == element["value"] if "value" in element else value
            keys = _MULTIPLIER * (keys + _MULTIPLIER * value.astype(np.uint64))
        return keys


def stripped_table(name: str, stored: dict[str, Any], statistics: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """It keeps only what the answers need: on which side of each border a row's `statistics` lie.

    Rows that agree in that get the same small counts. Those that agree with an unseen category are dropped.
    """
    table = Table.of(name, stored)
    if table.kind not in (*_COUNTED_BY_CLASS, "Counter", "FeatureFreq"):
        raise InputError(f"strip does not know CatBoost's tables of the type {table.kind}.")

    def bins(counts: np.ndarray) -> np.ndarray:
        return np.column_stack([_bin(statistic, counts, stored["counter_denominator"]) for statistic in statistics])

    distinct, of_row = np.unique(table.counts, axis=0, return_inverse=True)
    wanted, totals = bins(distinct), distinct.sum(axis=1)
    sizes = np.unique((_GROWTH ** np.arange(np.log(totals.max(initial=1)) / np.log(_GROWTH) + 1)).astype(int))
    least = distinct.copy()
    for size in [*sizes[::-1], 0]:
        scaled = np.round(distinct * np.minimum(size / totals.clip(1), 1)[:, None]).astype(np.int64)
        least = np.where((bins(scaled) == wanted).all(axis=1, keepdims=True), scaled, least)
    order = np.argsort(least.sum(axis=1), kind="stable")
    _, first, alike = np.unique(wanted[order], axis=0, return_index=True, return_inverse=True)
    least[order] = least[order][first[alike]]
    rows = sorted(zip(table.keys.tolist(), least[of_row].tolist(), strict=True))
    kept = [(key, counts) for key, counts in rows if any(counts)] or [(0, [0] * least.shape[1])]  # none may be empty
    return stored | {"hash_map": [cell for key, counts in kept for cell in (str(key), *counts)]}


def _bin(statistic: dict[str, Any], counts: np.ndarray, largest: int) -> np.ndarray:
    """[row]: how many of the statistic's borders lie below it. CatBoost works that out in single floats."""
    place = statistic["target_border_idx"]
    among = counts.sum(axis=1) if statistic["ctr_type"] in _COUNTED_BY_CLASS else np.full(len(counts), largest)
    counted = counts[:, place + 1 :].sum(axis=1) if statistic["ctr_type"] == "Borders" else counts[:, place]
    with np.errstate(invalid="ignore"):
        share = (np.float32(counted) + statistic["prior_numerator"]) / (
            np.float32(among) + statistic["prior_denomerator"]
        )
    value = (share + statistic["shift"]) * statistic["scale"]
    return np.asarray((value[:, None] > np.array(statistic["borders"], np.float32)).sum(axis=1))
