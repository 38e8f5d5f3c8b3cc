"""Validated options, from keywords, flags and TOML files alike."""

import tomllib
from collections.abc import Mapping
from io import BytesIO, TextIOWrapper
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from privguard.errors import InputError, explain, unknown
from privguard.settings.flag import Panel


def as_list(given: Any) -> Any:
    return [given] if isinstance(given, str | int | float) else given


Many = BeforeValidator(as_list)


def read_toml(path: str | PathLike[str]) -> dict[str, Any]:
    return parse_toml(read_bytes(path), path)


def read_bytes(path: str | PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def parse_toml(content: bytes, path: str | PathLike[str]) -> dict[str, Any]:
    not_utf8 = InputError(f"{path} is not in UTF-8, as TOML must be. Save it as UTF-8.")
    try:
        text = TextIOWrapper(BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise not_utf8 from None
    if "\0" in text:  # UTF-16 with no byte-order mark
        raise not_utf8
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f'{path} is not valid TOML: {error}. Text and rates go in quotes, as in "10%".') from None


class Options(BaseModel):
    """Keys may be spelled with hyphens or underscores, in any letter case. An unknown key is an error.

    A field that is annotated with a `Flag` is on the command line too.
    """

    # Validators are built on first use, since --help needs only the fields.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    reworded: ClassVar[dict[str, str | None]] = {}  # another help for an inherited flag, or None to leave it out
    retitled: ClassVar[dict[Panel, str]] = {}  # another title for a panel

    @classmethod
    def gather(cls, file: str | PathLike[str] | None, given: Mapping[str, Any]) -> Self:
        """The options in `file`, overridden by those `given` that are not None."""
        return cls.of(read_toml(file) if file else {}, file, given)

    @classmethod
    def of(cls, content: Mapping[str, Any], file: str | PathLike[str] | None, given: Mapping[str, Any]) -> Self:
        """The same, from the `content` of a file that has been read."""
        stored = cls._spelled(content, f" in {file}")
        chosen = {key: value for key, value in cls._spelled(given, "").items() if value is not None}
        options = cls._overridden(stored, chosen)
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            raise InputError(f"Bad option: {explain(error)}") from None

    @classmethod
    def of_valid(cls, values: Mapping[str, Any]) -> Self:
        """From values that other settings have validated."""
        construct: Any = cls.model_construct
        return construct(**values)

    @classmethod
    def _overridden(cls, stored: dict[str, Any], chosen: dict[str, Any]) -> dict[str, Any]:
        return stored | chosen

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
