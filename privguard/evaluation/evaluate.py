"""Playing a game to its end: from the models' replies to one point of a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from privguard.attacks.membership import References
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.evaluation.broken import NOT_FINITE, why_broken
from privguard.evaluation.claims import DpBound, check_claim, empirical_epsilon, tpr_bounds
from privguard.evaluation.extraction import extraction
from privguard.evaluation.grid import combined, grade
from privguard.evaluation.ground_truth import GroundTruth
from privguard.evaluation.observations import Observations
from privguard.evaluation.serving import Service, repeat_counts, shows_true_answers
from privguard.evaluation.suite import Scores, Suite
from privguard.evaluation.utility import Scoring
from privguard.game.exposure import most_exposed, playing_pairs
from privguard.game.game import GIVEN, Game
from privguard.queries import Plain
from privguard.report.schema import FILE_FIELDS, Leakage, Point

_MANY_REPEATS = 100  # shows how fast noise with no limit on queries wears off


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A point, and the evidence behind it unless it is broken."""

    point: Point
    strongest: Scores | None = None
    exposed: np.ndarray | None = None  # a mask of the most exposed records
    seen: References | None = None  # every model's answers, under the query plan that shows most
    skipped: dict[str, str] = field(default_factory=dict)  # the attacks that could not play, with the reason
    extracted: np.ndarray | None = None  # a mask [record, token] of what a language model gives back


class _Attacked(NamedTuple):
    scores: list[Scores]  # under every query plan
    seen: References  # the answers under the last
    skipped: dict[str, str]


def evaluate(
    game: Game,
    observations: Observations,
    stack: Stack,
    suite: Suite,
    fprs: Sequence[float],
    fpr: float,
    scoring: Scoring,
) -> Evaluation:
    """Serve the models under the defense, attack the targets, and grade the attacks. `fpr` is the headline."""
    if observations.guarantee and observations.guarantee.unit == "person":
        game = game.by_persons()
    truth = GroundTruth(game.member, game.units, fprs, fpr, game.alone)
    point = Point(
        defense=str(stack),
        accuracy=None,
        epsilon=observations.guarantee.epsilon if observations.guarantee else None,
        guarantee=observations.guarantee,
        typical=truth.unmeasured(),
        canaries=None,
        broken=_fault(game, observations, truth),
        recipe=observations.recipe,
    )
    if not observations.replies:
        return Evaluation(point)
    services = observations.services(game, Stack() if point.broken else stack)
    if NOT_FINITE not in (point.broken or ""):
        targets = [services[index] for index in game.targets]
        utility = scoring.measure(targets, game.dataset.labels, game.trained, game.unseen, game.units)
        point = point.model_copy(update=utility)
    if point.broken:
        return Evaluation(point)

    served = _attack(game, observations, services, suite.on_answers())
    on_file = _attack(game, observations, observations.services(game, Stack()), suite.on_file())
    if suite.is_linear:
        served.scores.extend(one for one in on_file.scores if one.attack.reads_linear_answers)
    if not served.scores:
        raise InputError("None of the attacks that were named works on this model's answers. Leave --attack out.")
    answers = grade(game, truth, served.scores, served.seen)
    assert answers["typical"]
    strongest = _strongest(answers["typical"], served.scores, fpr).of(game.targets)
    exposed = most_exposed(game, strongest.attack, served.seen.without_pair(GIVEN))
    by_label = game.task.strata(game.dataset.labels)
    by_label = replace(by_label, title=game.dataset.label or by_label.title)
    all_strata = [*scoring.by] if game.dataset.is_language else [by_label, *scoring.by]
    extracted = extraction(game, served.seen)
    measured: dict[str, Any] = {
        **answers,
        "unread": observations.unread(game),
        "breakdowns": [truth.breakdown(strata, strongest, game.typical, exposed) for strata in all_strata],
        "secrets": [secret.grade(game, observations.replies) for secret in suite.secrets],
        "extraction": extracted.figures if extracted else None,
        "checks": [*suite.checks(), *observations.checks(game, suite)],
    }

    # Whoever holds the file sees the true answers too.
    true, file = served, answers
    if stack.outputs:
        usual = suite.on_answers().only(lambda attack: not attack.adaptive)
        true = _attack(game, observations, observations.services(game, Stack()), usual)
        file = grade(game, truth, true.scores, true.seen) if true.scores else answers
    if on_file.scores:
        file = combined(file, grade(game, truth, on_file.scores, on_file.seen))
    if on_file.scores or stack.outputs:
        assert file["typical"]
        best = _strongest(file["typical"], [*on_file.scores, *true.scores, *served.scores], fpr).of(game.targets)
        measured |= {FILE_FIELDS[population]: cell for population, cell in file.items()}
        measured["file_breakdowns"] = [truth.breakdown(strata, best, game.typical, exposed) for strata in all_strata]

    point = point.model_copy(update=measured)
    if observations.guarantee:
        scores = [one.of(game.targets) for one in (*served.scores, *on_file.scores)]
        point = _with_claim_tested(point, game, observations, truth, scores, served.seen)
    played = {str(one.attack) for one in (*served.scores, *on_file.scores)}
    skipped = {name: why for name, why in (served.skipped | on_file.skipped).items() if name not in played}
    return Evaluation(point, strongest, exposed, served.seen, skipped, extracted.tokens if extracted else None)


def _strongest(typical: Leakage, scores: Sequence[Scores], fpr: float) -> Scores:
    return max(scores, key=lambda one: typical.attacks[one.label].strength(fpr) if one.label in typical.attacks else [])


def _fault(game: Game, observations: Observations, truth: GroundTruth) -> str | None:
    if not observations.replies:
        return "training failed"
    targets = [observations.replies[index][Plain()] for index in game.targets]
    if broken := why_broken(game.task, targets, game.dataset.labels):
        return broken
    if not truth.measurable(game.targets, game.typical):
        return "every non-member is identical to a member, or is the same person as one"
    return None


def _attack(game: Game, observations: Observations, services: list[Service], suite: Suite) -> _Attacked:
    stack = services[0].stack
    counts = repeat_counts(stack)
    if math.inf in counts:
        counts.insert(1, _MANY_REPEATS)
    idle = suite.idle(observations.replies)
    suite = suite.only(lambda attack: attack not in idle)
    scores = []
    for repeats in counts:
        seen = observations.observe(services, game, suite, repeats)
        known = observations.played_on_true_answers if shows_true_answers(stack, repeats) else {}
        if (suite.holds_file, suite.attacks) not in known:
            known[suite.holds_file, suite.attacks] = suite.score(seen, playing_pairs(game))
        played = known[suite.holds_file, suite.attacks]
        scores += [replace(one, repeats=repeats) for one in played.scores]
    named = {str(attack): why for attack, why in idle.items() if suite.is_named}
    return _Attacked(scores, seen, played.skipped | named)


def _with_claim_tested(
    point: Point, game: Game, observations: Observations, truth: GroundTruth, scores: list[Scores], seen: References
) -> Point:
    """A guarantee is for one record, so twins are left out."""
    claim = observations.guarantee
    assert claim
    canaries = {}
    measured = [point.typical, point.file]
    if not game.is_given:  # otherwise these are mostly the references' trials, and the claim is not theirs
        canaries = {kind: records & game.alone for kind, records in game.canaries.items()}
        measured += [point.canaries, point.file_canaries, point.exposed, point.file_exposed]
    if not game.alone.all():
        measured = [truth.leakage(scores, game.typical & game.alone), truth.worst_kind(scores, canaries)]
    bounds = tpr_bounds(claim, [leakage for leakage in measured if leakage])
    shown = [observations.gradients.epsilon] if observations.gradients else []
    if canaries:
        shown.append(empirical_epsilon(seen, canaries, claim.delta))
        bounds.insert(0, DpBound("the epsilon that canaries show", shown[-1], claim.epsilon))
    checks = [*point.checks, check_claim(claim.epsilon, bounds, observations.gradients)]
    return point.model_copy(update={"checks": checks, "empirical_epsilon": max(shown, default=None)})
