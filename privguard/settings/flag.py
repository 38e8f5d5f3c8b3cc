"""How an option appears on the command line."""

from dataclasses import dataclass
from enum import StrEnum


class Panel(StrEnum):
    """The sections of --help, in order."""

    GENERAL = "Options"  # Typer's own, which holds --help
    DATA = "Data"
    MODEL = "Model and recipe"
    UPDATE = "The update"
    ATTACKS = "Attacks"
    LIMITS = "Limits"
    MEASURED = "What is measured"
    RUN = "Run"
    OUTPUT = "Output"


@dataclass(frozen=True)
class Flag:
    """Goes in a field's annotation. `help` may quote the field's `{default}`, and its class as `{settings}`."""

    panel: Panel | None  # None for the command's positional argument
    metavar: str | None
    help: str
    repeatable: bool = False
    first: bool = False  # listed at the head of its panel, which is otherwise in the order of declaration


def flag_name(option: str) -> str:
    return "--" + option.replace("_", "-")
