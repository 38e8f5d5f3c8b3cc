"""The members' texts of which a language model gives a part back. It belongs under private/ alone."""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from privguard.data.texts import PADDING
from privguard.data.tokens import ids_of
from privguard.report.text import as_csv


def extracted_table(tokens: np.ndarray, extracted: np.ndarray, decode: Callable[[list[int]], str]) -> bytes:
    """As CSV. The tokens of the mask `extracted` [record, token] stand in double square brackets."""

    def marked(row: int) -> str:
        kept = tokens[row] != PADDING
        runs = groupby(zip(extracted[row, kept], ids_of(tokens[row, kept]).tolist(), strict=True), lambda one: one[0])
        parts = ((leaks, decode([token for _, token in run])) for leaks, run in runs)
        return "".join(f"[[{text}]]" if leaks else text for leaks, text in parts)

    rows = np.flatnonzero(extracted.any(axis=1)).tolist()
    return as_csv(["record", "tokens", "text"], ([row + 1, int(extracted[row].sum()), marked(row)] for row in rows))
