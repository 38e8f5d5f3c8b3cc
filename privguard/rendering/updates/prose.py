"""A report on updates in plain words."""

from collections.abc import Sequence

from privguard.report.schema import Check
from privguard.report.text import percent
from privguard.report.updates import ON_WEIGHTS, UpdateFigures, UpdatePoint, UpdatesReport
from privguard.verdict.tradeoff import best_update_tradeoff

_OPENING = "Someone queries the model just before and just after it learns from new records, with no defense."
_NOTHING_SHOWN = "That does not prove that nothing leaks."


def _finding(name: str, figures: UpdateFigures) -> str:
    assert figures.attack and figures.baseline and figures.gain
    attack = percent(figures.attack.value)
    baseline = percent(figures.baseline.value)
    gain = percent(figures.gain.value)
    if figures.recovered and (name == "inversion" or figures.gain.low <= 0):
        return f"recover {percent(figures.recovered.value)} of its records"
    return {
        "label": f"name its class {attack} of the time (guessing gets {baseline})",
        "reconstruction": f"rebuild it with {gain} less error than the best guess from its class alone",
        "label-distribution": f"estimate its mix of classes with {gain} less error than guessing",
        "bm-gan": f"rebuild its records with {gain} less error than guessing",
        "tokens": f"name all but {attack} of its tokens (guessing misses {baseline})",
        "membership": f"tell used records from unused ones {attack} of the time (guessing gets {baseline})",
    }[name.removesuffix("-weights")]


def _listed(findings: list[str]) -> str:
    return findings[0] if len(findings) == 1 else f"{', '.join(findings[:-1])} and {findings[-1]}"


def _undefended(point: UpdatePoint) -> str:
    update = "an update on " + ("one record" if point.update_size == 1 else f"{point.update_size} records")
    if point.broken:
        return f"After {update} the model is broken ({point.broken}), so nothing was measured."
    found = {name: _finding(name, figures) for name, figures in point.attacks.items() if figures.found}
    on_answers = [finding for name, finding in found.items() if name not in ON_WEIGHTS]
    on_weights = [finding for name, finding in found.items() if name in ON_WEIGHTS]
    sentence = f"After {update} no attack on the answers beat guessing. {_NOTHING_SHOWN}"
    if on_answers:
        sentence = f"After {update} they can {_listed(on_answers)}."
    return f"{sentence} With the weights they can {_listed(on_weights)}." if on_weights else sentence


def answer(points: Sequence[UpdatePoint]) -> list[str]:
    """The opening paragraphs. `points` are in order of size, with the undefended one first at each."""
    paragraphs = [_undefended(point) for point in points if point.defense == "none"]
    if not paragraphs:
        return []
    paragraphs[0] = f"{_OPENING} {paragraphs[0]}"
    smallest = [point for point in points if point.update_size == points[0].update_size]
    if tradeoff := best_update_tradeoff(smallest):
        paragraphs.append(tradeoff)
    return paragraphs


def summarise(points: Sequence[UpdatePoint]) -> str:
    return " ".join(answer(points))


def all_checks(report: UpdatesReport) -> list[Check]:
    """Each passed check once, and each failure once."""
    checks = [*report.checks, *(check for point in report.points for check in point.checks)]
    distinct = {(check.name, None if check.passed else check.detail): check for check in checks}
    return list(distinct.values())


def scope(report: UpdatesReport) -> tuple[list[str], list[str]]:
    """What was tested, and what was not."""
    attacks = dict.fromkeys(name for point in report.points for name in point.attacks)
    tested = [
        f"Updates of size {', '.join(map(str, report.sizes()))}, each made to the same {report.model} model.",
        f"An attacker who can make {report.config.get('probes', 'some')} queries before and after each "
        "update, knows the architecture and the defense, and has other records from the same source.",
        *(["An attacker who holds the weights before and after each update."] if report.reads_weights else []),
        f"The attacks {', '.join(attacks) or '(none)'}, trained again against each defense.",
        f"The defenses {', '.join(report.defenses())}.",
    ]
    untested = [
        "An attacker who can place records in an update, or choose the weights that it starts from.",
        *([] if report.reads_weights else ["An attacker who sees the weights."]),
        "What the base model leaks about its own training records. `privguard audit` measures that.",
        "Attacks on a record that is in many updates, or on all the rows of one person.",
        "Queries that are tailored to one suspected record. They matter most where only labels are served.",
        "The most exposed records: the figures are averages over typical updates.",
        "Other base models: the intervals cover the choice of records, for this one model.",
    ]
    return tested, untested + [f"The {name} attack: {reason}." for name, reason in report.skipped.items()]
