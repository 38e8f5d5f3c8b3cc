"""Playing a game to its end: from the models' replies to one point of a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privguard.attacks.membership import References
from privguard.defenses import Stack
from privguard.experiment.answer_key import AnswerKey
from privguard.experiment.brokenness import brokenness
from privguard.experiment.claims import Bound, check_claim, empirical_epsilon, tpr_bounds
from privguard.experiment.fleet import Fleet
from privguard.experiment.game import Game
from privguard.experiment.serving import Service, repeat_counts, shows_true_answers
from privguard.experiment.suite import Scores, Suite
from privguard.queries import Plain
from privguard.report.schema import Check, Guarantee, Leakage, Point
from privguard.tasks.base import Strata

_MANY_REPEATS = 100  # shows how fast noise with no limit on queries wears off


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point, and the evidence behind it unless it is broken."""

    point: Point
    strongest: Scores | None = None
    seen: References | None = None  # every model's answers, under the query plan that shows most


def evaluate(
    game: Game, fleet: Fleet, stack: Stack, suite: Suite, fprs: Sequence[float], fpr: float, by: Sequence[Strata] = ()
) -> Evaluation:
    """Serve the models under the defense, attack the targets, and grade the attacks. `fpr` is the headline."""
    key = AnswerKey(game.member[game.targets], game.units, fprs, fpr)
    point = Point(
        defense=str(stack),
        accuracy=None,
        epsilon=fleet.guarantee.epsilon if fleet.guarantee else None,
        guarantee=fleet.guarantee,
        typical=key.unmeasured(),
        canaries=None,
        broken=_fault(game, fleet, key),
        recipe=fleet.recipe,
    )
    if not fleet.replies:
        return Evaluation(point)
    services = fleet.services(game, Stack() if point.broken else stack)
    decisions = np.stack([services[index].decisions() for index in game.targets])
    utility = game.task.utility(decisions, game.dataset.labels, game.trained, game.unseen, game.units)
    point = point.model_copy(update=vars(utility))
    if point.broken:
        return Evaluation(point)

    scores, seen = _attack(game, fleet, services, suite)
    if game.singles is None:
        typical = key.leakage(scores, game.typical)
    else:
        typical = key.among_twins(scores, game.typical, game.singles)
    canaries = key.worst_kind(scores, game.canaries) if game.canaries else None
    strongest = max(scores, key=lambda one: typical.attacks[one.label].strength(fpr))
    all_strata = [game.task.strata(game.dataset.labels), *by]
    checks = suite.checks()
    epsilon = None
    if fleet.guarantee:
        claim, epsilon = _test_claim(fleet.guarantee, game, key, scores, seen, [typical, canaries])
        checks.append(claim)
    measured = {
        "typical": typical,
        "canaries": canaries,
        "persons": key.per_person(scores, game.typical, game.dataset.groups),
        "breakdowns": [key.breakdown(strata, strongest, game.typical) for strata in all_strata],
        "empirical_epsilon": epsilon,
        "checks": checks,
    }
    return Evaluation(point.model_copy(update=measured), strongest, seen)


def _fault(game: Game, fleet: Fleet, key: AnswerKey) -> str | None:
    if not fleet.replies:
        return "training failed"
    targets = [fleet.replies[index][Plain()] for index in game.targets]
    if broken := brokenness(game.task, targets, game.dataset.labels):
        return broken
    if not key.measurable(game.typical):
        return "every non-member is identical to a member, or is the same person as one"
    return None


def _attack(game: Game, fleet: Fleet, services: list[Service], suite: Suite) -> tuple[list[Scores], References]:
    """The scores under every query plan, and the answers under the last."""
    stack = services[0].stack
    counts = repeat_counts(stack)
    if math.inf in counts:
        counts.insert(1, _MANY_REPEATS)
    scores = []
    for repeats in counts:
        seen = fleet.observe(services, game, suite, repeats)
        known = fleet.scores_on_true_answers if shows_true_answers(stack, repeats) else {}
        if suite.attacks not in known:
            known[suite.attacks] = suite.score(seen, game.pair[game.targets])
        scores += [replace(one, repeats=repeats) for one in known[suite.attacks]]
    return scores, seen


def _test_claim(
    claim: Guarantee,
    game: Game,
    key: AnswerKey,
    scores: list[Scores],
    seen: References,
    measured: list[Leakage | None],
) -> tuple[Check, float | None]:
    """The check, and the epsilon that the canaries show. A guarantee is for one record, so twins are left out."""
    canaries = {kind: records & game.alone for kind, records in game.canaries.items()}
    if not game.alone.all():
        measured = [key.leakage(scores, game.typical & game.alone), key.worst_kind(scores, canaries)]
    bounds = tpr_bounds(claim, [leakage for leakage in measured if leakage])
    epsilon = None
    if canaries:
        epsilon = empirical_epsilon(seen, canaries, claim.delta)
        bounds.insert(0, Bound("the epsilon that canaries show", epsilon, claim.epsilon))
    return check_claim(claim.epsilon, bounds), epsilon
