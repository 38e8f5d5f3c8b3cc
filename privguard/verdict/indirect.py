"""What may decide a limit in place of a model's own trials: a guarantee, further targets, or canaries.

And what keeps a figure for the most exposed records, which is mostly that of other models, from deciding one.
"""

from dataclasses import replace

from privguard.report.schema import CANARIES, EXPOSED, FROM_FILE, Leakage, MembershipReport, Point, fpr_key, needs_file
from privguard.report.text import percent, percents, rate
from privguard.stats.estimate import Estimate
from privguard.verdict.bounds import stated
from privguard.verdict.findings import Figure, Finding, Limit
from privguard.verdict.remedies import More, Remedy

FEWEST_REFERENCES = 4  # for a pass. With no more, canaries or a guarantee must speak for the most exposed records
FEWEST_PAIRS = 4  # of references for two releases: to calibrate on, and so for a pass


def by_guarantee(finding: Finding, most: float, limit: float) -> Finding:
    """The ceiling is an upper bound too, and takes no trials."""
    if finding.outcome == "fail" or most > limit:
        return finding
    if finding.outcome == "pass":
        return replace(finding, is_proved=True)
    found = f"at most {percent(most)} by the guarantee, against a limit of {rate(limit)}"
    return Finding(finding.about, "pass", found, figure=Figure(most, 0, most, limit), is_proved=True)


def by_further_targets(finding: Finding, leakage: Leakage, limit: float) -> Finding:
    """Where the hold-out is too small, models that were trained in the same way lend their trials.

    The model's own must agree with theirs. Its AUC shows a difference on far fewer records than its TPR does.
    """
    about, theirs = finding.about, leakage.references
    assert isinstance(about, Limit)
    if finding.outcome != "undecided" or theirs is None or theirs.auc is None or leakage.auc is None:
        return finding
    estimate = theirs.tpr.get(fpr_key(about.fpr)) if about.fpr else theirs.auc
    if estimate is None or estimate.high > limit:
        return finding
    own = finding.figure
    if leakage.auc.low > theirs.auc.high or (own and (own.value > limit or own.low > estimate.high)):
        found = f"{finding.found} It leaks more than models that were trained like it, so they cannot speak for it."
        return replace(finding, found=found, remedies=("more-hold-out",))
    within = rate(limit) if about.fpr else limit
    found = f"{stated(estimate, about)} in models trained like it, against a limit of {within}"
    found += f". The hold-out is too small to decide, and reads {stated(_estimate(own), about)}" if own else ""
    return Finding(about, "pass", found, figure=Figure(estimate.value, estimate.low, estimate.high, limit))


def _estimate(figure: Figure) -> Estimate:
    return Estimate(value=figure.value, low=figure.low, high=figure.high)


def canary_bound(point: Point, view: str, fpr: float) -> Estimate | None:
    """In an audit, what the canaries in its references read, for an attacker with the access of that view."""
    cell = point.view(FROM_FILE[CANARIES] if needs_file(view) else CANARIES)
    return cell.tpr.get(fpr_key(fpr)) if cell else None


def by_canaries(finding: Finding, bound: Estimate, limit: float) -> Finding:
    """For the most exposed records. The bound is generous, so it can pass a model and cannot fail one."""
    if finding.outcome == "fail":
        return finding
    if bound.high > limit:
        found = f"canaries in the references read {percents(bound)}, which does not bound it within {rate(limit)}."
        return Finding(finding.about, "undecided", found, ("more-references",), finding.figure)
    found = f"at most {percent(bound.high)} by canaries in the references, against a limit of {rate(limit)}"
    return Finding(finding.about, "pass", found, figure=Figure(bound.high, 0, bound.high, limit))


def unless_too_few_references(finding: Finding, report: MembershipReport) -> Finding:
    """An audit's pick the most exposed records badly, so the figure can read a third of the true one."""
    is_on_exposed = isinstance(finding.about, Limit) and finding.about.population == EXPOSED
    if not (finding.outcome == "pass" and is_on_exposed and report.kind == "audit"):
        return finding
    if report.references > FEWEST_REFERENCES:
        return finding
    found = f"{finding.found}, but {report.references} references cannot pick out the most exposed records."
    return replace(finding, outcome="undecided", found=found, remedies=(more_references(report),))


def more_references(report: MembershipReport) -> Remedy:
    """Those of saved predictions are the user's to train."""
    return More("references") if report.kind == "compare" or report.config.get("predictions") else "more-references"


def undiluted(finding: Finding, leakage: Leakage, limit: float, fpr: float) -> Finding:
    """Where `joint` was measured on more than the most exposed records, all that it found may be among those."""
    joint = [figures for label, figures in leakage.attacks.items() if label.startswith("joint")]
    bounds = [fpr + (tpr.high - fpr) * one.dilution for one in joint if (tpr := one.tpr.get(fpr_key(fpr)))]
    if finding.outcome != "pass" or max(bounds, default=0) <= limit:
        return finding
    found = f"{finding.found}, but the joint attack was spread over more records, and may find more among the top 1%."
    return replace(finding, outcome="undecided", found=found, remedies=(More("trials"),))
