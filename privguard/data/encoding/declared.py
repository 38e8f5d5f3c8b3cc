"""A schema file: what the user declares to be public about the data, so that a bundle need not learn it."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, PositiveInt, model_validator

from privguard.data.encoding.encoder import Categorical, Numeric
from privguard.data.names import spelling
from privguard.settings.options import Options


class DeclaredColumn(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    range: tuple[float, float] | None = None
    values: list[str | int | float] | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.range is None) == (self.values is None) or (self.range and self.range[0] >= self.range[1]):
            raise ValueError("give either range = [low, high] with low below high, or values = [...]")
        return self

    def encoder(self, name: str) -> Numeric | Categorical:
        if self.range is None:
            return Categorical(name=name, values=tuple(map(spelling, self.values or ())))
        low, high = self.range
        return Numeric(name=name, center=(low + high) / 2, scale=(high - low) / 4, flag_missing=True)


class DeclaredImages(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    size: tuple[PositiveInt, PositiveInt]  # width and height
    colour: bool


class Declared(Options):
    classes: list[str | int] = []
    label: DeclaredColumn | None = None  # in regression, its range
    columns: dict[str, DeclaredColumn] = {}
    images: DeclaredImages | None = None  # how a folder's are read
    distinct_people: bool = False  # identical rows are different people, not copies

    @classmethod
    def read(cls, file: Path | None) -> Self:
        return cls.gather(file, {})
