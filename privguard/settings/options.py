"""Validated options, from keywords, flags and TOML files alike."""

import re
import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from privguard.errors import InputError, explain, unknown


def parse_rate(given: Any) -> float:
    """`1%` or `0.01`. A bare number from 1 up could be either, and is refused."""
    text = str(given).strip().replace(",", ".")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(f"'{given}' is not a rate; write it as 1% or 0.01") from None
    if not text.endswith("%") and 1 <= number <= 100:
        raise ValueError(f"'{given}' is ambiguous; write {number:g}% or {number / 100:g}")
    rate = round(number / 100, 12) if text.endswith("%") else number
    if not 0 < rate <= 1:
        raise ValueError(f"'{given}' is not above 0% and at most 100%")
    return rate


def as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float) else given


Rate = Annotated[float, BeforeValidator(parse_rate)]
Many = BeforeValidator(as_list)


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    from charset_normalizer import from_bytes

    try:
        text = from_bytes(Path(path).read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
        return tomllib.loads(re.sub("\r\n?", "\n", str(text)))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text and rates go in quotes, as in "10%".') from None


class Options(BaseModel):
    """Keys may be spelled with hyphens or underscores, in any letter case. An unknown key is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    @classmethod
    def gather(cls, file: str | PathLike[str] | None, given: Mapping[str, Any]) -> Self:
        """The options in `file`, overridden by those `given` that are not None."""
        stored = cls._spelled(read_toml(file), f" in {file}") if file else {}
        chosen = {key: value for key, value in cls._spelled(given, "").items() if value is not None}
        try:
            return cls.model_validate(stored | chosen)
        except ValidationError as error:
            raise InputError(f"Bad option: {explain(error)}") from None

    @classmethod
    def _spelled(cls, given: Mapping[str, Any], where: str) -> dict[str, Any]:
        spelled: dict[str, Any] = {}
        for key, value in given.items():
            name = key.strip().lower().replace("-", "_")
            if name not in cls.model_fields:
                raise unknown(f"option{where}:", key, [known.replace("_", "-") for known in cls.model_fields])
            if name in spelled:
                raise InputError(f"The option '{key}' is given twice{where}.")
            spelled[name] = value
        return spelled
