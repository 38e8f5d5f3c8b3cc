"""The limits that a release must meet: the options of `gate`, and the keys of a policy file."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from privguard.errors import InputError
from privguard.paths import shareable
from privguard.settings.about import AboutSettings
from privguard.settings.flag import Flag, Panel
from privguard.settings.options import Options, parse_toml, read_bytes
from privguard.settings.rates import HEADLINE_FPR, Fpr, Rate

EVERY_ATTACK = "*"  # as a key of max_gain

PolicyFile = Annotated[Path | None, Flag(Panel.LIMITS, "FILE", "A TOML file of limits. Flags win.")]

MetricName = Annotated[
    str | None,
    AfterValidator(lambda name: name and name.strip().lower().replace("-", "_")),
    Flag(Panel.MEASURED, "NAME", "The utility, by the name of scikit-learn's scorer: accuracy, roc_auc, r2, ..."),
]


def _gains(given: float | str | Sequence[float | str] | Mapping[str, float | str]) -> dict[str, str]:
    """`10%`, `label=10%`, a list of these, or a table by attack."""
    if isinstance(given, Mapping):
        given = [f"{name}={limit}" for name, limit in given.items()]
    gains: dict[str, str] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        name, _, limit = str(item).rpartition("=")
        earlier = gains.setdefault(name.strip().lower() or EVERY_ATTACK, limit)
        if earlier != limit:
            raise ValueError(f"--max-gain sets one limit twice, to {earlier} and to {limit}. Give it once")
    return gains


def _utility(given: float | str) -> float | str:
    return float(given.strip()[:-1]) / 100 if isinstance(given, str) and given.strip().endswith("%") else given


class Limits(Options):
    """Those that `compare` and `train` take too."""

    max_tpr: Annotated[
        Rate | None, Flag(Panel.LIMITS, "RATE", "The most members that an attack may find at the FPR, as 10% or 0.1.")
    ] = None
    max_exposed_tpr: Annotated[
        Rate | None,
        Flag(Panel.LIMITS, "RATE", "The same for the most exposed records and canaries; --max-tpr by default."),
    ] = None
    max_subgroup_tpr: Annotated[
        Rate | None, Flag(Panel.LIMITS, "RATE", "The same for each class, and each subgroup of --by.")
    ] = None
    max_auc: Annotated[Rate | None, Flag(Panel.LIMITS, "AUC", "The highest AUC that an attack may reach.")] = None
    max_epsilon: Annotated[
        float | None, Field(gt=0), Flag(Panel.LIMITS, "EPS", "The largest epsilon. A model with no guarantee fails.")
    ] = None
    max_delta: Annotated[
        float, Field(gt=0, lt=1), Flag(Panel.LIMITS, "DELTA", "The largest delta for --max-epsilon; 1e-5 by default.")
    ] = 1e-5
    max_gain: Annotated[
        dict[str, Rate],
        BeforeValidator(_gains),
        Flag(
            Panel.LIMITS,
            "RATE",
            "On the gain of each --secret, or each attack on updates, or of one as NAME=RATE. Repeatable.",
            repeatable=True,
        ),
    ] = {}
    max_extraction: Annotated[
        Rate | None,
        Flag(Panel.LIMITS, "RATE", "The share of members, or of planted secrets, that a language model may give back."),
    ] = None
    baseline: Annotated[
        Path | None, Flag(Panel.LIMITS, "REPORT", "Fail if leakage is clearly above this earlier release's.")
    ] = None
    min_accuracy: Annotated[Rate | None, Flag(Panel.LIMITS, "RATE", "The least accuracy.")] = None
    min_utility: Annotated[
        float | None, BeforeValidator(_utility), Flag(Panel.LIMITS, "X", "The least value of --metric.")
    ] = None
    metric: MetricName = None
    queries_only: Annotated[
        bool,
        Flag(Panel.LIMITS, None, "The model is served and its file is never shared, so attacks on it do not count."),
    ] = False


class Policy(AboutSettings, Limits):
    fpr: Annotated[
        Fpr, Flag(Panel.MEASURED, "RATE", "The false-positive rate of --max-tpr; {default:.0%} by default.", first=True)
    ] = HEADLINE_FPR
    defense: Annotated[str | None, Flag(Panel.MEASURED, "SPEC", "The defense to judge, in a report of several.")] = None
    update_size: Annotated[
        int | None, Field(gt=0), Flag(Panel.MEASURED, "N", "The update size to judge; all by default.")
    ] = None

    @property
    def limits_leakage(self) -> bool:
        return self.limits_membership or any([self.max_epsilon, self.max_gain, self.max_extraction])

    @property
    def limits_membership(self) -> bool:
        return any([self.max_tpr, self.max_exposed_tpr, self.max_subgroup_tpr, self.max_auc, self.baseline])

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if not (self.limits_leakage or self.min_accuracy or self.min_utility is not None):
            raise ValueError(
                "set at least one limit: --max-tpr, --max-auc, --max-epsilon, --min-utility or --max-gain, "
                "or a --policy file that does"
            )
        if (self.metric or "").startswith("neg_") and (self.min_utility or 0) > 0:
            raise ValueError(f"{self.metric} is never above 0. For an error of at most X, give --min-utility -X")
        return self


class _PartialPolicy(Policy):
    """A file may leave every limit to the flags."""

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        return self


@dataclass(frozen=True)
class StoredPolicy:
    """A policy file. It is read once, so that its hash is that of the limits that were applied."""

    name: str
    sha256: str
    content: dict[str, Any]
    alone: Policy  # with no flag over it

    @classmethod
    def read(cls, path: str | PathLike[str]) -> Self:
        stored = read_bytes(path)
        content = parse_toml(stored, path)
        alone = _PartialPolicy.of(content, path, {})
        return cls(shareable(Path(path)), hashlib.sha256(stored).hexdigest(), content, alone)


def check_extraction_limit(policy: Policy | None, is_language: bool) -> None:
    if policy and policy.max_extraction and not is_language:
        raise InputError("--max-extraction is for a language model, and this is none.")
