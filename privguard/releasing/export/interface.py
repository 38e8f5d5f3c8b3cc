"""Production goes on handing over the table that it gave the original. Some changes would spoil that silently."""

from typing import Any

import pandas as pd

from privguard.data import Features, match_names
from privguard.data.names import listed
from privguard.data.values import is_text
from privguard.frameworks.libraries import library_of
from privguard.models.learners.columns import as_fitted, category_columns, known_columns
from privguard.releasing.export.columns import RawColumn


def changed_interface(original: Any, inputs: Features) -> str | None:
    """How a model that is trained on `inputs` would misread that table. A column that it lacks raises an error."""
    names = None if original is None else known_columns(original)[0]
    if names is None or not isinstance(inputs, pd.DataFrame):
        return None
    places = [place for place in match_names(names, inputs.columns) if place is not None]
    if library_of(original) and places != sorted(places):
        return f"the original takes its columns in another order. Give them so: {listed(names, 40)}"
    if len(places) < len(names):
        return None
    for place, (name, cells) in zip(places, as_fitted(original, inputs).items(), strict=True):
        ours, theirs = inputs.iloc[:, place].astype(object), cells.astype(object)
        differs = ours.notna() & theirs.notna() & (ours != theirs)
        if is_text(cells) and differs.any():
            return (
                f"in '{name}', the original knows {theirs[differs].iloc[0]!r}, which these records spell "
                f"{ours[differs].iloc[0]!r}. Give the table as the original got it, as Parquet or a DataFrame"
            )
    return None


def changed_types(original: Any, columns: list[RawColumn]) -> str | None:
    """How a booster's file with these columns would refuse that table."""
    if original is None:
        return None
    theirs, ours = category_columns(original), [column.name for column in columns if column.categories]
    stored = getattr(getattr(original, "booster_", None), "pandas_categorical", None) or theirs
    if len(ours) == len(stored) and set(theirs) <= set(ours):
        return None
    return (
        f"the original takes {len(stored)} columns as categories, and the new model would take "
        f"{listed(ours) or 'none'}. Give the table as the original got it, as Parquet or a DataFrame, or declare the "
        "columns in a --schema-file"
    )
