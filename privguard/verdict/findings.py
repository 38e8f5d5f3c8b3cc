"""A verdict, and the findings that it rests on."""

from dataclasses import dataclass
from typing import Any, Literal, Self

Outcome = Literal["pass", "fail", "undecided"]
EXIT_CODES: dict[Outcome, int] = {"pass": 0, "fail": 1, "undecided": 3}
_CLOSING: dict[Outcome, str] = {
    "pass": "meets the policy",
    "fail": "may not be released",
    "undecided": "is not cleared for release",
}


@dataclass(frozen=True)
class Figure:
    """A measured value, its 95% interval, and the limit that it was held to."""

    value: float
    low: float
    high: float
    limit: float


@dataclass(frozen=True)
class Finding:
    """One limit or one condition on the evidence. When undecided, `detail` says what would decide it."""

    name: str
    outcome: Outcome
    detail: str
    figure: Figure | None = None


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


@dataclass(frozen=True)
class Verdict:
    """True only if it passed."""

    subject: str
    findings: tuple[Finding, ...]
    remarks: tuple[str, ...] = ()  # what a reader should know, whatever the outcome
    covers: str = "nothing."
    file: FileCheck = FileCheck.skipped("only the report's figures were judged.")  # noqa: RUF009
    record: Record | None = None

    @classmethod
    def not_reached(cls, subject: str, cause: str) -> Self:
        """What stands in a verdict's files when the gate could not judge."""
        finding = Finding("input", "undecided", cause)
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
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]

    @property
    def conclusion(self) -> str:
        return f"{self.outcome.upper()}: {self.subject} {_CLOSING[self.outcome]}."

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [f"{finding.outcome.upper():<10} {finding.name}: {finding.detail}" for finding in self.findings]
        lines += [f"{'NOTE':<10} {remark}" for remark in self.remarks]
        lines.append(f"{'COVERS':<10} {self.covers}")
        lines.append(f"{'FILE':<10} {self.file.detail}")
        lines.append(self.conclusion)
        return "\n".join(lines)
