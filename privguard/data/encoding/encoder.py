"""Features as the float32 arrays that the built-in models take."""

from abc import abstractmethod
from collections import Counter
from typing import Annotated, Literal, TypeAlias

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from privguard.data.dataset import Features
from privguard.data.encoding.cells import (
    Form,
    Mark,
    Order,
    cell_forms,
    count_forms,
    date_order,
    decimal_marks,
    read_dates,
    read_numbers,
)
from privguard.data.limits import MAX_CATEGORIES
from privguard.data.names import listed, match_names, spelling, usual_spellings
from privguard.data.texts import as_texts, hashed_ngrams
from privguard.data.values import kind_of
from privguard.errors import InputError

VECTOR_LENGTH = 4  # of a text's or an image's features; beside it, the bias's input of 1 takes little of DP's clip
LINEAR_RANGE = 20
LARGEST = float(np.finfo(np.float32).max)
# Whether these are text or missing depends on the reader and on the other rows. A record must encode alike.
BLANKS = {"?", "none", "na", "n/a", "nan", "null", "<na>", "#n/a"}


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class _Scaled(_Frozen):
    name: str
    center: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    flag_missing: bool = False
    compress: bool = True

    @property
    def width(self) -> int:
        return 2 if self.flag_missing else 1

    @abstractmethod
    def read(self, column: pd.Series) -> np.ndarray:
        """Each cell as a float, judged by itself."""

    def encode(self, column: pd.Series, out: np.ndarray) -> None:
        """Fill `out` [record, width], which holds zeros."""
        values = self.read(column)
        missing = ~np.isfinite(values)
        with np.errstate(over="ignore"):
            scaled = np.where(missing, 0, (values - self.center) / self.scale).clip(-LARGEST, LARGEST)
        if self.compress:  # far outliers stay distinct, as they leak most, but cannot make training diverge
            far = np.abs(scaled) > LINEAR_RANGE
            scaled[far] = np.sign(scaled[far]) * (LINEAR_RANGE + np.log1p(np.abs(scaled[far]) - LINEAR_RANGE))
        out[:, 0] = scaled
        if self.flag_missing:
            out[:, 1] = missing

    def unread(self, column: pd.Series) -> str | None:
        """What the cells hold, if some are filled in and none can be read."""
        if any(np.isfinite(self.read(cells)).any() for cells in (column.head(1), column)):
            return None
        forms = cell_forms(column)
        if len(unclear := column[forms == Form.UNCLEAR_DATE]):
            return f"Column '{self.name}' has unclear dates such as '{unclear.iloc[0]}'. Write YYYY-MM-DD."
        if len(filled := column[forms != Form.MISSING]):
            wanted = "dates" if isinstance(self, Date) else "numbers"
            return f"Column '{self.name}' holds text such as '{filled.iloc[0]}', not {wanted}."
        return None


class Numeric(_Scaled):
    """(value - center) / scale, logarithmic past 20. Missing is 0, and 1 in a second slot if flagged."""

    kind: Literal["numeric"] = "numeric"
    decimal: Mark | None = None  # if none is stored, the one that most of the given rows show

    def read(self, column: pd.Series) -> np.ndarray:
        return read_numbers(column, self.decimal or ".")


class Date(_Scaled):
    """As Numeric, on days since 1970."""

    kind: Literal["date"] = "date"
    order: Order | None = None  # if none is stored, the one that most of the given rows show

    def read(self, column: pd.Series) -> np.ndarray:
        return read_dates(column, self.order or "ymd")


class Categorical(_Frozen):
    """One slot per value and a last one for everything else. The value "" stands for a missing cell."""

    kind: Literal["categorical"] = "categorical"
    name: str
    values: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.values) + 1

    def encode(self, column: pd.Series, out: np.ndarray) -> None:
        """Fill `out` [record, width], which holds zeros."""
        codes, names = categories(column)
        places = match_names(names, map(_category, self.values))
        slots = np.array([len(self.values) if at is None else at for at in places], np.intp)
        out[np.arange(len(out)), slots[codes]] = 1


class Text(_Frozen):
    """Hashed n-grams. It holds nothing of the data."""

    kind: Literal["text"] = "text"
    name: str
    width: int = Field(default=1024, gt=0, le=2**16)

    def encode(self, column: pd.Series, out: np.ndarray) -> None:
        out[:] = VECTOR_LENGTH * hashed_ngrams(as_texts(column), self.width)


ColumnEncoder: TypeAlias = Numeric | Date | Categorical | Text


def unit_length(vectors: np.ndarray) -> np.ndarray:
    """Each row by itself. One that is zero, or not finite, becomes zero."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(vectors / np.linalg.norm(vectors, axis=1, keepdims=True), posinf=0, neginf=0)


def as_eight_bit(images: np.ndarray) -> np.ndarray:
    return images if images.dtype == np.uint8 else images.clip(0, 255).astype(np.uint8)


def _category(value: object) -> str:
    name = spelling(value)
    return "" if name.lower() in BLANKS else name


def categories(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Codes [record] into a list of spellings, where "" is a missing cell."""
    if column.dtype == object:  # True equals 1, and both would be spelled as whichever came first
        column = column.map(spelling, na_action="ignore")
    codes, values = pd.factorize(column)
    return np.where(codes < 0, len(values), codes), [*map(_category, values.tolist()), ""]


def _with_readings(columns: list[ColumnEncoder], table: pd.DataFrame) -> list[ColumnEncoder]:
    """The columns, with each decimal mark and date order that they lack taken from the table's cells."""
    unsettled = [
        at
        for at, column in enumerate(columns)
        if (isinstance(column, Numeric) and not column.decimal) or (isinstance(column, Date) and not column.order)
    ]
    counts = [count_forms(table.iloc[:, at]) for at in unsettled]
    columns = list(columns)
    for at, count, mark in zip(unsettled, counts, decimal_marks(counts), strict=True):
        reading = {"order": date_order(count)} if isinstance(columns[at], Date) else {"decimal": mark}
        columns[at] = columns[at].model_copy(update=reading)
    return columns


def _unfitted(name: str, cells: pd.Series, decimal: Mark | None) -> ColumnEncoder:
    kind = kind_of(cells)
    if kind == "category":
        return Categorical(name=name, values=())
    return Date(name=name) if kind == "date" else Numeric(name=name, decimal=decimal)


def _fit_categories(column: Categorical, cells: pd.Series) -> Categorical:
    codes, names = categories(cells)
    counts: Counter[str] = Counter()
    for value, count in zip(names, np.bincount(codes, minlength=len(names)), strict=True):
        counts[value] += count
    merged: Counter[str] = Counter()
    for value, usual in usual_spellings(+counts).items():
        merged[usual] += counts[value]
    commonest = sorted(merged, key=lambda value: (-merged[value], value.casefold()))
    return Categorical(name=column.name, values=tuple(commonest[:MAX_CATEGORIES]))


def scaling_of(column: Numeric | Date, known: np.ndarray) -> tuple[float, float]:
    """The center and the scale of these finite values. Zeros and ones stay as they are."""
    if np.isin(known, (0, 1)).all():
        return 0.0, 1.0
    size = float(np.abs(known).max())  # dividing first keeps the squares of huge values finite
    scale = float((known / size).std()) * size
    if scale <= 1e-12 * size:
        scale = 365.0 if isinstance(column, Date) else size
    return float((known / size).mean()) * size, scale


def _fit_column(column: ColumnEncoder, cells: pd.Series) -> ColumnEncoder:
    if isinstance(column, Text):
        return column
    if isinstance(column, Categorical):
        return _fit_categories(column, cells)
    values = column.read(cells)
    known = values[np.isfinite(values)]
    center, scale = scaling_of(column, known)
    return column.model_copy(update={"center": center, "scale": scale, "flag_missing": len(known) < len(values)})


def as_table(features: Features) -> pd.DataFrame:
    """A table as it is, or a 2-D array with columns named "1", "2", ..."""
    if isinstance(features, pd.DataFrame):
        return features
    names = [str(j + 1) for j in range(features.shape[1])]
    return pd.DataFrame(np.asfortranarray(features), columns=names, copy=False)


class Encoder(_Frozen):
    """`image_shape` for images, `center` for a backbone's features, or else `columns`.

    A 2-D array's columns are named "1", "2", ... A backbone's features are scaled to unit length, lose the center,
    and are scaled to one length again.
    """

    columns: list[Annotated[ColumnEncoder, Field(discriminator="kind")]] = []
    image_shape: tuple[int, int, int] | None = None
    eight_bit: bool = False  # images of any integer type run from 0 to 255
    center: list[float] | None = None

    @classmethod
    def of_images(cls, images: np.ndarray) -> "Encoder":
        """From their shape and type alone."""
        return cls(image_shape=images.shape[1:], eight_bit=images.dtype == np.uint8)

    @classmethod
    def fit(
        cls, features: Features, rows: np.ndarray, decimal: Mark | None = None, text: str | None = None
    ) -> "Encoder":
        """Statistics come from `rows` (indices or a mask) alone, and types and readings from whole columns."""
        if features.ndim == 4:
            return cls.of_images(features)
        table = as_table(features)
        unfitted = [
            Text(name=name) if name == text else _unfitted(spelling(name), cells, decimal)
            for name, cells in table.items()
        ]
        columns = _with_readings(unfitted, table)
        return cls(columns=[_fit_column(column, table.iloc[:, at].iloc[rows]) for at, column in enumerate(columns)])

    def unscaled(self) -> "Encoder | None":
        """Passes each cell as the plain number that it reads as, and missing as 0. None unless all are numbers."""
        if not all(isinstance(column, Numeric) and not column.flag_missing for column in self.columns):
            return None
        plain = {"center": 0.0, "scale": 1.0, "compress": False}
        return self.model_copy(update={"columns": [column.model_copy(update=plain) for column in self.columns]})

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one encoded record."""
        return self.image_shape or (len(self.center or ()) + sum(column.width for column in self.columns),)

    @property
    def text(self) -> str | None:
        return next((column.name for column in self.columns if isinstance(column, Text)), None)

    def transform(self, features: Features) -> np.ndarray:
        """float32 [record, *shape]. A table's columns are found by name, an array's by position."""
        if self.center:
            return VECTOR_LENGTH * unit_length(unit_length(features) - np.array(self.center, np.float32))
        if self.image_shape:
            if features.shape[1:] != self.image_shape:
                raise InputError(
                    f"The model takes images of shape {self.image_shape} (channels, height, width), "
                    f"and these records have shape {features.shape[1:]}."
                )
            images = np.asarray(features)
            if self.eight_bit and images.dtype.kind in "iu":
                images = as_eight_bit(images)
            return images / np.float32(255) if images.dtype == np.uint8 else images.astype(np.float32, copy=False)

        table = self._table(features)
        out = np.zeros((len(table), *self.shape), np.float32)
        start = 0
        for column, (_, cells) in zip(_with_readings(self.columns, table), table.items(), strict=True):
            column.encode(cells, out[:, start : start + column.width])
            start += column.width
        return out

    def unread(self, features: Features) -> list[str]:
        """A sentence for each column of numbers or dates in which all that is filled in would count as missing."""
        if not self.columns:
            return []
        table = self._table(features)
        pairs = zip(_with_readings(self.columns, table), table.items(), strict=True)
        found = [column.unread(cells) for column, (_, cells) in pairs if isinstance(column, _Scaled)]
        return list(filter(None, found))

    def _table(self, features: Features) -> pd.DataFrame:
        if isinstance(features, pd.DataFrame):
            places = match_names((column.name for column in self.columns), features.columns)
            if lacking := [column.name for column, at in zip(self.columns, places, strict=True) if at is None]:
                raise InputError(f"The data lacks columns that the model needs: {listed(lacking)}.")
            return features.iloc[:, places]
        if features.shape[1:] == (len(self.columns),):
            return as_table(features)
        raise InputError(f"The model takes {len(self.columns)} features a record, not {features.shape[1:]}.")


def noisy_center(features: np.ndarray, count: float, sigma: float, rng: np.random.Generator) -> Encoder:
    """Each record adds a unit vector to the noisy sum. The mean is shrunk by what is noise (James and Stein)."""
    total = unit_length(features).sum(axis=0, dtype=np.float64) + rng.normal(0, sigma, features.shape[1])
    signal = max(1 - len(total) * sigma**2 / (total @ total), 0)
    return Encoder(center=(signal * total / max(count, np.linalg.norm(total))).tolist())
