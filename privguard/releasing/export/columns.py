"""The raw columns that a booster's file takes in place of the encoder's output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from privguard.data import Categorical, Dataset, Encoder, Numeric, match_names
from privguard.data.encoding.encoder import as_table
from privguard.data.values import is_text, typed
from privguard.errors import InputError
from privguard.models.learners.columns import category_columns, known_columns


@dataclass(frozen=True)
class RawColumn:
    name: str
    encoder: Numeric | Categorical | None  # None for one that only the original model read
    categories: tuple[Any, ...] = ()  # as production may write them


def encoded(encoder: Numeric | Categorical, cells: Any) -> np.ndarray:
    """[cell, slot]"""
    out = np.zeros((len(cells), encoder.width), np.float32)
    encoder.encode(pd.Series(cells), out)
    return out


def without_missing_category(encoder: Encoder) -> Encoder:
    """Boosters cannot tell a missing category from an unknown one, so both go to the slot for everything else."""
    columns = [
        column.model_copy(update={"values": tuple(filter(None, column.values))})
        if isinstance(column, Categorical)
        else column
        for column in encoder.columns
    ]
    return encoder.model_copy(update={"columns": columns})


def _ways_to_write(encoder: Categorical) -> tuple[Any, ...]:
    """The encoder matches categories loosely, and a booster only as listed. These follow from the encoder alone."""
    names = list(filter(None, encoder.values))
    cases = [case(name) for case in (str, str.lower, str.upper, str.capitalize, str.title) for name in names]
    numbers = [typed(pd.Series([name])).item() for name in names]
    listed = [*cases, *(f" {name}" for name in cases), *(one for one in numbers if isinstance(one, int | float))]
    known = tuple(dict.fromkeys(one for one in listed if pd.notna(one)))
    return known or ("",)  # a list may not be empty


def raw_columns(encoder: Encoder, original: Any) -> list[RawColumn]:
    """Under the original's names and in its order, if it has all that the encoder reads."""
    read = [column for column in encoder.columns if isinstance(column, Numeric | Categorical)]
    names = None if original is None else known_columns(original)[0]
    if names is None or None in match_names([column.name for column in read], names):
        names = [column.name for column in read]
    by_place = dict(zip(match_names([column.name for column in read], names), read, strict=True))
    pairs = [(str(name), by_place.get(place)) for place, name in enumerate(names)]
    unread = dict.fromkeys([] if original is None else category_columns(original), ("",))
    return [
        RawColumn(name, one, _ways_to_write(one) if isinstance(one, Categorical) else unread.get(name, ()))
        for name, one in pairs
    ]


def raw_table(columns: Sequence[RawColumn], records: Dataset) -> pd.DataFrame:
    """The records as production hands them over: numbers as numbers, and categories with pandas' category type."""
    table = as_table(records.inputs if records.is_sparse else records.features)
    given = {}
    for column, place in zip(columns, match_names([column.name for column in columns], table.columns), strict=True):
        cells = pd.Series(np.nan, table.index) if place is None else table.iloc[:, place]
        if isinstance(column.encoder, Categorical):
            given[column.name] = (cells if records.cells is None else typed(cells)).astype("category")
        elif column.encoder:
            given[column.name] = column.encoder.read(cells)
        elif column.categories:
            given[column.name] = cells.astype("category")
        elif is_text(typed(cells)):
            raise InputError(
                f"The original model takes the text in '{column.name}', and the bundle knows no categories of it, so "
                "the export could not take the same table. Declare them in a --schema-file, or leave out --model."
            )
        else:
            given[column.name] = typed(cells)
    return pd.DataFrame(given)
