"""How records reach a model: through privguard's encoder, or as the user gave them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict

from privguard.data.dataset import Dataset, Features, Given, densified
from privguard.data.encoding.encoder import Encoder, unit_length
from privguard.data.names import listed, match_names
from privguard.data.readers.arrays import as_images, has_channels_last
from privguard.data.values import is_text
from privguard.errors import InputError


class Layout(BaseModel):
    """The array that a model takes. No value is changed, except that 8-bit images may be divided by 255."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    shape: tuple[int, ...]  # of one record
    dtype: str
    channels_last: bool = False
    divisor: Literal[1, 255] = 1
    columns: list[str] | None = None  # of a table, in the model's order

    def arrange(self, features: Features) -> np.ndarray:
        """[record, *shape]"""
        if isinstance(features, pd.DataFrame):
            features = self._numbers(features)
        array = np.asarray(densified(features))
        if np.prod(array.shape[1:]) != np.prod(self.shape):
            raise InputError(f"The model takes records of shape {self.shape}, and these have {array.shape[1:]}.")
        if array.ndim == 4:
            array = as_images(array)
            array = array.transpose(0, 2, 3, 1) if self.channels_last else array
        if self.divisor != 1 and array.dtype.kind in "iu":
            array = array / np.float32(self.divisor)
        return np.ascontiguousarray(array.reshape(len(array), *self.shape), self.dtype)

    def undo(self, arranged: np.ndarray, like: Features) -> Features:
        """Records in the form of `like`, from any that a model might take. Other columns of a table are empty."""
        if isinstance(like, pd.DataFrame):
            return pd.DataFrame(arranged, columns=self.columns).reindex(columns=like.columns)
        if like.ndim == 4:
            channels, *sides = like.shape[1:]
            arranged = np.moveaxis(arranged.reshape(-1, *sides, channels), -1, 1) if self.channels_last else arranged
            arranged = arranged * np.float32(self.divisor / 255) if like.dtype == np.uint8 else arranged
        return arranged.reshape(-1, *like.shape[1:])

    def _numbers(self, table: pd.DataFrame) -> np.ndarray:
        if self.columns is not None:
            places = match_names(self.columns, table.columns)
            if lacking := [name for name, place in zip(self.columns, places, strict=True) if place is None]:
                raise InputError(f"The data lacks columns that the model needs: {listed(lacking)}.")
            table = table.iloc[:, places]
        if odd := not_numbers(table):
            raise InputError(f"The model takes numbers, and these columns hold text, dates or gaps: {listed(odd)}.")
        return table.to_numpy(self.dtype)


def not_numbers(table: pd.DataFrame) -> list[str]:
    """The columns that hold anything but numbers."""
    return [name for name, cells in table.items() if is_text(cells) or cells.dtype.kind in "mM" or cells.isna().any()]


@dataclass(frozen=True, eq=False)
class Preprocessor:
    """One way to hand a dataset to a model. `dataset` is read as the model reads it, and leaves out what it ignores."""

    dataset: Dataset
    encoded: bool = False  # privguard's encoder comes first
    layout: Layout | None = None
    text: str | None = None  # the one column of a table that the model takes, as a list of texts
    columns: list[str] | None = None  # those that it takes as a table, if not all
    front: Callable[[Features], np.ndarray] | None = None  # a pretrained model's tokenizer, or its whole backbone
    centred: bool = False  # an encoder centres the features that `front` gives

    def notes(self) -> list[str]:
        """What was understood of the records, for the terminal."""
        dataset = self.dataset
        if self.encoded:
            return list(dataset.notes)
        notes = [note for note in dataset.notes if note not in dataset.encoder_notes]
        if self.front:
            return notes
        if dataset.is_table:
            return [*notes, f"The model gets these columns as they are: {listed(dataset.visible.columns, 40)}"]
        if self.layout:
            scaled = ", divided by 255" if self.layout.divisor > 1 else ""
            return [*notes, f"The model gets records of shape {self.layout.shape} as {self.layout.dtype}{scaled}."]
        return notes

    def fit_encoder(self, rows: np.ndarray) -> Encoder | None:
        """If it needs one. Its statistics come from the records of the mask `rows`."""
        dataset = self.dataset
        if self.centred:
            return Encoder(center=unit_length(self.inputs(dataset.take(np.flatnonzero(rows)))).mean(axis=0).tolist())
        return Encoder.fit(dataset.inputs, rows, text=dataset.text) if self.encoded else None

    def inputs(self, dataset: Dataset, encoder: Encoder | None = None) -> Features:
        """For `dataset`, which is the preprocessor's own or a changed copy of it."""
        if self.front:
            fronted = self.front(dataset.features[self.text] if self.text else dataset.features)
            return encoder.transform(fronted) if encoder else fronted
        features = encoder.transform(dataset.inputs) if encoder else dataset.features
        if self.layout:
            return self.layout.arrange(features)
        wanted = self.text or self.columns
        return features if wanted is None else features[wanted]


def input_columns(inputs: Features, layout: Layout | None, encoder: Encoder | None = None) -> list[str]:
    """For each column of a model's inputs, the column of the table that it comes from."""
    if encoder:
        return [column.name for column in encoder.columns for _ in range(column.width)]
    if layout:
        return layout.columns or []
    return list(map(str, inputs.columns)) if isinstance(inputs, pd.DataFrame) else []


def array_preprocessors(dataset: Dataset) -> Iterator[Preprocessor]:
    """The arrays that the records can be handed over as, the one nearest to what the user gave first."""
    features = dataset.features
    if dataset.is_table:
        for left_out in dict.fromkeys([dataset.left_out, ()]):
            table = features.drop(columns=list(left_out))
            if table.shape[1] and not not_numbers(table):
                whole = all(cells.dtype.kind in "iu" for _, cells in table.items())
                layout = Layout(shape=table.shape[1:], dtype="int64" if whole else "float64", columns=list(table))
                yield Preprocessor(replace(dataset, left_out=left_out), layout=layout)
        return
    given = dataset.given or Given(features.shape[1:], features.dtype)
    layout = Layout(shape=given.shape, dtype=str(given.dtype), channels_last=has_channels_last(given.shape))
    yield Preprocessor(dataset, layout=layout)
    if given.shape != features.shape[1:]:
        yield Preprocessor(dataset, layout=Layout(shape=features.shape[1:], dtype=str(given.dtype)))
    elif dataset.is_images:
        channels, *sides = given.shape
        shape = tuple(sides) if channels == 1 else (*sides, channels)
        yield Preprocessor(dataset, layout=Layout(shape=shape, dtype=str(given.dtype), channels_last=True))
