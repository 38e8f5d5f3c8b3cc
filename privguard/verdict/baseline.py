"""Holding a release to the one before."""

from collections.abc import Iterator
from pathlib import Path

from privguard.errors import InputError
from privguard.report.reading import load_report, report_file
from privguard.report.schema import (
    EXPOSED,
    POPULATION,
    SHORT_NAMES,
    TYPICAL,
    MembershipReport,
    Point,
    fpr_key,
    needs_file,
)
from privguard.report.text import percents
from privguard.settings.policy import Policy
from privguard.verdict.evidence import evidence_findings
from privguard.verdict.findings import Figure, Finding, Limit
from privguard.verdict.leakage import doubt_on_file


def check_is_earlier(policy: Policy, report: Path) -> None:
    """`report` is this release's file, which may not be written yet."""
    if policy.baseline and report_file(policy.baseline).resolve() == report.resolve():
        raise InputError(
            "--baseline is where this release's own report goes, so the model would be held to itself. "
            "Keep a copy of the earlier report elsewhere, and name that."
        )


def baseline_findings(report: MembershipReport, point: Point, policy: Policy) -> Iterator[Finding]:
    """Leakage has clearly risen where the whole interval is above the whole of the earlier one."""
    if policy.baseline is None or point.broken:
        return
    earlier = load_report(policy.baseline)
    if not isinstance(earlier, MembershipReport):
        raise InputError("--baseline takes a report from audit or compare.")
    if earlier.task != report.task:
        raise InputError(f"The baseline is a report on {earlier.task}, so it is no earlier release of this model.")
    before = earlier.point(point.defense if len(earlier.points) > 1 else None)
    if faults := evidence_findings(earlier, before):
        yield Finding("baseline", "undecided", f"its own evidence is faulty ({faults[0].name}).", ("audit-baseline",))
        return
    key = fpr_key(policy.fpr)
    then = {view: leakage.tpr.get(key) for view, leakage in before.views()}
    doubt = doubt_on_file(report, point, policy)
    for view in SHORT_NAMES:
        leakage = point.view(view)
        if leakage is None and (view not in then or POPULATION[view] not in (TYPICAL, EXPOSED)):
            continue  # the data has no such population
        has_own_limit = view not in then and policy.max_tpr
        if has_own_limit or (needs_file(view) and (policy.queries_only or not report.has_file)):
            continue
        about = Limit("baseline", "tpr", view, policy.fpr)
        now, was = leakage.tpr.get(key) if leakage else None, then.get(view)
        if not (now and was):
            yield Finding(about, "undecided", "one of the two was not measured at this FPR.", ("mend-cause",))
            continue
        found = f"{percents(now)}, and {percents(was)} before, on {earlier.data.name}"
        figure = Figure(now.value, now.low, now.high, limit=was.high)
        if now.low > was.high:
            yield Finding(about, "fail", found, ("any-defense",), figure)
        elif not (doubt and needs_file(view)):
            yield Finding(about, "pass", found, figure=figure)
