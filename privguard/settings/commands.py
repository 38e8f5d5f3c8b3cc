"""The options of each command. Flags, keywords and config files share these names."""

import shlex
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from privguard.errors import InputError
from privguard.report.schema import STANDARD_FPRS
from privguard.settings.options import Many, Options, Rate
from privguard.verdict.policy import Fpr, Policy

Column = str | int
_PLACES = {"out", "progress", "cache_dir", "no_cache", "scheduler"}  # where a run happens does not change its result
_LIBRARIES = ("privguard", "torch", "opacus", "scikit-learn", "numpy", "scipy")


class RunSettings(Options):
    label: Column | None = None
    group: Column | None = None
    drop: Annotated[list[Column], Many] = []
    header: int | None = Field(None, ge=0)
    decimal: Literal[".", ","] | None = None
    data_dir: Path | None = None
    seed: int = Field(0, ge=0, lt=2**32)
    device: str = "auto"
    out: Path | None = None
    progress: bool = True

    def reading(self) -> dict[str, Any]:
        """The keywords of the data loaders."""
        return {name: getattr(self, name) for name in ("label", "group", "drop", "header", "decimal", "data_dir")}

    def recorded(self) -> dict[str, Any]:
        """The options as report.json holds them. Objects given in Python appear by their type's name."""
        return {name: _recorded(value) for name, value in self if name not in _PLACES}

    def command(self, name: str, argument: str) -> str | None:
        """The command line with these options, or None if one of them is a Python object."""
        given = {key: value for key, value in self if key in self.model_fields_set - _PLACES}
        if not all(isinstance(value, str | int | float | list | Path) for value in given.values()):
            return None
        given |= {"classes": ",".join(given["classes"])} if "classes" in given else {}
        words = [str(given.pop(argument))] if argument in given else []
        return command_line(name, words, given)


def command_line(name: str, arguments: list[str], options: dict[str, Any]) -> str:
    words = ["privguard", name, *arguments]
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            words += [flag] * item if isinstance(item, bool) else [flag, str(item)] * (item is not None)
    return shlex.join(words)


def _recorded(value: Any) -> Any:
    if isinstance(value, Path):
        return value.as_posix()
    return value if isinstance(value, str | int | float | list | None) else f"<{type(value).__name__}>"


def versions() -> dict[str, str]:
    return {"python": python_version()} | {name: version(name) for name in _LIBRARIES}


class RecipeSettings(RunSettings):
    hidden: int = Field(128, gt=0, le=65_536)
    epochs: int | None = Field(None, gt=0)
    batch_size: int | None = Field(None, gt=0)
    lr: float | None = Field(None, gt=0)
    augment: bool = False


class AttackSettings(RecipeSettings):
    attack: Annotated[list[str], Many] = []
    models: int = Field(16, le=1024)
    fpr: Annotated[list[Fpr], Many] = []
    cache_dir: Path | None = None
    no_cache: bool = False
    scheduler: str | None = None

    @property
    def headline_fpr(self) -> float:
        return self.fpr[0] if self.fpr else 0.01

    @property
    def fprs(self) -> list[float]:
        return sorted({*STANDARD_FPRS, *self.fpr}, reverse=True)


class CompareSettings(AttackSettings):
    data: Any = "digits"
    records: int | None = Field(None, gt=0)
    model: Any = "mlp"
    defense: Annotated[list[str], Many] = []
    max_tpr: str | float | None = None  # the limits are read by Policy
    max_auc: str | float | None = None
    max_epsilon: float | None = None
    min_accuracy: str | float | None = None
    policy: Path | None = None

    def limits(self) -> Policy | None:
        given = {name: getattr(self, name) for name in ("max_tpr", "max_auc", "max_epsilon", "min_accuracy")}
        if not self.policy and all(limit is None for limit in given.values()):
            return None
        policy = Policy.gather(self.policy, given | {"fpr": self.fpr[0] if self.fpr else None})
        if policy.max_gain or policy.update_size:
            raise InputError(f"{self.policy} has limits on updates, which compare does not measure.")
        return policy


class TrainSettings(RecipeSettings):
    data: Any = "digits"
    model: Any = "mlp"
    defense: Annotated[list[str], Many] = []
    holdout: Rate = 0.2
    schema_file: Path | None = None
    one_row_per_person: bool = False


def _class_names(given: Any) -> list[str]:
    return [str(name).strip() for name in (given.split(",") if isinstance(given, str) else given)]


class AuditSettings(AttackSettings):
    target: Any = None
    members: Any = None
    non_members: Any = None
    predictions: Path | None = None
    trust_pickle: bool = False
    model: Any = None
    train_fn: Any = None
    optimizer: Literal["adam", "sgd"] | None = None
    weight_decay: float | None = Field(None, ge=0)
    classes: Annotated[list[str], BeforeValidator(_class_names)] = []
    by: Annotated[list[Column], Many] = []
