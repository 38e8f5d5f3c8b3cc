"""A membership report in plain words."""

import math

from privguard.rendering import changes
from privguard.rendering.gathering import ending, own_policy, without_bounds
from privguard.rendering.tables import column_name
from privguard.report.metrics import Metric
from privguard.report.reading import AnyReport
from privguard.report.schema import (
    CANARIES,
    COARSE_FPR,
    EXPOSED,
    PERSONS,
    POPULATION,
    TYPICAL,
    Check,
    Exposure,
    MembershipReport,
    Point,
    fpr_key,
    needs_file,
)
from privguard.report.text import percent
from privguard.stats.estimate import Estimate
from privguard.verdict.evidence import evidence_findings
from privguard.verdict.findings import Finding
from privguard.verdict.leakage import RESTS_ON_RECIPE

_WHO = {
    TYPICAL: "members",
    EXPOSED: "of the most exposed members",
    CANARIES: "planted worst-case records",
    PERSONS: "people in the training data",
}


def _out_of(fpr: float) -> int:
    return 10 ** max(2, math.ceil(-math.log10(fpr) - 1e-9))


def _so_many(share: Estimate, fpr: float) -> str:
    return f"{share.value * _out_of(fpr):,.0f} in {_out_of(fpr):,}"


def _attacker(fpr: float) -> str:
    return f"attacker who wrongly accuses {fpr * _out_of(fpr):g} in {_out_of(fpr):,} outsiders identifies"


def _each_view(point: Point, fpr: float) -> str:
    """Through the answers, and then from the file where that finds more."""
    found = {view: tpr for view, leakage in point.views() if (tpr := leakage.tpr.get(fpr_key(fpr)))}
    said = {view: f"{_so_many(tpr, fpr)} {_WHO[POPULATION[view]]}" for view, tpr in found.items()}
    by_answers = [words for view, words in said.items() if not needs_file(view)]
    from_file = [words for view, words in said.items() if needs_file(view) and words not in by_answers]
    if not by_answers:
        return f"{_in_a_row(from_file)}, if they hold the model's file"
    if not from_file:
        return _in_a_row(by_answers)
    return f"{_in_a_row(by_answers)}. One who holds the model's file identifies {_in_a_row(from_file)}"


def _in_a_row(phrases: list[str]) -> str:
    *first, last = phrases
    return f"{', '.join(first)}, and {last}" if first else last


def audit_summary(report: MembershipReport) -> str:
    point = report.point()
    first, *others = _audit_findings(report)
    exposure = point.most_exposed()
    subgroup = [_subgroup_found(report, exposure)] if exposure and _stands_out(report, point, exposure) else []
    return " ".join([first, *subgroup, *others])


def _audit_findings(report: MembershipReport) -> list[str]:
    point = without_bounds(report).point()
    if point.broken:
        return [f"Nothing can be said of this model's privacy: {point.broken}."]
    sentences = [_leakage_found(report, point)]
    if report.has_file and (doubt := report.beyond_queries or point.unread):
        sentences.append(f"The model's file is not cleared: {doubt}.")
    for secret in point.secrets:
        if (guesses := secret.everyone) and guesses.gain and guesses.gain.low > 0:
            right, without = percent(guesses.attack.value), percent(guesses.imputer.value)
            sentences.append(f"It helps to infer members' {secret.column}: {right} right, and {without} without it.")
    if point.extraction and point.extraction.members.value:
        sentences.append(f"It gives back a part of {percent(point.extraction.members.value)} of its members' texts.")
    if report.route == "recipe":
        sentences.append(RESTS_ON_RECIPE)
    return sentences + changes.sentences(report) + ending(report)


def _leakage_found(report: MembershipReport, point: Point) -> str:
    cells = [cell for cell in (point.typical, point.file) if cell]
    fpr = next((fpr for fpr in (report.fpr, COARSE_FPR) for cell in cells if cell.tpr.get(fpr_key(fpr))), None)
    if fpr is None and report.stopped_early:
        return "How many members an attacker identifies was not measured."
    if fpr is None:
        return "There are too few non-members to measure this model's leakage. That does not mean that it is safe."
    found = f"An {_attacker(fpr)} {_each_view(point, fpr)}."
    return (
        f"This audit has faults, so the true figure may be far from what follows. {found}" if doubts(report) else found
    )


def _stands_out(report: MembershipReport, point: Point, exposure: Exposure, from_file: bool = False) -> bool:
    """Whether that subgroup clearly bears more than its share of the leak."""
    everyone = point.file if from_file else point.typical
    overall = everyone.tpr.get(fpr_key(report.fpr)) if everyone else None
    return bool(overall and exposure.found.low > overall.value)


def _subgroup_found(report: MembershipReport, exposure: Exposure, from_file: bool = False) -> str:
    where = f"Where {column_name(report, exposure.column)} is {exposure.name}"
    attacker = "an attacker who holds the file" if from_file else "an attacker who only queries"
    sentence = f"{where}, {attacker} identifies {_so_many(exposure.found, report.fpr)} members"
    if exposure.accused:
        sentence += f", and wrongly accuses {_so_many(exposure.accused, report.fpr)} outsiders"
    return f"{sentence}."


def who_is_exposed(report: MembershipReport, point: Point) -> list[str]:
    """For each column that the leak was broken down by, the value that bears most of it."""
    sentences = []
    accesses = (False,) if point.file_breakdowns == point.breakdowns else (False, True)
    for breakdown in point.breakdowns:
        column = column_name(report, breakdown.column)
        found = []
        for from_file in accesses:
            exposures = [one for one in point.exposures(from_file) if one.column == breakdown.column]
            standing_out = [one for one in exposures if _stands_out(report, point, one, from_file)]
            if worst := max(standing_out, key=lambda one: one.found.value, default=None):
                found.append(_subgroup_found(report, worst, from_file))
        if any(subgroup.found for subgroup in breakdown.subgroups):
            sentences += found or [f"By {column}, no group was shown to bear more than its share of the leak."]
        if breakdown.withheld:
            sentences.append(f"Values of {column} that are too rare to report on: {breakdown.withheld:,}.")
    return sentences


def _utility(report: MembershipReport, point: Point) -> list[str]:
    utility, metric, guessing = report.utility(point), Metric(report.metric), report.guessing
    if utility is None:
        return []
    if public := point.utility.get("public_neg_log_loss"):
        return [f"Its loss on held-out texts is {-utility.value:.2f}, where the public model's is {-public.value:.2f}."]
    if metric.name != "accuracy":
        beside = "" if guessing is None else f", where guessing has {metric.value(guessing)}"
        return [f"The model's {metric.words} is {metric.value(utility.value)}{beside}."]
    beside = (
        f", where always guessing the commonest class gets {percent(guessing)}" if guessing and guessing >= 0.5 else ""
    )
    return [f"The model is {percent(utility.value)} accurate{beside}."]


def _point_in_words(report: MembershipReport, point: Point) -> list[str]:
    fpr = point.measured_fpr(report.fpr)
    if fpr is None or point.broken or point.dropped:  # a dropped point's figures understate its leak
        return []
    setting = "With no defense" if point.defense == "none" else f"With {point.defense}"
    return [" ".join([f"{setting}, an {_attacker(fpr)} {_each_view(point, fpr)}.", *_utility(report, point)])]


def answer(report: MembershipReport) -> list[str]:
    """The opening paragraphs."""
    if report.kind == "audit":
        return _audit_findings(report)
    defenses = dict.fromkeys(["none", report.recommended or "none"])
    paragraphs = [words for defense in defenses for words in _point_in_words(report, report.point(defense))]
    return [*paragraphs, *report.summary.splitlines()]


def doubts(report: AnyReport) -> list[Finding]:
    """What keeps every point from passing a gate, whatever its limits."""
    policy = own_policy(report) if isinstance(report, MembershipReport) else None
    faults = [evidence_findings(report, point, policy) for point in report.points]
    if isinstance(report, MembershipReport) and report.stopped_early:  # what it had no need to run is no fault
        return [fault for fault in faults[0] if isinstance(fault.about, Check)]
    return faults[0] if all(faults) else []


def all_checks(report: MembershipReport) -> list[Check]:
    checks = list(report.checks)
    if report.kind == "compare":
        broken = "; ".join(f"{point.defense}: {point.broken}" for point in report.points if point.broken)
        detail = broken or "None diverged or predicts one value."
        checks.append(Check(name="working models", passed=not broken, detail=detail))
    for point in report.points:
        suffix = f", {point.defense}" if len(report.points) > 1 else ""
        checks += [check.model_copy(update={"name": check.name + suffix}) for check in point.checks]
    return checks


def scope(report: MembershipReport) -> tuple[list[str], list[str]]:
    """What was tested, and what was not."""
    ran = list(dict.fromkeys(name for point in report.points for name in point.typical.attacks_run()))
    kinds = list(dict.fromkeys(kind for point in report.points if point.canaries for kind in point.canaries.kinds))
    secrets = list(dict.fromkeys(secret.column for point in report.points for secret in point.secrets))
    tested = [
        "Whether someone who holds a record, can query the model, "
        "and can train similar models can tell if that record was trained on.",
        f"The attacks {', '.join(ran) or '(none)'}, with {report.references} reference models behind each target. "
        "The strongest one counts.",
    ]
    untested = [
        f"Attacks that rebuild a record, or infer {'its other columns' if secrets else 'its columns (--secret)'}.",
        "Attacks stronger than these. A low figure is evidence, not proof; "
        "only differential privacy gives a guarantee.",
        "What later updates of the model give away.",
        *(f"The {name} attack: {why}." for name, why in report.skipped.items()),
    ]
    if any(point.extraction for point in report.points):
        tested.append(
            "Whether the model gives back passages, identifiers or planted secrets from the text before them."
        )
        untested[0] = "Prompts other than a text's own beginning, which may draw more out of the model."
    if any(point.dropped for point in report.points):
        untested.append("In the search, some points met only quick attacks on their answers. They may leak more.")
    if origin := report.backbone:
        tested.append(f"Models that start from {origin.name} at {origin.revision}, with --tune {origin.tune}.")
        untested.append("What the pretrained model knows of the data that it was trained on itself.")
    if on_file := list(
        dict.fromkeys(name for point in report.points if point.file for name in point.file.attacks_run())
    ):
        tested.append(
            f"The model's file, with {', '.join(on_file)}. That attacker holds every candidate record with its label, "
            "and knows how many were members. One who lacks many of them finds far fewer."
        )
    else:
        untested.insert(0, "Attacks that read the model's file.")
    if secrets:
        tested.append(f"Whether the model helps to infer its members' {' or '.join(secrets)} from their other columns.")
    if report.changes:
        tested.append(f"Whether someone who also holds {report.changes.previous} can tell who was added or removed.")
        untested.append("What further releases add to those two, and what two releases show of unchanged members.")
    if report.searched:
        tested.append("Whether the file stores members' rows, ids or words.")
    if report.route == "recipe":
        untested.insert(0, "The model itself, on a random hold-out. A stand-in was attacked, and checks tie the two.")
    if any(point.exposed for point in report.points):
        tested.append("The most exposed real records, which reference models alone picked.")
    if any(figures.repeats != 1 for point in report.points for figures in point.typical.attacks.values()):
        tested.append("Repeating a query, to average random noise away.")
    if kinds and report.kind == "audit":
        tested.append(f"Worst-case records, called canaries, in the reference models alone: {', '.join(kinds)}.")
    elif kinds:
        tested.append(f"Planted worst-case records, called canaries: {', '.join(kinds)}.")
    elif not any(point.exposed for point in report.points):
        untested.append("The most exposed individuals. The figures are averages, and unusual records leak more.")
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
        "joint": "An attack that solves the sums that a model stores, such as a leaf's count, for all records at once.",
        "split-points": "An attack on trees. Each of their thresholds is one member's value, or lies between two.",
        "Served, shipped": "A served model only answers queries. A shipped one is handed over as a file.",
    }
    if len(report.points) > 1:
        terms["Pareto front"] = "The choices that no other beats on both utility and leakage."
    if any(point.guarantee for point in report.points):
        terms["Epsilon, delta"] = (
            "The terms of differential privacy, a proof that no attack learns much about any one record. Smaller is "
            "stronger. The accountant (prv or rdp) is the method that computed them."
        )
    return terms
