"""What a reader found, before labels, types and people are worked out."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from privguard.data.dataset import Given


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    features: Any  # a DataFrame, which may still hold the label, or an array
    labels: pd.Series | pd.DataFrame | None = None  # as the source spells them
    untyped: bool = False  # every column is still text
    classes: tuple[str, ...] = ()  # a published class list, in its published order
    notes: tuple[str, ...] = ()
    given: Given | None = None
    has_keys: bool = False  # its items may be dicts, in which --label names a key
