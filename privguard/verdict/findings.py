"""A verdict, and the findings that it rests on."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

from privguard.report.metrics import Metric
from privguard.report.schema import POPULATION, Check, needs_file
from privguard.report.text import rate
from privguard.report.updates import ON_WEIGHTS
from privguard.verdict.remedies import Remedy, advice

Outcome = Literal["pass", "fail", "undecided"]
EXIT_CODES: dict[Outcome, int] = {"pass": 0, "fail": 1, "undecided": 3}
Basis = Literal["proved", "partly proved", "attacks failed", "no limit on leakage"]  # of a pass
_CLOSING: dict[Outcome, str] = {
    "pass": "meets the policy",
    "fail": "may not be released",
    "undecided": "is not cleared for release",
}

TprOption = Literal["max_tpr", "max_exposed_tpr", "max_subgroup_tpr"]
UtilityOption = Literal["min_accuracy", "min_utility"]
Measure = Literal[
    "tpr",
    "subgroup_tpr",
    "auc",
    "epsilon",
    "gain",
    "surest_gain",
    "recovered",
    "extraction",
    "utility",
    "later_utility",
]

# What a pass takes besides its limits and the report's checks.
Condition = Literal[
    "input",
    "report",
    "model",
    "references",
    "attacks",
    "canaries",
    "checks",
    "baseline",
    "file",
    "weights",
    "search",
    "previous",
]
_CONDITION_NAMES = {
    "references": "reference models",
    "file": "the model's file",
    "weights": "the weights",
    "previous": "the previous release",
}


@dataclass(frozen=True)
class Limit:
    """Which figure is held to which option of the policy."""

    option: TprOption | UtilityOption | Literal["max_auc", "max_epsilon", "max_gain", "max_extraction", "baseline"]
    measure: Measure
    view: str | None = None  # for membership, the cell of the point's grid
    fpr: float | None = None
    column: str | None = None  # that is inferred, or that has the subgroup
    subgroup: str | None = None  # or the texts that are extracted
    attack: str | None = None  # on updates
    metric: str | None = None  # of utility

    @property
    def population(self) -> str | None:
        """TYPICAL, EXPOSED, CANARIES, PERSONS, ADDED or REMOVED, where the figure is on membership."""
        return POPULATION[self.view] if self.view else None

    @property
    def access(self) -> Literal["answers", "file"] | None:
        """What the attacker holds, where the figure is an attack's. Weights count as a file."""
        if self.view:
            return "file" if needs_file(self.view) else "answers"
        if self.option == "max_gain":
            return "file" if self.attack in ON_WEIGHTS else "answers"
        return "answers" if self.option == "max_extraction" else None

    @property
    def name(self) -> str:
        tpr = f"TPR at {rate(self.fpr or 0)} FPR"
        source = " from the file" if self.access == "file" else ""
        metric = Metric(self.metric or "").words
        match self.measure:
            case "tpr" if self.option == "baseline":
                return f"{tpr} beside the baseline, {self.view}"
            case "tpr":
                return f"{tpr}, {self.view}"
            case "subgroup_tpr" if self.subgroup is None:
                return f"TPR by subgroup{source}"
            case "subgroup_tpr":
                return f"{tpr}, {self.column} {self.subgroup}{source}"
            case "auc":
                return f"AUC, {self.view}"
            case "epsilon":
                return "epsilon"
            case "gain" if self.attack is None:
                return f"gain in inferring {self.column}"
            case "gain":
                return f"gain of {self.attack}" + ("" if self.column is None else f" on {self.column}")
            case "surest_gain":
                return f"gain in inferring {self.column}, surest guesses"
            case "recovered":
                return f"records recovered by {self.attack}, beyond its baselines"
            case "extraction":
                return f"extraction, {self.subgroup}"
            case "utility":
                return metric
            case "later_utility":
                return f"{metric} after many updates"


@dataclass(frozen=True)
class Figure:
    """A measured value, its 95% interval, and the limit that it was held to."""

    value: float
    low: float
    high: float
    limit: float


@dataclass(frozen=True)
class Finding:
    """How one limit, check or condition came out. `name` and `detail` are for people, and the fields for code."""

    about: Limit | Check | Condition
    outcome: Outcome
    found: str  # in words
    remedies: tuple[Remedy, ...] = ()  # unless it is a pass
    figure: Figure | None = None
    is_proved: bool = False  # a pass by a guarantee, and not because attacks failed
    update_size: int | None = None

    @property
    def name(self) -> str:
        if isinstance(self.about, Limit):
            name = self.about.name
        elif isinstance(self.about, Check):
            name = f"failed check '{self.about.name}'"
        else:
            name = _CONDITION_NAMES.get(self.about, self.about)
        return f"{name}, size {self.update_size}" if self.update_size else name

    @property
    def detail(self) -> str:
        """What was found, and what to do about it."""
        words = advice(self.remedies)
        return f"{self.found.removesuffix('.')}. {words}" if words else self.found


@dataclass(frozen=True)
class FileCheck:
    """Which file was found to be the audited one, or why none was."""

    checked: str | None
    sha256: str | None  # of the audited file, if the report has one
    detail: str

    @classmethod
    def skipped(cls, reason: str, sha256: str | None = None) -> Self:
        return cls(None, sha256, f"No file was checked: {reason}")


@dataclass(frozen=True)
class AttackKind:
    """One kind of attack that a reviewer may ask about."""

    name: str
    ran: bool
    detail: str


@dataclass(frozen=True)
class Override:
    """An option of a policy file that one run replaced. A value is None where the option is not set."""

    option: str
    in_file: Any
    used: Any
    is_looser: bool | None  # None if it is neither looser nor stricter


@dataclass(frozen=True)
class Attempt:
    """One report held to one set of limits. Doing that again later is the same attempt."""

    date: str = field(compare=False)
    outcome: Outcome
    seed: int
    policy: dict[str, Any]
    model_sha256: str
    evidence_sha256: str  # of the report, less what says where and how it was run


@dataclass(frozen=True)
class Record:
    """What a person who signs the verdict needs besides its findings."""

    date: str  # in UTC
    policy: dict[str, Any]
    tests: tuple[AttackKind, ...]
    data: str
    data_sha256: str | None
    report_sha256: str | None  # of report.json, if it was read from a file
    versions: dict[str, str]  # of the run that made the report
    gate_version: str
    about: dict[str, str]
    model: str  # for a reader who knows no specs
    records: int  # members and non-members
    persons: int | None  # if a column names them
    members: dict[str, int]  # of the audited model, for each population that can be counted
    seed: int
    skipped: dict[str, str]  # attacks, with the reason
    policy_file: str | None
    policy_sha256: str | None
    overrides: tuple[Override, ...]
    earlier_attempts: tuple[Attempt, ...] = ()  # on the same model
    caveats: tuple[str, ...] = ()

    @property
    def has_persons(self) -> bool:
        """Whether some people have several rows."""
        return bool(self.persons and self.persons < self.records)


@dataclass(frozen=True)
class Verdict:
    """True only if it passed."""

    subject: str
    findings: tuple[Finding, ...]
    remarks: tuple[str, ...] = ()  # what a reader should know, whatever the outcome
    covers: str = "nothing."
    file: FileCheck = FileCheck.skipped("only the report's figures were judged.")  # noqa: RUF009
    record: Record | None = None
    alerts: tuple[str, ...] = ()  # on how it was reached: an overridden policy, or earlier attempts
    command: str | None = None  # that searches for a model like it which passes

    @classmethod
    def not_reached(cls, subject: str, cause: str) -> Self:
        """What stands in a verdict's files when the gate could not judge."""
        finding = Finding("input", "undecided", cause, ("mend-cause",))
        return cls(subject, (finding,), file=FileCheck.skipped("the gate did not finish."))

    @property
    def outcome(self) -> Outcome:
        outcomes = {finding.outcome for finding in self.findings}
        if "fail" in outcomes:
            return "fail"
        return "pass" if outcomes == {"pass"} else "undecided"

    @property
    def passed(self) -> bool:
        return self.outcome == "pass"

    @property
    def basis(self) -> Basis | None:
        """What a pass rests on. No guarantee speaks of utility, so its limits do not count."""
        if not self.passed:
            return None
        proved = {
            finding.is_proved
            for finding in self.findings
            if isinstance(finding.about, Limit) and finding.about.option not in get_args(UtilityOption)
        }
        if not proved:
            return "no limit on leakage"
        if all(proved):
            return "proved"
        return "partly proved" if any(proved) else "attacks failed"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    @property
    def conclusion(self) -> str:
        return f"{self.outcome.upper()}: {self.subject} {_CLOSING[self.outcome]}."

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{finding.outcome.upper():<10} {finding.name}: {finding.detail}" for finding in self.findings]
        lines += [f"{'NOTE':<10} {remark}" for remark in (*self.alerts, *self.remarks)]
        lines.append(f"{'COVERS':<10} {self.covers}")
        lines.append(f"{'FILE':<10} {self.file.detail}")
        if self.command:
            lines.append(f"{'NEXT':<10} To search for a model like it that passes, run: {self.command}")
        lines.append(self.conclusion)
        return "\n".join(lines)
