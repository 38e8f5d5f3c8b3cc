"""verdict.html: the verdict in everyday words, for a person who signs it, and an appendix for one who checks it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from privguard.report.schema import EXPOSED, PERSONS, TYPICAL
from privguard.report.templates import render_template
from privguard.settings.about import TITLES
from privguard.verdict.findings import Finding, Limit, Outcome, Record, Verdict
from privguard.verdict.record.chart import Chart, chart
from privguard.verdict.record.history import ENDINGS
from privguard.verdict.record.limits import key_name, spelled
from privguard.verdict.record.wording import Wording, basis_in_words, interval_in_words, is_ceiling, is_floor, wording
from privguard.verdict.remedies import Remedy, advice

_SEVERITY: tuple[Outcome, ...] = ("pass", "undecided", "fail")
# For the remedies that go without saying on the console.
_STEPS: dict[Remedy, str] = {
    "any-defense": "Train it again with a stronger defense.",
    "raise-utility": "Improve the model, or use a milder defense.",
    "smaller-budget": "Train it again with a smaller epsilon or delta.",
}
_MEND = "Mend the cause, and run the audit and the gate again."


@dataclass(frozen=True)
class Row:
    number: int
    finding: Finding
    words: Wording
    chart: Chart | None

    @property
    def status(self) -> str:
        if self.finding.outcome == "pass":
            return "Proved" if self.finding.is_proved else "Met"
        return "Not met" if self.finding.outcome == "fail" else "Undecided"

    @property
    def reason(self) -> str | None:
        """The finding's own words, where the drawing does not explain its outcome."""
        about, figure = self.finding.about, self.finding.figure
        if not (figure and isinstance(about, Limit)):
            return None if about == "attacks" else self.finding.found  # that one is a list of their names
        is_within = figure.low >= figure.limit if is_floor(about) else figure.high <= figure.limit
        return self.finding.found if is_within and self.finding.outcome != "pass" else None


def as_html(verdict: Verdict) -> str:
    record = verdict.record
    rows = _rows(verdict)
    return render_template(
        "verdict.html",
        verdict=verdict,
        record=record,
        title=record.about.get("name", record.model) if record else verdict.subject,
        opening=opening(verdict),
        basis=basis_in_words(verdict),
        facts=_facts(verdict, record) if record else {},
        rows=rows,
        steps=_steps(rows, verdict.outcome),
        fpr=next((about.fpr for about in _limits(verdict.findings) if about.fpr), None),
        has_exposed=any(about.population == EXPOSED for about in _limits(verdict.findings)),
        endings=ENDINGS,
        key_name=key_name,
        spelled=spelled,
        limits_in_words=_limits_in_words,
    )


def opening(verdict: Verdict) -> list[str]:
    """What is learned of everyone, and the worst finding of all. One that decides the verdict comes first."""
    on_everyone = [finding for finding in verdict.findings if _is_on_everyone(finding) and finding.figure]
    chosen = [max(findings, key=_severity) for findings in (on_everyone, verdict.findings) if findings]
    chosen.sort(key=lambda finding: finding.outcome != verdict.outcome)
    return list(dict.fromkeys(_in_full(finding, verdict.record) for finding in chosen))


def _in_full(finding: Finding, record: Record | None) -> str:
    words, about, figure = wording(finding, record), finding.about, finding.figure
    sentences = [f"{words.subject} {words.predicate}."]
    if figure and isinstance(about, Limit) and figure.low < figure.high and not is_ceiling(finding):
        sentences.append(f"The true figure is likely {interval_in_words(about, figure)}.")
    return " ".join([*sentences, words.beside]).strip()


def _is_attack(finding: Finding) -> bool:
    return isinstance(finding.about, Limit) and finding.about.access is not None


def _is_on_everyone(finding: Finding) -> bool:
    about = finding.about
    return isinstance(about, Limit) and about.measure == "tpr" and about.population in (TYPICAL, PERSONS)


def _severity(finding: Finding) -> tuple[int, bool, float, bool]:
    """By outcome. Then attacks come first, by how much of their limit they take, and then those on the file."""
    figure = finding.figure
    taken = figure.value / figure.limit if figure and figure.limit > 0 and _is_attack(finding) else 0
    has_file = isinstance(finding.about, Limit) and finding.about.access == "file"
    return _SEVERITY.index(finding.outcome), _is_attack(finding), taken, has_file


def _limits(findings: Sequence[Finding]) -> list[Limit]:
    return [finding.about for finding in findings if isinstance(finding.about, Limit)]


def _rows(verdict: Verdict) -> list[Row]:
    """Those with one subject follow each other."""
    worded = [(finding, wording(finding, verdict.record)) for finding in verdict.findings]
    subjects = [words.subject for _, words in worded]
    worded.sort(key=lambda pair: subjects.index(pair[1].subject))
    return [
        Row(number, finding, words, chart(finding, verdict.findings))
        for number, (finding, words) in enumerate(worded, 1)
    ]


def _steps(rows: Sequence[Row], outcome: Outcome) -> dict[str, list[int]]:
    """Each piece of advice once, with the rows that it is for. After a failure, more evidence is of no use."""
    steps: dict[str, list[int]] = {}
    for row in rows:
        is_moot = row.finding.outcome != outcome and isinstance(row.finding.about, Limit)
        if row.finding.outcome != "pass" and not is_moot:
            remedies = row.finding.remedies
            step = advice(remedies) or next((_STEPS[remedy] for remedy in remedies if remedy in _STEPS), _MEND)
            steps.setdefault(step, []).append(row.number)
    return steps


def _facts(verdict: Verdict, record: Record) -> dict[str, str]:
    facts = {"Model": record.model} if "name" in record.about else {}
    facts |= {title: record.about[key] for key, title in TITLES.items() if key in record.about and key != "name"}
    facts["Data"] = f"{record.data}. {_size(record)}"
    facts["Limits"] = "Set for this run, with no policy file"
    if record.policy_file:
        facts["Limits"] = f"From {record.policy_file}" + (", but overridden" if record.overrides else "")
    earlier = len(record.earlier_attempts)
    facts["Judged on"] = f"{record.date[:10]}. Earlier attempts on this folder's record: {earlier or 'none'}."
    if not verdict.file.checked:
        facts["File"] = "No model's file was checked against this verdict."
    return facts


def _size(record: Record) -> str:
    if record.has_persons:
        return f"The test used {record.records:,} records of {record.persons:,} people."
    return f"The test used the records of {record.records:,} people."


def _limits_in_words(limits: dict[str, Any]) -> str:
    return ", ".join(f"{key_name(option)} {spelled(option, value)}" for option, value in limits.items())
