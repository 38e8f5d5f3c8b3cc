"""Figures as people read them."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # the command line reports a failure with this module, even one to import pydantic
    from privguard.stats.estimate import Estimate

NOT_MEASURED = "n/a"


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def rate(share: float) -> str:
    """An exact rate, such as a limit or an FPR."""
    return f"{100 * share:g}%"


def interval(estimate: Estimate, digits: int, scale: float = 1) -> str:
    """11.0-13.7"""
    dash = " to " if estimate.low < 0 else "-"
    return f"{scale * estimate.low:.{digits}f}{dash}{scale * estimate.high:.{digits}f}"


def percents(estimate: Estimate | None) -> str:
    """12.3% (11.0-13.7)"""
    return f"{percent(estimate.value)} ({interval(estimate, 1, scale=100)})" if estimate else NOT_MEASURED


def decimals(estimate: Estimate | None) -> str:
    """0.912 (0.905-0.919)"""
    return f"{estimate.value:.3f} ({interval(estimate, 3)})" if estimate else NOT_MEASURED


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal or break XML."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def as_csv(header: Sequence[str], rows: Iterable[Iterable[object]]) -> bytes:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(map(inert, row) for row in (header, *rows))
    return buffer.getvalue().encode()
