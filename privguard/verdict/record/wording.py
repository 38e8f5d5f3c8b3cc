"""Findings in everyday words. They are made from a finding's fields, and never from its own sentence."""

from dataclasses import dataclass

from privguard.report.metrics import Metric
from privguard.report.schema import (
    ADDED,
    CANARIES,
    DP_CLAIM,
    ERASURE,
    EXPOSED,
    FROM_FILES,
    PERSONS,
    REMOVED,
    TYPICAL,
    Check,
)
from privguard.report.text import percent, rate
from privguard.report.updates import KINDS, TOKENS, WEIGHT_KINDS
from privguard.verdict.findings import Basis, Figure, Finding, Limit, Record, Verdict

ATTACKERS = {
    "answers": "An attacker who can only query the model",
    "file": "An attacker who holds the model's file",
}
_ON_UPDATES = {
    "answers": "An attacker who queries the model before and after an update",
    "file": "An attacker who holds the model before and after an update",
}
_ON_RELEASES = {
    "answers": "An attacker who can query this model and the one before it",
    "file": "An attacker who holds the files of this model and the one before it",
}
_WHOM = {
    ADDED: "the people who were added",
    REMOVED: "the people who were removed",
    TYPICAL: "the people in the training data",
    EXPOSED: "the most exposed people",
    CANARIES: "the worst-case records that we planted",
    PERSONS: "the people in the training data",
}
_OF_AN_UPDATE = {
    "Labels": "the labels in an update",
    "Records": "what an update's records hold",
    "Tokens": "the words in an update's texts",
    "Membership": "whether a record was in an update",
}
_CONDITIONS = {
    "input": "could not be judged",
    "report": "may be out of date",
    "model": "is from a model that does not work",
    "references": "rests on too few comparison models",
    "attacks": "lacks the strongest attacks",
    "canaries": "lacks a test on worst-case records",
    "checks": "was not checked",
    "baseline": "on the earlier release is faulty",
    "file": "does not clear the model's file",
    "weights": "does not clear the model's versions",
    "previous": "lacks a test of this release together with the one before it",
    "search": "shows no model that meets the limits",
}
_NOT_PROOF = "only means that our attacks failed to exceed the limits. A stronger attack could find more."
_BASES: dict[Basis, str] = {
    "proved": "This pass is proved by a guarantee of differential privacy, which holds against any attack.",
    "partly proved": "Only the figures that are marked as proved rest on a guarantee of differential privacy. "
    f"For the others, this pass {_NOT_PROOF}",
    "attacks failed": f"This pass is not a proof. It {_NOT_PROOF}",
    "no limit on leakage": "This pass says nothing about privacy, since no limit was set on what the model leaks.",
}


@dataclass(frozen=True)
class Wording:
    subject: str
    predicate: str
    beside: str = ""  # what guessing would get, and the limit


def basis_in_words(verdict: Verdict) -> str | None:
    return _BASES[verdict.basis] if verdict.basis else None


def wording(finding: Finding, record: Record | None) -> Wording:
    about, figure = finding.about, finding.figure
    if isinstance(about, Check):
        if about.name == DP_CLAIM:
            return Wording("The evidence", "contradicts the guarantee that the model claims")
        if about.name == ERASURE:
            return Wording("The model", "still shows the people who were to be removed from it")
        return Wording("The evidence", f"failed the check '{about.name}'")
    if not isinstance(about, Limit):
        return Wording("The evidence", _CONDITIONS.get(about, "is not complete"))
    subject = "The model"
    if about.access:
        attackers = _ON_RELEASES if about.population in FROM_FILES else ATTACKERS
        subject = (_ON_UPDATES if about.attack else attackers)[about.access]
    total = record.members.get(about.population or "") if record and about.measure == "tpr" else None
    predicate = _predicate(finding, about, record, total)
    if finding.update_size:
        predicate += f", in updates of {finding.update_size:,} record{'s' * (finding.update_size > 1)}"
    return Wording(subject, predicate, _beside(about, figure, total) if figure else "")


def is_ceiling(finding: Finding) -> bool:
    """Whether its figure is the most that a guarantee or canaries allow, and no measurement."""
    figure = finding.figure
    return bool(finding.outcome == "pass" and figure and 0 == figure.low < figure.value == figure.high)


def is_floor(about: Limit) -> bool:
    return about.option.startswith("min_")


def guessing(about: Limit) -> float | None:
    """What an attacker gets who learns nothing from the model."""
    return {"tpr": about.fpr, "auc": 0.5}.get(about.measure)


def shown(about: Limit, value: float) -> str:
    return percent(value) if is_share(about) else f"{round(value, 3):g}"


def shown_exactly(about: Limit, value: float) -> str:
    """For a limit, which the user chose unless it comes from a baseline."""
    if about.option == "baseline":
        return shown(about, value)
    return rate(value) if is_share(about) else f"{value:g}"


def interval_in_words(about: Limit, figure: Figure) -> str:
    return f"between {shown(about, figure.low)} and {shown(about, figure.high)}"


def population_in_words(population: str, has_persons: bool) -> str:
    """Where some people have several rows, only the figure on persons is about people."""
    words = _WHOM[population]
    return words.replace("people", "records") if has_persons and population != PERSONS else words


def is_share(about: Limit) -> bool:
    return Metric(about.metric).in_percent if about.metric else about.measure != "epsilon"


def _predicate(finding: Finding, about: Limit, record: Record | None, total: int | None) -> str:
    figure = finding.figure
    amount = shown(about, figure.value) if figure else "an unknown share"
    bound = "at most " if is_ceiling(finding) else ""
    whom = _whom(about, record)
    match about.measure:
        case "tpr" if figure and total:
            count = f"{bound or 'about '}{figure.value * total:,.0f}"
            return f"identifies {count} of {total:,} {whom.removeprefix('the ')} ({amount})"
        case "tpr" | "subgroup_tpr":
            return f"identifies {bound}{amount} of {whom}"
        case "auc":
            return f"tells one of {whom} from an outsider {amount} of the time"
        case "epsilon" if figure:
            return f"has a guarantee of privacy with an epsilon of {amount}, where smaller is stronger"
        case "epsilon":
            return "lacks the guarantee of privacy that the policy asks for"
        case "gain" if figure and figure.value <= 0:
            return f"gains nothing ({amount}) in guessing {_guessed(about)}"
        case "gain":
            return f"cuts their errors by {amount} in guessing {_guessed(about)}"
        case "surest_gain":
            return f"cuts their errors by {amount} in their surest guesses at {_guessed(about)}"
        case "recovered":
            return f"rebuilds {amount} of the records that guessing misses"
        case "extraction":
            return f"gets back a part of {amount} of the {about.subgroup}"
        case "utility" | "later_utility":
            later = " after many updates" if about.measure == "later_utility" else ""
            score = f"scores {amount}" if figure else "has no score"
            return f"{score} for usefulness{later}, measured as {Metric(about.metric or '').words}"
    return f"has {amount} for {about.name}"


def _whom(about: Limit, record: Record | None) -> str:
    has_persons = bool(record and record.has_persons)
    if about.subgroup is not None:
        return f"the {'records' if has_persons else 'people'} whose {about.column} is {about.subgroup}"
    if about.measure == "subgroup_tpr":
        return "some groups of people"
    return population_in_words(about.population or TYPICAL, has_persons)


def _guessed(about: Limit) -> str:
    if about.column:
        return f"a person's {about.column}"
    titles = [kind.title for kind in (*KINDS, *WEIGHT_KINDS, TOKENS) if about.attack in (kind.single, kind.several)]
    return _OF_AN_UPDATE[titles[0]] if titles else "what an update holds"


def _beside(about: Limit, figure: Figure, total: int | None) -> str:
    def amount(share: float) -> str:
        exact = shown_exactly(about, share)
        return f"{share * total:,.0f} ({exact})" if total else exact

    limit = f"The limit is {amount(figure.limit)}."
    if is_floor(about):
        limit = f"It must score at least {amount(figure.limit)}."
    elif about.option == "baseline":
        limit = f"The earlier release had at most {amount(figure.limit)}, and only a clear rise above that fails."
    if about.measure == "tpr" and about.fpr:
        return f"Guessing would identify {amount(about.fpr)}. {limit}"
    if about.measure == "auc":
        return f"Guessing is right 50% of the time. {limit}"
    return f"Guessing gets 0%. {limit}" if about.option == "max_gain" else limit
