"""Playing a game to its end: from the models' replies to one point of a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from privguard.attacks.membership import References
from privguard.attacks.membership.joint import Joint, JointFile, JointGaussian
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.experiment.answer_key import AnswerKey
from privguard.experiment.brokenness import NOT_FINITE, brokenness
from privguard.experiment.claims import Bound, check_claim, empirical_epsilon, tpr_bounds
from privguard.experiment.exposure import exposed_trials, most_exposed, playing_pairs
from privguard.experiment.fleet import Fleet
from privguard.experiment.game import GIVEN, Game
from privguard.experiment.serving import Service, repeat_counts, shows_true_answers
from privguard.experiment.suite import Scores, Suite
from privguard.experiment.utility import Yardstick
from privguard.queries import Plain, Sums
from privguard.report.schema import Check, Leakage, Point

_MANY_REPEATS = 100  # shows how fast noise with no limit on queries wears off
_STAND_INS = 4


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point, and the evidence behind it unless it is broken."""

    point: Point
    strongest: Scores | None = None
    exposed: np.ndarray | None = None  # a mask of the most exposed records
    seen: References | None = None  # every model's answers, under the query plan that shows most


def evaluate(
    game: Game, fleet: Fleet, stack: Stack, suite: Suite, fprs: Sequence[float], fpr: float, yardstick: Yardstick
) -> Evaluation:
    """Serve the models under the defense, attack the targets, and grade the attacks. `fpr` is the headline."""
    key = AnswerKey(game.member, game.units, fprs, fpr)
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
    if NOT_FINITE not in (point.broken or ""):
        targets = [services[index] for index in game.targets]
        utility = yardstick.measure(targets, game.dataset.labels, game.trained, game.unseen, game.units)
        point = point.model_copy(update=utility)
    if point.broken:
        return Evaluation(point)

    on_answers, seen = _attack(game, fleet, services, suite.only(lambda attack: "file" not in attack.needs))
    on_file = _attack_file(game, fleet, suite)
    if suite.is_linear:
        on_answers += [one for one in on_file if one.attack.solves and one.attack != JointFile()]
    if on_file and stack.outputs:  # whoever holds the file sees the true answers
        usual = suite.only(lambda attack: "file" not in attack.needs and not attack.adaptive)
        on_file += _attack(game, fleet, fleet.services(game, Stack()), usual)[0]
    scores = [one.of(game.targets) for one in on_answers]
    if not scores:
        raise InputError("None of the attacks that were named works on this model's answers. Leave --attack out.")
    exposed = most_exposed(game, seen.without_pair(GIVEN))
    views = {
        "typical": _on_typical(game, key, on_answers),
        "exposed": key.leakage(on_answers, exposed_trials(game, seen)) if exposed.any() else None,
        "canaries": key.worst_kind(scores, game.canaries) if game.canaries else None,
        "persons": key.per_person(scores, game.typical, game.dataset.groups),
        "file": _on_typical(game, key, on_file) if on_file else None,
    }
    assert views["typical"]
    attacks = views["typical"].attacks
    strongest = max(scores, key=lambda one: attacks[one.label].strength(fpr) if one.label in attacks else [])
    all_strata = [game.task.strata(game.dataset.labels), *yardstick.by]
    measured = views | {
        "unread": fleet.unread(game),
        "breakdowns": [key.breakdown(strata, strongest, game.typical, exposed) for strata in all_strata],
        "secrets": [secret.grade(game, fleet.replies) for secret in suite.secrets],
        "checks": [*suite.checks(), *_linear_checks(game, fleet, suite)],
    }
    point = point.model_copy(update=measured)
    if fleet.guarantee:
        point = _with_claim_tested(point, game, fleet, key, [*scores, *(one.of(game.targets) for one in on_file)], seen)
    return Evaluation(point, strongest, exposed, seen)


def _on_typical(game: Game, key: AnswerKey, scores: list[Scores]) -> Leakage:
    """Of the targets. Beside a given model stands what the same attacks find in its references."""
    on_targets = [one.of(game.targets) for one in scores]
    if game.singles is None:
        leakage = key.leakage(on_targets, game.typical)
    else:
        leakage = key.among_twins(on_targets, game.typical, game.singles)
    if not game.is_given:
        return leakage
    # The first few are enough, and the cost then does not grow with their number.
    on_references = [one.of(np.flatnonzero(game.pair != GIVEN)[:_STAND_INS]) for one in scores]
    return leakage.model_copy(update={"references": key.headline(on_references, game.typical)})


def _fault(game: Game, fleet: Fleet, key: AnswerKey) -> str | None:
    if not fleet.replies:
        return "training failed"
    targets = [fleet.replies[index][Plain()] for index in game.targets]
    if broken := brokenness(game.task, targets, game.dataset.labels):
        return broken
    if not key.measurable(game.targets, game.typical):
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
            known[suite.attacks] = suite.score(seen, playing_pairs(game))
        scores += [replace(one, repeats=repeats) for one in known[suite.attacks]]
    return scores, seen


def _attack_file(game: Game, fleet: Fleet, suite: Suite) -> list[Scores]:
    """No output defense stands between a file and its holder."""
    suite = suite.only(lambda attack: "file" in attack.needs)
    solved = fleet.replies[0].get(Sums(), {})
    if "refined" in solved and np.array_equal(solved["refined"], solved["gaussian"]) and Joint() in suite.attacks:
        suite = suite.only(lambda attack: attack != JointGaussian())
    if not all("all_parts" in replies[Sums()] for replies in fleet.replies if Sums() in replies):
        suite = suite.only(lambda attack: attack != JointFile())
    return _attack(game, fleet, fleet.services(game, Stack()), suite)[0] if suite.attacks else []


def _linear_checks(game: Game, fleet: Fleet, suite: Suite) -> list[Check]:
    """A linear model's answers are not cleared unless the joint attack could work on it."""
    reply = fleet.replies[0].get(Sums())
    if not suite.is_linear or reply is None or ("refined" in reply and not fleet.misfits(game)):
        return []
    detail = (
        f"A linear model's answers give its weights away, and the joint attack cannot test that: {fleet.unread(game)}."
    )
    return [Check(name="joint attack", passed=False, detail=detail)]


def _with_claim_tested(
    point: Point, game: Game, fleet: Fleet, key: AnswerKey, scores: list[Scores], seen: References
) -> Point:
    """A guarantee is for one record, so twins are left out."""
    claim = fleet.guarantee
    assert claim
    canaries = {kind: records & game.alone for kind, records in game.canaries.items()}
    measured = [point.typical, point.canaries, point.file]
    if not game.alone.all():
        measured = [key.leakage(scores, game.typical & game.alone), key.worst_kind(scores, canaries)]
    bounds = tpr_bounds(claim, [leakage for leakage in measured if leakage])
    shown = [fleet.gradients.epsilon] if fleet.gradients else []
    if canaries:
        shown.append(empirical_epsilon(seen, canaries, claim.delta))
        bounds.insert(0, Bound("the epsilon that canaries show", shown[-1], claim.epsilon))
    checks = [*point.checks, check_claim(claim.epsilon, bounds, fleet.gradients)]
    return point.model_copy(update={"checks": checks, "empirical_epsilon": max(shown, default=None)})
