"""Where a table starts: its title rows, its header if it has one, and its first record."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import pairwise, zip_longest

from privguard.data.dates import DATE
from privguard.data.names import listed, name_key
from privguard.data.readers.rows import Row
from privguard.data.values import MISSING
from privguard.errors import InputError

_FIGURE = re.compile(rf"[-+\u2212($€£¥ ]*[.,]?\d[\d.,'\u2019\s]*(e[-+]?\d+)?[ %$€£¥)]*|-?inf|{DATE}")
_MAX_PREAMBLE = 30


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _is_title(cells: list[str], usual: int) -> bool:
    """Shorter or far emptier than the usual row, and opening with words."""
    words = [cell.strip().lower() for cell in cells if cell.strip()]
    sparse = len(cells) < usual or len(words) <= max(usual // 2, 1) < usual
    return sparse and not _FIGURE.fullmatch(words[0])


class _Evidence:
    """What the cells of one row say about it, judged against the rows below."""

    def __init__(self, cells: list[str], below: list[list[str]]) -> None:
        self.words = self.figures = self.novel = self.familiar = 0
        for cell, column in zip(cells, zip_longest(*below, fillvalue=""), strict=False):
            cell = cell.strip().lower()
            values = {value.strip().lower() for value in set(column)} - MISSING
            if cell in MISSING or not values:
                continue
            sample = [value for raw in column[:50] if (value := raw.strip().lower()) in values]
            if _FIGURE.fullmatch(cell):
                self.figures += 1
            elif cell in values:
                self.familiar += 1
            elif 2 * sum(bool(_FIGURE.fullmatch(value)) for value in sample) > len(sample):
                self.words += 1
            elif 4 * len(values) <= len(column):
                self.novel += 1

    @property
    def is_header(self) -> bool:
        return self.words + self.novel > self.figures + self.familiar or not self.figures + self.familiar


def find_header(head: list[Row], name: str, hints: Collection[str] = ()) -> tuple[int | None, int]:
    """Positions in `head` of the header, if any, and of the first record. `hints` are known column names."""
    rows = [cells for _, cells in head]
    usual = Counter(map(_filled, rows[len(rows) // 2 :])).most_common(1)[0][0]
    top = next((at for at, cells in enumerate(rows[:_MAX_PREAMBLE]) if not _is_title(cells, usual)), 0)
    start = top
    while start < min(_MAX_PREAMBLE, len(rows)):
        below = rows[start + 1 :]
        # Files that were joined end to end repeat their header, which must not make it look like a record.
        others = [row for row in below if row != rows[start]]
        evidence = _Evidence(rows[start], others if len(others) > 0.9 * len(below) else below)
        # Below the first header, only words above figures mark another: a record may be new in every way.
        if not evidence.is_header or (start > top and (not evidence.words or evidence.familiar)):
            break
        start += 1
    keys = {key for hint in hints if not _FIGURE.fullmatch(key := name_key(hint))}
    if start > top:
        named = [at for at in range(top, start) if keys & set(map(name_key, rows[at]))]
        return max(reversed(named or range(top, start)), key=lambda at: len(set(rows[at]) - {""})), start

    # The line is mostly figures. As names these count upwards: positions, classes or years.
    first = [name_key(cell) for cell in rows[top]]
    figures = [int(key) for key in first if key.isdecimal()]
    counting = len(figures) == evidence.figures > 1 and all(b == a + 1 for a, b in pairwise(figures))
    if evidence.familiar:
        return None, top
    if keys & set(first) or (counting and (evidence.words or len(figures) > 4)):
        return top, top + 1
    if evidence.words or evidence.novel or (counting and len(figures) > 2 and figures[0] == 0):
        raise InputError(
            f"Line {head[top][0]} of {name} ({listed(rows[top])}) may be a header or a record. "
            f"Say which with --header {head[top][0]}, or --header 0 for none."
        )
    return None, top
