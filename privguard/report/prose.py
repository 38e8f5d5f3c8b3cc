"""A membership report in plain words."""

import math

from privguard.report.schema import Check, MembershipReport, Point, fpr_key
from privguard.report.text import percent
from privguard.report.tradeoff import worst_view
from privguard.stats.estimate import Estimate
from privguard.verdict.limits import evidence_findings

_WHO = {
    "typical records": "members",
    "canaries": "planted worst-case records",
    "persons": "people in the training data",
}


def _out_of(fpr: float) -> int:
    return 10 ** max(2, math.ceil(-math.log10(fpr) - 1e-9))


def _found(tpr: Estimate, fpr: float, view: str) -> str:
    return f"{tpr.value * _out_of(fpr):,.0f} in {_out_of(fpr):,} {_WHO[view]}"


def _attacker(fpr: float) -> str:
    return f"attacker who wrongly accuses {fpr * _out_of(fpr):g} in {_out_of(fpr):,} outsiders identifies"


def _measured_fpr(report: MembershipReport, point: Point) -> float | None:
    return next((fpr for fpr in (report.fpr, 0.1) if worst_view(point, fpr)), None)


def audit_summary(report: MembershipReport) -> str:
    point = report.point()
    if point.broken:
        return f"Nothing can be said of this model's privacy: {point.broken}."
    fpr = _measured_fpr(report, point)
    if not (fpr and (worst := worst_view(point, fpr))):
        return "There are too few non-members to measure this model's leakage. That does not mean that it is safe."
    view, tpr = worst
    faulty = "This audit has faults, so the true figure may be far from what follows. " * bool(doubts(report))
    interval = f"95% interval {percent(tpr.low)} to {percent(tpr.high)}"
    return f"{faulty}An {_attacker(fpr)} {_found(tpr, fpr, view)} ({interval}).{_most_exposed(report, point)}"


def _most_exposed(report: MembershipReport, point: Point) -> str:
    """A sentence on the subgroup that bears most of the leak, if it clearly bears more than its share."""
    exposed, overall = point.most_exposed(), point.typical.tpr.get(fpr_key(report.fpr))
    if not (exposed and overall and exposed[2].low > overall.value):
        return ""
    found = _found(exposed[2], report.fpr, "typical records")
    return f" Where {exposed[0]} is {exposed[1]}, the same attacker identifies {found}."


def _accuracy(report: MembershipReport, accuracy: Estimate) -> str:
    if (report.data.majority_share or 0) < 0.5:
        return f"The model is {percent(accuracy.value)} accurate."
    guessing = percent(report.data.majority_share or 0)
    return (
        f"The model is {percent(accuracy.value)} accurate, where always guessing the commonest class gets {guessing}."
    )


def _point_in_words(report: MembershipReport, point: Point) -> list[str]:
    fpr = _measured_fpr(report, point)
    if fpr is None or point.accuracy is None:
        return []
    found = [_found(tpr, fpr, view) for view, leakage in point.views() if (tpr := leakage.tpr[fpr_key(fpr)])]
    setting = "With no defense" if point.defense == "none" else f"With {point.defense}"
    return [f"{setting}, an {_attacker(fpr)} {', and '.join(found)}. {_accuracy(report, point.accuracy)}"]


def answer(report: MembershipReport) -> list[str]:
    """The opening paragraphs."""
    meaning = (
        "A member is a record that the model was trained on, and an outsider is one that it was not. An attacker who "
        "learns nothing from the model finds members no more often than they accuse outsiders."
    )
    if report.kind == "audit":
        accuracy = report.point().accuracy
        return [report.summary, *([_accuracy(report, accuracy)] if accuracy else []), meaning]
    told = [
        line
        for name in dict.fromkeys(["none", report.recommended or "none"])
        for line in _point_in_words(report, report.point(name))
    ]
    return [*told, report.summary, meaning]


def doubts(report: MembershipReport) -> list[str]:
    """What keeps every point from passing a gate, whatever its limits."""
    each = [[f"{found.name}: {found.detail}" for found in evidence_findings(report, point)] for point in report.points]
    return each[0] if all(each) else []


def all_checks(report: MembershipReport) -> list[Check]:
    several = len(report.points) > 1
    checks = list(report.checks)
    if report.kind == "compare":
        broken = "; ".join(f"{point.defense}: {point.broken}" for point in report.points if point.broken)
        checks.append(
            Check(name="working models", passed=not broken, detail=broken or "None diverged or predicts one class.")
        )
    for point in report.points:
        checks += [
            check.model_copy(update={"name": check.name + f", {point.defense}" * several}) for check in point.checks
        ]
    return checks


def scope(report: MembershipReport) -> tuple[list[str], list[str]]:
    """What was tested, and what was not."""
    ran = list(dict.fromkeys(name for point in report.points for name in point.typical.attacks))
    kinds = list(dict.fromkeys(kind for point in report.points if point.canaries for kind in point.canaries.kinds))
    tested = [
        "Whether someone who holds a record, can query the model, "
        "and can train similar models can tell if that record was trained on.",
        f"The attacks {', '.join(name for name in ran if '/' not in name) or '(none)'}, "
        f"with {report.references} reference "
        "models behind each target. The strongest one counts.",
    ]
    untested = [
        "Attacks that read the weights, or that rebuild or infer the contents of a record.",
        "Attacks stronger than these. A low figure is evidence, not proof; "
        "only differential privacy gives a guarantee.",
        "What later updates of the model give away.",
        *(f"The {name} attack: {why}." for name, why in report.skipped.items()),
    ]
    if report.beyond_queries:
        untested.insert(0, f"The model's files: {report.beyond_queries}.")
    if any("/" in name for name in ran):
        tested.append("Repeating a query, to average random noise away.")
    if kinds:
        tested.append(f"Planted worst-case records, called canaries: {', '.join(kinds)}.")
    else:
        untested.append(
            "The most exposed individuals. The figures are averages over all members, and unusual records leak more."
        )
    if any(point.persons for point in report.points):
        tested.append("Each person's rows together, as well as single rows.")
    elif report.data.persons is None:
        untested.append("People with several rows. Each row was taken to be a different person.")
    if report.kind == "compare":
        untested.append(
            "The model that will be released. Each model here saw about 40% of the records; audit the final one."
        )
    return tested, untested


def glossary(report: MembershipReport) -> dict[str, str]:
    """The page's terms, for a reader from outside the field."""
    terms = {
        "TPR, FPR": "True- and false-positive rate: the shares of members found and of outsiders wrongly accused.",
        "Typical records": "The data's own records, as opposed to planted ones.",
        "Reference models": "Models that the attacker trains in the same way, to learn what to expect of each record.",
        "loss, shadow": "Simple attacks that look only at how sure the model is.",
        "rmia, lira": "Attacks that compare the model's answer on a record with the reference models' answers on it. "
        "Their offline forms use only references that never saw the record.",
        "learned": "An attack that combines all of this evidence. It is usually the strongest.",
    }
    if len(report.points) > 1:
        terms["Pareto front"] = "The choices that no other beats on both accuracy and leakage."
    if any(point.guarantee for point in report.points):
        terms["Epsilon, delta"] = (
            "The terms of differential privacy, a proof that no attack learns much about any one record. Smaller is "
            "stronger. The accountant (prv or rdp) is the method that computed them."
        )
    return terms
