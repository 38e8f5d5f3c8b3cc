"""Holding a report to a policy. A limit passes on its confidence bound, and nothing passes on missing evidence."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from privguard.errors import InputError, unknown
from privguard.report.schema import DP_CLAIM, Check, Leakage, MembershipReport, Point, Report, fpr_key, same_spec
from privguard.report.text import decimals, percents, rate
from privguard.report.updates.schema import UpdatesReport
from privguard.stats.estimate import Estimate, non_members_needed
from privguard.verdict.policy import LIMITS, Finding, Policy, Verdict

FEWEST_REFERENCES = 4


def judge(report: Report, policy: Policy) -> Verdict:
    on_privacy = any(getattr(policy, limit) for limit in LIMITS if limit != "min_accuracy")
    remarks = ["The policy sets no limit on leakage, so this says nothing of privacy."] * (not on_privacy)
    if isinstance(report, UpdatesReport):
        findings = tuple(_updates(report, policy))
        return Verdict(
            f"{_subject(report, policy.defense or report.points[0].defense)} under updates", findings, (*remarks,)
        )
    assert isinstance(report, MembershipReport)
    if policy.max_gain or policy.update_size:
        raise InputError(f"--max-gain and --update-size are for updates reports, and this one is from {report.kind}.")
    point = report.point(policy.defense)
    limits, faults = list(_membership(report, point, policy)), list(evidence_findings(report, point))
    if faults:  # a low figure from faulty evidence must not be shown in green
        limits = [
            Finding(own.name, "undecided", f"{own.detail}, on faulty evidence.") if own.outcome == "pass" else own
            for own in limits
        ]
    exposed = point.most_exposed()
    if exposed and policy.max_tpr and not policy.max_subgroup_tpr and exposed[2].value > policy.max_tpr:
        column, name, found = exposed
        remarks.append(
            f"Where {column} is {name}, {percents(found)} of members are found. --max-subgroup-tpr limits that."
        )
    return Verdict(_subject(report, point.defense), (*faults, *limits), (*remarks,))


def _subject(report: Report, defense: str) -> str:
    return report.model + f" with {defense}" * (defense != "none")


def _bounded(
    name: str,
    estimate: Estimate,
    limit: float,
    show: Callable[[Estimate], str],
    remedy: Callable[[float], str],
    at_most: bool = True,
) -> Finding:
    """`remedy` is told by what factor the data would have to grow, as intervals narrow with its square root."""
    sign = 1 if at_most else -1
    safe_end, unsafe_end = (estimate.low, estimate.high)[::sign]
    stated = f"{show(estimate)} against a limit of {limit if show is decimals else rate(limit)}"
    if sign * unsafe_end <= sign * limit:
        return Finding(name, "pass", stated)
    if sign * safe_end > sign * limit:
        return Finding(name, "fail", stated)
    reach = estimate.high - estimate.value if estimate.value < limit else estimate.value - estimate.low
    growth = (reach / max(abs(limit - estimate.value), 1e-9)) ** 2
    advice = remedy(growth) if growth < 100 else "It is so near the limit that more data is unlikely to decide it."
    return Finding(name, "undecided", f"{stated}, which lies inside the interval. {advice}")


def _about(count: float) -> str:
    return f"{float(f'{max(count, 1):.2g}'):,.0f}"


def _more(what: str) -> Callable[[float], str]:
    return lambda growth: f"About {max(growth, 1.1):.1f} times as many {what} would decide it."


def _strongest(headline: Estimate | None, each: Sequence[Estimate | None]) -> Estimate | None:
    """The headline, which no single attack's upper bound may exceed."""
    known = [estimate for estimate in each if estimate]
    if headline is None or not known:
        return None
    value, high = (max(getattr(estimate, end) for estimate in (headline, *known)) for end in ("value", "high"))
    return Estimate(value=value, low=headline.low, high=high)


def _leakage(view: str, leakage: Leakage, policy: Policy, kind: str) -> Iterator[Finding]:
    def remedy(growth: float) -> str:
        if kind == "compare":
            return _more("canary trials (--models, or more records)" if view == "canaries" else "records")(growth)
        more = _about(leakage.non_members * (growth - 1))
        few_members = f", and {_about(leakage.members * (growth - 1))} more members," * (
            leakage.members < leakage.non_members
        )
        return f"About {more} more non-members{few_members} would decide it."

    attacks, key = leakage.attacks.values(), fpr_key(policy.fpr)
    if policy.max_tpr:
        name, needed = f"TPR at {rate(policy.fpr)} FPR, {view}", non_members_needed(policy.fpr)
        if tpr := _strongest(leakage.tpr.get(key), [attack.tpr.get(key) for attack in attacks]):
            yield _bounded(name, tpr, policy.max_tpr, percents, remedy)
        elif key not in leakage.tpr:
            yield Finding(name, "undecided", f"not in the report. Run {kind} again with --fpr {rate(policy.fpr)}.")
        else:
            more = max(needed - leakage.non_members, 1)
            how = " Raise --models." if kind == "compare" else " For a bundle, raise train's --holdout."
            yield Finding(
                name, "undecided", f"too little data. This FPR takes {needed:,} non-members, {more:,} more.{how}"
            )
    if policy.max_auc:
        if auc := _strongest(leakage.auc, [attack.auc for attack in attacks]):
            yield _bounded(f"AUC, {view}", auc, policy.max_auc, decimals, remedy)
        else:
            yield Finding(f"AUC, {view}", "undecided", "not measured. It takes both members and non-members.")


def _epsilon(name: str, epsilon: float | None, claim: Any, policy: Policy) -> Finding:
    """`claim` is the point's guarantee. An epsilon means nothing without its delta."""
    if epsilon is None or claim is None:
        return Finding(name, "fail", "the model has no differential privacy guarantee. Train it with dp-sgd.")
    spent, limit = max(epsilon, claim.epsilon), policy.max_epsilon or 0
    stated = (
        f"{math.ceil(spent * 1e3) / 1e3:g} at delta {claim.delta:g}, "
        f"against a limit of {limit:g} at {policy.max_delta:g}"
    )
    return Finding(name, "pass" if spent <= limit and claim.delta <= policy.max_delta else "fail", stated)


def _accuracy(name: str, accuracy: Estimate | None, limit: float) -> Finding:
    if accuracy is None:
        return Finding(name, "undecided", "not measured. It takes held-out records.")
    return _bounded(name, accuracy, limit, percents, _more("held-out records"), at_most=False)


def _subgroups(report: MembershipReport, point: Point, policy: Policy, limit: float) -> Iterator[Finding]:
    found = [
        (f"{part.column} {own.name}", own.found) for part in point.breakdowns for own in part.subgroups if own.found
    ]
    if not found or policy.fpr != report.fpr:
        yield Finding(
            "TPR by subgroup",
            "undecided",
            f"not measured at {rate(policy.fpr)} FPR. It must be the first --fpr of a run with enough non-members.",
        )
        return
    name, worst = max(found, key=lambda own: (own[1].low > limit, own[1].high))
    yield _bounded(f"TPR at {rate(policy.fpr)} FPR, {name}", worst, limit, percents, _more("records"))
    if withheld := sum(part.withheld for part in point.breakdowns):
        yield Finding(
            "TPR by subgroup", "undecided", f"subgroups too small to report: {withheld:,}. Merge them, or add records."
        )


def _membership(report: MembershipReport, point: Point, policy: Policy) -> Iterator[Finding]:
    for view, leakage in () if point.broken else point.views():
        yield from _leakage(view, leakage, policy, report.kind)
    if policy.max_subgroup_tpr and not point.broken:
        yield from _subgroups(report, point, policy, policy.max_subgroup_tpr)
    if policy.max_epsilon and point.guarantee and point.guarantee.unit == "record" and point.persons:
        yield Finding(
            "epsilon",
            "fail",
            "the guarantee is per row, and people have several rows. Train with --one-row-per-person.",
        )
    elif policy.max_epsilon:
        yield _epsilon("epsilon", point.epsilon, point.guarantee, policy)
    if report.beyond_queries and not policy.queries_only:
        detail = (
            f"{report.beyond_queries}, and only queries were attacked. If its files are never shared, "
            "add --queries-only."
        )
        yield Finding("the model's files", "undecided", detail)
    if policy.min_accuracy:
        yield _accuracy("accuracy", point.accuracy, policy.min_accuracy)


def _failed(checks: Sequence[Check], where: str = "") -> Iterator[Finding]:
    for check in checks:
        if not check.passed:
            yield Finding(
                f"failed check '{check.name}'{where}", "fail" if check.name == DP_CLAIM else "undecided", check.detail
            )


def evidence_findings(report: MembershipReport, point: Point) -> Iterator[Finding]:
    yield from _failed([*report.checks, *point.checks])
    ran = point.typical.attacks.keys()
    if point.broken:
        yield Finding("model", "undecided", f"it is broken, not private: {point.broken}. Mend its training.")
    elif report.references < FEWEST_REFERENCES:
        detail = f"{report.references} behind the target. With under {FEWEST_REFERENCES}, attacks miss large leaks."
        yield Finding("reference models", "undecided", f"{detail} Add more, each trained on half of the records.")
    elif not ("learned" in ran or {"rmia", "lira"} <= ran):
        why = report.skipped.get("learned", "leave --attack out")
        yield Finding(
            "attacks",
            "undecided",
            f"only {', '.join(ran) or 'none'} ran. A pass takes learned, or rmia and lira: {why}.",
        )
    elif report.kind == "compare" and point.canaries is None:
        yield Finding("canaries", "undecided", "none were measured. Run compare again.")
    elif report.kind == "audit" and not report.checks:
        yield Finding("checks", "undecided", "the audit was not checked. Run it again.")


def _updates(report: UpdatesReport, policy: Policy) -> Iterator[Finding]:
    """Every update size of one defense must meet the limits, unless the policy picks a size."""
    if policy.max_tpr or policy.max_auc or policy.max_subgroup_tpr:
        raise InputError("An updates report is gated with --max-gain, not --max-tpr or --max-auc.")
    defenses = list(dict.fromkeys(point.defense for point in report.points))
    if policy.defense is None and len(defenses) > 1:
        raise InputError(f"This report has several defenses. Pick one with --defense: {', '.join(defenses)}.")
    points = [point for point in report.points if same_spec(point.defense, policy.defense or defenses[0])]
    if not points:
        raise unknown("point", policy.defense or "", defenses)
    points = [point for point in points if policy.update_size in (None, point.update_size)]
    if not points:
        raise InputError(f"The report has no update of size {policy.update_size} under that defense.")
    yield from _failed(report.checks)
    for name in policy.max_gain.keys() - {"*", *(name for point in points for name in point.attacks)}:
        yield Finding(f"gain of {name}", "undecided", "no such attack ran at these update sizes.")
    for point in points:
        where = f", size {point.update_size}"
        yield from _failed(point.checks, where)
        if point.broken or not point.attacks:
            yield Finding(
                "model" + where, "undecided", f"it is broken, not private: {point.broken or 'no attack ran'}."
            )
        for name, figures in point.attacks.items():
            limit = policy.max_gain.get(name, policy.max_gain.get("*"))
            if limit and figures.gain:
                yield _bounded(f"gain of {name}{where}", figures.gain, limit, percents, _more("target updates"))
            elif limit:
                yield Finding(f"gain of {name}{where}", "undecided", "too few target updates to measure it.")
            columns = [(column.gain, column.column) for column in figures.columns if column.gain]
            if limit and columns:  # one column can be given away while the mean over all of them is low
                gain, column = max(columns, key=lambda own: (own[0].low > limit, own[0].high))
                yield _bounded(f"gain of {name} on {column}{where}", gain, limit, percents, _more("target updates"))
        if policy.max_epsilon and point.guarantee and (report.data.persons or math.inf) < (report.data.used or 0):
            yield Finding("epsilon" + where, "fail", "the guarantee is per row, and people have several rows.")
        elif policy.max_epsilon:
            yield _epsilon("epsilon" + where, point.epsilon, point.guarantee, policy)
        if policy.min_accuracy:
            yield _accuracy("accuracy" + where, point.accuracy, policy.min_accuracy)
        if policy.min_accuracy and point.accuracy_later:
            yield _accuracy("accuracy after many updates" + where, point.accuracy_later, policy.min_accuracy)
