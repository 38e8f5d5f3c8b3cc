"""What a person who signs should know of the evidence, whatever the verdict."""

import math
from collections.abc import Iterator, Sequence

from privguard.report.metrics import Metric
from privguard.report.reading import AnyPoint, AnyReport
from privguard.report.schema import CANARIES, POPULATION, MembershipReport, Point, fpr_key, needs_file
from privguard.report.text import percent, rate
from privguard.settings.policy import Policy
from privguard.verdict.findings import Limit, Verdict
from privguard.verdict.record.wording import ATTACKERS, population_in_words


def caveats(
    verdict: Verdict, report: AnyReport, points: Sequence[AnyPoint], policy: Policy, statement: str | None
) -> Iterator[str]:
    """`statement` is the bundle's own on its guarantee, if the bundle was at hand."""
    point = points[0]
    yield statement or _guarantee(points)
    yield from report.data.caveats
    if isinstance(report, MembershipReport) and isinstance(point, Point):
        yield from _on_ceiling(point, policy.fpr)
        yield from _unjudged(verdict, report, point, policy.fpr)
        yield from _on_secrets(point)
        yield from _on_subgroups(point, policy)
        yield from _on_the_file(verdict, report, point)
        yield from _on_people(report)
        yield from _on_the_model(report, point, policy)
    else:
        yield "The figures are averages over typical updates. What the model leaks of its first data was not tested."
    if report.skipped:
        yield "Some attacks did not run. The appendix of verdict.html says which, and why."


def _guarantee(points: Sequence[AnyPoint]) -> str:
    claims = [point.guarantee for point in points if point.guarantee]
    if len(claims) < len(points):
        return "This model has no formal privacy guarantee."
    epsilon = math.ceil(max(claim.epsilon for claim in claims) * 1e3) / 1e3
    delta = max(claim.delta for claim in claims)
    unit = getattr(claims[0], "unit", "record in one update")
    return (
        f"Its training states a guarantee of differential privacy for one {unit}, with epsilon {epsilon:g} and delta "
        f"{delta:g}. That does not cover what was done to the records beforehand, or choosing among several models."
    )


def _on_ceiling(point: Point, fpr: float) -> Iterator[str]:
    claim = point.guarantee
    if claim and fpr_key(fpr) in claim.ceiling:
        yield (
            f"The guarantee allows an attacker who wrongly accuses {rate(fpr)} of outsiders to identify up to "
            f"{percent(claim.ceiling[fpr_key(fpr)])} of the {claim.unit}s that have no identical twin."
        )
    if claim and claim.unit == "record" and point.persons:
        yield "The guarantee is for one record, and does not protect a person who has several."


def _unjudged(verdict: Verdict, report: MembershipReport, point: Point, fpr: float) -> Iterator[str]:
    """What was measured and held to no limit, where it is worse than what was."""
    limits = [finding.about for finding in verdict.findings if isinstance(finding.about, Limit)]
    held = {about.view for about in limits if about.measure == "tpr"}
    views = [(view, cell) for view, cell in point.views() if report.kind != "audit" or POPULATION[view] != CANARIES]
    found = {view: tpr.value for view, leakage in views if (tpr := leakage.tpr.get(fpr_key(fpr)))}
    worst = max(found, key=lambda view: (found[view], view in held), default=None)
    if worst and worst not in held:
        attacker = ATTACKERS["file" if needs_file(worst) else "answers"]
        whom = population_in_words(POPULATION[worst], report.data.has_persons)
        yield (
            f"{attacker} identifies {percent(found[worst])} of {whom}, and wrongly accuses {rate(fpr)} of "
            "outsiders. This verdict does not judge that figure."
        )
    if not held and len(found) < len(views):
        yield "There were too few outsiders to measure every figure. That does not mean that the model is safe."


def _on_secrets(point: Point) -> Iterator[str]:
    for secret in point.secrets:
        guesses = secret.everyone
        if guesses and guesses.gain and guesses.gain.low > 0:
            yield (
                f"The model helps to guess a person's {secret.column}. An attacker is right "
                f"{percent(guesses.attack.value)} of the time with it, and {percent(guesses.imputer.value)} without."
            )


def _on_subgroups(point: Point, policy: Policy) -> Iterator[str]:
    """One that is over --max-tpr has a remark already, and one that has its own limit has a finding."""
    subgroup, overall = point.most_exposed(), point.typical.tpr.get(fpr_key(policy.fpr))
    if policy.max_subgroup_tpr or not (subgroup and overall):
        return
    if overall.value < subgroup.found.low and subgroup.found.value <= (policy.max_tpr or 1):
        yield (
            f"People whose {subgroup.column} is {subgroup.name} are more exposed than others. Queries alone "
            f"identify {percent(subgroup.found.value)} of them."
        )


def _on_the_file(verdict: Verdict, report: MembershipReport, point: Point) -> Iterator[str]:
    if report.has_file and not any(finding.about == "file" for finding in verdict.findings):
        for doubt in filter(None, [report.beyond_queries, point.unread]):
            yield f"Our attacks cannot clear the model's file: {doubt}."


def _on_people(report: MembershipReport) -> Iterator[str]:
    if report.data.persons is not None:
        return
    said = "Each record was taken to be a different person. If people have several, they may be more exposed."
    if dropped := report.config.get("drop"):
        said += f" Check that no dropped column names the person: {', '.join(map(str, dropped))}."
    yield said


def _on_the_model(report: MembershipReport, point: Point, policy: Policy) -> Iterator[str]:
    if report.kind == "compare":
        yield "This is about a way of training, tried on parts of the data. Audit the model that will be released."
    if point.dropped:
        yield "A search tried only a quick attack on this model, so it may leak more."
    if report.backbone:
        yield "It starts from a pretrained model. What that one knows of its own training data was not tested."
    utility, metric = report.utility(point), Metric(report.metric)
    if utility is None or report.guessing is None:
        return
    guessing = f"For {metric.words}, a model that only guesses has {metric.value(report.guessing)}."
    if utility.value <= report.guessing:
        yield f"{guessing} This one does no better, and a model that has learned nothing leaks little."
    elif policy.min_accuracy or policy.min_utility is not None:
        yield guessing
