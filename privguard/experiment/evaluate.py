"""Playing a game to its end: from the models' replies to one point of a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from privguard.attacks.membership import Attack, References
from privguard.attacks.membership.joint import Joint, JointFile, JointGaussian
from privguard.attacks.membership.split_points import SplitPoints
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.experiment.answer_key import AnswerKey
from privguard.experiment.brokenness import NOT_FINITE, brokenness
from privguard.experiment.claims import Bound, check_claim, empirical_epsilon, tpr_bounds
from privguard.experiment.exposure import most_exposed, playing_pairs
from privguard.experiment.fleet import Fleet
from privguard.experiment.game import GIVEN, Game
from privguard.experiment.grid import combined, grade
from privguard.experiment.serving import Service, repeat_counts, shows_true_answers
from privguard.experiment.suite import Scores, Suite
from privguard.experiment.utility import Yardstick
from privguard.queries import Plain, Splits, Sums
from privguard.report.schema import FILE_FIELDS, Check, Leakage, Point

_MANY_REPEATS = 100  # shows how fast noise with no limit on queries wears off


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point, and the evidence behind it unless it is broken."""

    point: Point
    strongest: Scores | None = None
    exposed: np.ndarray | None = None  # a mask of the most exposed records
    seen: References | None = None  # every model's answers, under the query plan that shows most
    skipped: dict[str, str] = field(default_factory=dict)  # the attacks that could not play, with the reason


class _Attacked(NamedTuple):
    scores: list[Scores]  # under every query plan
    seen: References  # the answers under the last
    skipped: dict[str, str]


def evaluate(
    game: Game, fleet: Fleet, stack: Stack, suite: Suite, fprs: Sequence[float], fpr: float, yardstick: Yardstick
) -> Evaluation:
    """Serve the models under the defense, attack the targets, and grade the attacks. `fpr` is the headline."""
    key = AnswerKey(game.member, game.units, fprs, fpr, game.alone)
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

    served = _attack(game, fleet, services, suite.on_answers())
    on_file = _attack(game, fleet, fleet.services(game, Stack()), suite.on_file())
    if suite.is_linear:
        served.scores.extend(one for one in on_file.scores if one.attack.solves and one.attack != JointFile())
    if not served.scores:
        raise InputError("None of the attacks that were named works on this model's answers. Leave --attack out.")
    answers = grade(game, key, served.scores, served.seen)
    assert answers["typical"]
    strongest = _strongest(answers["typical"], served.scores, fpr).of(game.targets)
    exposed = most_exposed(game, strongest.attack, served.seen.without_pair(GIVEN))
    all_strata = [game.task.strata(game.dataset.labels), *yardstick.by]
    measured: dict[str, Any] = {
        **answers,
        "unread": fleet.unread(game),
        "breakdowns": [key.breakdown(strata, strongest, game.typical, exposed) for strata in all_strata],
        "secrets": [secret.grade(game, fleet.replies) for secret in suite.secrets],
        "checks": [*suite.checks(), *_linear_checks(game, fleet, suite), *_tree_checks(fleet)],
    }

    # Whoever holds the file sees the true answers too.
    true, file = served, answers
    if stack.outputs:
        usual = suite.on_answers().only(lambda attack: not attack.adaptive)
        true = _attack(game, fleet, fleet.services(game, Stack()), usual)
        file = grade(game, key, true.scores, true.seen) if true.scores else answers
    if on_file.scores:
        file = combined(file, grade(game, key, on_file.scores, on_file.seen))
    if on_file.scores or stack.outputs:
        assert file["typical"]
        best = _strongest(file["typical"], [*on_file.scores, *true.scores, *served.scores], fpr).of(game.targets)
        measured |= {FILE_FIELDS[population]: cell for population, cell in file.items()}
        measured["file_breakdowns"] = [key.breakdown(strata, best, game.typical, exposed) for strata in all_strata]

    point = point.model_copy(update=measured)
    if fleet.guarantee:
        scores = [one.of(game.targets) for one in (*served.scores, *on_file.scores)]
        point = _with_claim_tested(point, game, fleet, key, scores, served.seen)
    played = {str(one.attack) for one in (*served.scores, *on_file.scores)}
    skipped = {name: why for name, why in (served.skipped | on_file.skipped).items() if name not in played}
    return Evaluation(point, strongest, exposed, served.seen, skipped)


def _strongest(typical: Leakage, scores: Sequence[Scores], fpr: float) -> Scores:
    return max(scores, key=lambda one: typical.attacks[one.label].strength(fpr) if one.label in typical.attacks else [])


def _fault(game: Game, fleet: Fleet, key: AnswerKey) -> str | None:
    if not fleet.replies:
        return "training failed"
    targets = [fleet.replies[index][Plain()] for index in game.targets]
    if broken := brokenness(game.task, targets, game.dataset.labels):
        return broken
    if not key.measurable(game.targets, game.typical):
        return "every non-member is identical to a member, or is the same person as one"
    return None


def _attack(game: Game, fleet: Fleet, services: list[Service], suite: Suite) -> _Attacked:
    stack = services[0].stack
    counts = repeat_counts(stack)
    if math.inf in counts:
        counts.insert(1, _MANY_REPEATS)
    idle = _idle(fleet, suite)
    suite = suite.only(lambda attack: attack not in idle)
    scores = []
    for repeats in counts:
        seen = fleet.observe(services, game, suite, repeats)
        known = fleet.played_on_true_answers if shows_true_answers(stack, repeats) else {}
        if (suite.holds_file, suite.attacks) not in known:
            known[suite.holds_file, suite.attacks] = suite.score(seen, playing_pairs(game))
        played = known[suite.holds_file, suite.attacks]
        scores += [replace(one, repeats=repeats) for one in played.scores]
    named = {str(attack): why for attack, why in idle.items() if suite.is_named}
    return _Attacked(scores, seen, played.skipped | named)


def _idle(fleet: Fleet, suite: Suite) -> dict[Attack, str]:
    """The attacks that this kind of model leaves nothing to do. Only one that the user named needs a mention."""
    solved = fleet.replies[0].get(Sums(), {})
    idle: dict[Attack, str] = {}
    if "refined" in solved and np.array_equal(solved["refined"], solved["gaussian"]) and Joint() in suite.attacks:
        idle[JointGaussian()] = "it is the same as joint for this model"
    if not all("all_parts" in replies[Sums()] for replies in fleet.replies if Sums() in replies):
        idle[JointFile()] = "it is for a linear model with other fitted parts"
    access = "file" if suite.holds_file else "answers"
    if not any(access in replies.get(Splits(), ()) for replies in fleet.replies):
        idle[SplitPoints()] = "the model has no split points"
    return {attack: why for attack, why in idle.items() if attack in suite.attacks}


def _linear_checks(game: Game, fleet: Fleet, suite: Suite) -> list[Check]:
    """A linear model's answers are not cleared unless the joint attack could work on it."""
    reply = fleet.replies[0].get(Sums())
    if not suite.is_linear or reply is None or ("refined" in reply and not fleet.misfits(game)):
        return []
    detail = (
        f"A linear model's answers give its weights away, and the joint attack cannot test that: {fleet.unread(game)}."
    )
    return [Check(name="joint attack", passed=False, detail=detail)]


def _tree_checks(fleet: Fleet) -> list[Check]:
    """Trees are not cleared unless their thresholds could be matched with the records."""
    part = fleet.replies[0].get(Splits(), {}).get("unread")
    if part is None:
        return []
    detail = (
        f"The model holds a {part} whose thresholds may name members, and its inputs could not be followed. Put it in "
        "a Pipeline, or have your class pass it all the records at once when it predicts."
    )
    return [Check(name="split points", passed=False, detail=detail)]


def _with_claim_tested(
    point: Point, game: Game, fleet: Fleet, key: AnswerKey, scores: list[Scores], seen: References
) -> Point:
    """A guarantee is for one record, so twins are left out."""
    claim = fleet.guarantee
    assert claim
    canaries = {kind: records & game.alone for kind, records in game.canaries.items()}
    measured = [point.typical, point.canaries, point.file, point.file_canaries]
    if not game.is_given:  # otherwise these are mostly the references' trials, and the claim is not theirs
        measured += [point.exposed, point.file_exposed]
    if not game.alone.all():
        measured = [key.leakage(scores, game.typical & game.alone), key.worst_kind(scores, canaries)]
    bounds = tpr_bounds(claim, [leakage for leakage in measured if leakage])
    shown = [fleet.gradients.epsilon] if fleet.gradients else []
    if canaries:
        shown.append(empirical_epsilon(seen, canaries, claim.delta))
        bounds.insert(0, Bound("the epsilon that canaries show", shown[-1], claim.epsilon))
    checks = [*point.checks, check_claim(claim.epsilon, bounds, fleet.gradients)]
    return point.model_copy(update={"checks": checks, "empirical_epsilon": max(shown, default=None)})
