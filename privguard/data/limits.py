"""Sizes past which data is refused instead of exhausting the machine."""

from math import prod

from privguard.errors import InputError
from privguard.memory import check_memory

MAX_RECORDS = 10_000_000
MAX_COLUMNS = 20_000
MAX_CATEGORIES = 100  # of one column, for the built-in models
MAX_CLASSES = 2_000
MAX_VALUES = 4_000_000_000  # records x columns, or records x pixels x channels
MAX_TEXT_BYTES = 2_000_000_000  # of a delimited file, once decompressed
_CELL_BYTES = 16  # a float64 as it is read, and again once it is typed or joined
_PIXEL_BYTES = 4


def check_size(name: str, records: int, *shape: int) -> None:
    """Refuse data past the limits, or past the memory that is left.

    `shape` is that of one record: (columns,) or (channels, height, width).
    """
    if records > MAX_RECORDS:
        raise InputError(f"{name} has more than {MAX_RECORDS:,} records, the limit. Give a sample of it.")
    if len(shape) == 1 and shape[0] > MAX_COLUMNS:
        raise InputError(f"{name} has {shape[0]:,} columns; the limit is {MAX_COLUMNS:,}. Give fewer.")
    if records * prod(shape) > MAX_VALUES:
        raise InputError(
            f"{name} holds {records:,} records of {prod(shape):,} values; the limit is {MAX_VALUES:,} "
            "values in all. Give fewer or smaller records."
        )
    value_bytes = _CELL_BYTES if len(shape) == 1 else _PIXEL_BYTES
    check_memory(
        records * prod(shape) * value_bytes,
        f"Loading {records:,} records of {prod(shape):,} values from {name}",
        "Give fewer or smaller records.",
    )
