"""A point's leakage is a grid: what the attacker holds, by whom they attack. This grades one row of it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from privguard.attacks.membership import References
from privguard.evaluation.ground_truth import GroundTruth
from privguard.evaluation.suite import Scores
from privguard.game.exposure import dilution, exposed_trials
from privguard.game.game import GIVEN, Game
from privguard.report.schema import Figures, Leakage
from privguard.stats.estimate import Estimate

Row = Mapping[str, Leakage | None]
"""By population: typical, exposed, canaries and persons. One that the game lacks has None."""

_STAND_INS = 4
_FURTHER_STAND_INS = 16  # or as many more as make so many trials
_FURTHER_TRIALS = 500_000


def grade(game: Game, truth: GroundTruth, scores: Sequence[Scores], seen: References) -> Row:
    """`seen` are the answers that the scores came from."""
    return {
        "typical": _on_typical(game, truth, scores),
        "exposed": _on_exposed(game, truth, scores, seen) if len(seen.without_pair(GIVEN)) else None,
        "canaries": _on_canaries(game, truth, scores) if game.attacks_canaries else None,
        "persons": _on_persons(game, truth, scores),
    }


def _stand_ins(game: Game) -> np.ndarray:
    """The models whose figures stand beside a given one's. The first few are enough, and bound the cost."""
    further = game.further_targets
    most = max(_FURTHER_STAND_INS, _FURTHER_TRIALS // len(game.typical))
    return further[:most] if len(further) else game.references[:_STAND_INS]


def _on_canaries(game: Game, truth: GroundTruth, scores: Sequence[Scores]) -> Leakage:
    """A given model has none, so they are graded on its references."""
    if not game.is_given:
        return truth.worst_kind([one.of(game.targets) for one in scores], game.canaries)
    played = [one for one in (one.of(game.references) for one in scores) if len(one.models)]
    return truth.worst_kind([*played, *map(_paired, played)], game.canaries)


def _paired(scores: Scores) -> Scores:
    """For an attacker who is also shown the other model of the pair, which has a canary just when this one has not.

    No real attacker has that. These figures are a bound, and it makes up for the few references and many canaries.
    """
    partners = np.arange(len(scores.models)) ^ 1
    return replace(scores, values=scores.values - scores.values[partners], view="paired")


def _on_persons(game: Game, truth: GroundTruth, scores: Sequence[Scores]) -> Leakage | None:
    def among(models: np.ndarray) -> Leakage | None:
        played = [one for one in (one.of(models) for one in scores) if len(one.models)]
        return truth.per_person(played, game.typical, game.dataset.groups)

    leakage = among(game.targets)
    theirs = among(_stand_ins(game)) if len(game.further_targets) else None
    if leakage and theirs:
        return leakage.model_copy(update={"references": Figures(auc=theirs.auc, tpr=theirs.tpr)})
    return leakage


def _on_typical(game: Game, truth: GroundTruth, scores: Sequence[Scores]) -> Leakage:
    """Of the targets. Beside a given model stands what the same attacks find in its references."""
    on_targets = [one.of(game.targets) for one in scores]
    if game.singles is None:
        leakage = truth.leakage(on_targets, game.typical)
    else:
        leakage = truth.among_twins(on_targets, game.typical, game.singles)
    if not game.is_given:
        return leakage
    on_references = [one.of(_stand_ins(game)) for one in scores]
    return leakage.model_copy(update={"references": truth.headline(on_references, game.typical)})


def _on_exposed(game: Game, truth: GroundTruth, scores: Sequence[Scores], seen: References) -> Leakage:
    """Each attack is graded on the records that are most exposed to it. Those with one signal share them."""
    truth = replace(truth, resamples_models=bool(len(game.further_targets)))
    alike = defaultdict(list)
    signals = [one.attack.signal(seen.models[0]) for one in scores]
    for one, signal in zip(scores, signals, strict=True):
        alike[id(signal), len(one.models)].append(one)
    parts = []
    for group in alike.values():
        trials = exposed_trials(game, group[0].attack, seen, group[0].models)
        leakage = truth.leakage(group, trials, len(scores) - len(group))
        widened = {"dilution": dilution(game, group[0].models)}
        attacks = {label: figures.model_copy(update=widened) for label, figures in leakage.attacks.items()}
        parts.append(leakage.model_copy(update={"attacks": attacks}))
    return reduce(stronger, parts)


def combined(first: Row, second: Row) -> Row:
    """For an attacker who has the attacks of both."""
    pairs = {population: (cell, second[population]) for population, cell in first.items()}
    return {population: stronger(one, other) if one and other else None for population, (one, other) in pairs.items()}


def stronger(first: Leakage, second: Leakage) -> Leakage:
    """Each figure is the higher of the two, and is not known unless both are."""
    kinds = dict(first.kinds)
    for kind, figures in second.kinds.items():
        kinds[kind] = Figures(**_higher_figures(kinds.get(kind, figures), figures))
    references = first.references or second.references
    if first.references and second.references:
        references = Figures(**_higher_figures(first.references, second.references))
    scarcer = min(first, second, key=lambda leakage: leakage.non_members)
    return Leakage(
        **_higher_figures(first, second),
        attacks=first.attacks | second.attacks,
        members=scarcer.members,
        non_members=scarcer.non_members,
        with_twins=max(first.with_twins, second.with_twins),
        kinds=kinds,
        references=references,
    )


def _higher_figures(first: Figures, second: Figures) -> dict[str, Any]:
    return {
        "auc": _higher(first.auc, second.auc),
        "tpr": {fpr: _higher(tpr, second.tpr[fpr]) for fpr, tpr in first.tpr.items()},
    }


def _higher(first: Estimate | None, second: Estimate | None) -> Estimate | None:
    if first is None or second is None:
        return None
    return Estimate(
        value=max(first.value, second.value), low=max(first.low, second.low), high=max(first.high, second.high)
    )
