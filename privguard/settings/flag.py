"""How an option appears on the command line."""

from dataclasses import dataclass
from enum import StrEnum


class Panel(StrEnum):
    DATA = "Data"
    MODEL = "Model and recipe"
    REFERENCES = "References, where the file has no recipe"
    UPDATE = "The update"
    ATTACKS = "Attacks"
    LIMITS = "Limits"
    RUN = "Run"
    OUTPUT = "Output"


@dataclass(frozen=True)
class Flag:
    """Goes in a field's annotation. `help` may quote the field's `{default}`, and its class as `{settings}`."""

    panel: Panel | None  # None for the command's positional argument
    metavar: str | None
    help: str
    repeatable: bool = False
    before: str | None = None  # the option that it is listed ahead of, if not in the order of declaration


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")
