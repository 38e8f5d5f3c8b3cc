"""The limits that a release must meet, and the verdict on them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from privguard.settings.options import Options, Rate, parse_rate

Outcome = Literal["pass", "fail", "undecided"]
EXIT_CODES: dict[Outcome, int] = {"pass": 0, "fail": 1, "undecided": 3}
LIMITS = ("max_tpr", "max_subgroup_tpr", "max_auc", "max_epsilon", "min_accuracy", "max_gain")


def _gains(given: Any) -> Any:
    """`10%`, `label=10%`, a list of these, or a table by attack. The key "*" stands for every attack."""
    if isinstance(given, dict):
        return {name.lower(): limit for name, limit in given.items()}
    pairs = [str(item).rpartition("=") for item in (given if isinstance(given, list | tuple) else [given])]
    return {name.strip().lower() or "*": limit for name, _, limit in pairs}


def _false_positive_rate(given: Any) -> float:
    if not 1e-9 <= (rate := parse_rate(given)) < 1:
        raise ValueError(f"'{given}' is not a usable false-positive rate; it must be below 100%")
    return rate


Fpr = Annotated[float, BeforeValidator(_false_positive_rate)]


class Policy(Options):
    max_tpr: Rate | None = None
    fpr: Fpr = 0.01
    max_subgroup_tpr: Rate | None = None
    max_auc: Rate | None = None
    max_epsilon: float | None = Field(None, gt=0)
    max_delta: float = Field(1e-5, gt=0, lt=1)
    queries_only: bool = False
    min_accuracy: Rate | None = None
    max_gain: Annotated[dict[str, Rate], BeforeValidator(_gains)] = {}
    defense: str | None = None
    update_size: int | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if not any(getattr(self, limit) for limit in LIMITS):
            raise ValueError(
                "set at least one limit: --max-tpr, --max-auc, --max-epsilon, --min-accuracy or --max-gain, "
                "or a --policy file that does"
            )
        return self


@dataclass(frozen=True)
class Finding:
    """One limit or one condition on the evidence. When undecided, `detail` says what would decide it."""

    name: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True)
class Verdict:
    """True only if it passed."""

    subject: str
    findings: tuple[Finding, ...]
    remarks: tuple[str, ...] = ()  # what a reader should know, whatever the outcome

    @property
    def outcome(self) -> Outcome:
        outcomes = {finding.outcome for finding in self.findings}
        return "fail" if "fail" in outcomes else "pass" if outcomes == {"pass"} else "undecided"

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{finding.outcome.upper():<10} {finding.name}: {finding.detail}" for finding in self.findings]
        closing = {"pass": "meets the policy", "fail": "may not be released", "undecided": "is not cleared for release"}
        return "\n".join(
            [
                *lines,
                *(f"{'NOTE':<10} {remark}" for remark in self.remarks),
                f"{self.outcome.upper()}: {self.subject} {closing[self.outcome]}.",
            ]
        )
