"""Tests of an audit's answers: is the target shown its members, and are the references fair stand-ins for it?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from scipy.stats import rankdata

from privguard.attacks.membership import Answers, References
from privguard.attacks.membership.moments import masked_mean
from privguard.auditing.record_checks import TAIL
from privguard.data.encoding.sketch import MOST_RECORDS, sample
from privguard.evaluation.evaluate import Evaluation
from privguard.game.game import GIVEN, Game
from privguard.report.schema import Check
from privguard.report.text import percent
from privguard.stats.estimate import Estimate
from privguard.stats.leakage import Trials
from privguard.stats.proportions import clopper_pearson
from privguard.stats.roc import Roc
from privguard.tasks.language import LanguageModelling, TokenScores

DEVIATIONS = 4  # among the references, by which noisy training may leave a model behind
_MOST_CHANGE = 1.35  # the ratio of how far two language models of one recipe move
_MOST_STAND_INS = 16  # references that play the target
_REMEDY = (
    "Check that the records are prepared as they were for training, that --members is the training set, that the "
    "classes are in the model's order (--classes), and that the references are trained as the target was."
)
_LANGUAGE_REMEDY = (
    "Check that --members is the training set, that each text has any prefix or template that it had in training, "
    "and that --epochs, --lr, --batch-size and --loss-on are those of the training."
)


@dataclass(frozen=True, eq=False)
class _Sample:
    """The answers on some of the graded records, and the truth about them."""

    target: Answers
    references: References
    member: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, game: Game, seen: References, most: int) -> "_Sample":
        rows = sample(game.typical, most)
        taken = seen.take(rows)
        return cls(taken.models[0], taken.without_pair(GIVEN), game.member[0, rows], game.units[rows])

    def auc(self, scores: np.ndarray, tail: float = TAIL) -> Estimate:
        return Trials(scores[None], self.member[None], self.units).auc(tail)


def answer_checks(game: Game, evaluation: Evaluation, shares_weights: bool) -> list[Check]:
    broken = evaluation.point.broken
    detail = f"The target is broken: {broken}." if broken else "The target's answers are finite and vary."
    checks = [Check(name="outputs", passed=not broken, detail=detail)]
    if evaluation.seen is None:
        return checks
    many = _Sample.of(game, evaluation.seen, 10 * MOST_RECORDS)
    if len(many.references):
        checks.append(_alike_references(_Sample.of(game, evaluation.seen, MOST_RECORDS)))
        checks.append(_innocent_references(many, shares_weights))
    return [*checks, _not_swapped(many)]


def _not_swapped(seen: _Sample) -> Check:
    """Scores that rise with confidence should not be higher for the records said to be outside."""
    rising = [seen.target.phi]
    if len(seen.references):
        rising.append(seen.target.phi - seen.references.phi.mean(axis=0))
    lowest = min(map(seen.auc, rising), key=lambda auc: auc.high)
    passed = lowest.high >= 0.5
    detail = "The model fits members at least as well."
    if not passed:
        detail = (
            f"The model fits the non-members better than the members (AUC {lowest.value:.3f}). "
            "Are the two sets swapped?"
        )
    return Check(name="sets not swapped", passed=passed, detail=detail)


def _usual_outside(references: References) -> np.ndarray:
    """Each record's mean phi over the references that did not train on it."""
    return masked_mean(references.phi, ~references.member, references.phi.mean(axis=0))


def _innocent_references(seen: _Sample, shares_weights: bool) -> Check:
    """References that start from something that the members shaped know them already, and calibrate the leak away.

    Where they are known to share weights with the target, less is needed to raise the doubt.
    """
    tail, most = (0.01, 0.5) if shares_weights else (TAIL, 0.52)
    auc = seen.auc(_usual_outside(seen.references), tail)
    passed = auc.low <= most
    detail = "References that did not train on a record cannot tell whether the target did."
    if not passed:
        detail = (
            f"References that did not train on a record still tell whether the target did (AUC {auc.value:.3f}). "
            "Either the two sets differ, or the references start from weights or fitted steps that the members "
            "shaped. Those must be trained again in each reference."
        )
    return Check(name="references know no members", passed=passed, detail=detail)


def _alike_references(seen: _Sample) -> Check:
    """References see fewer records than the target did, so some difference is normal, and is allowed for."""
    faults = [*_confidence_faults(seen), *_accuracy_faults(seen), *_calibration_faults(seen), *_tuning_faults(seen)]
    detail = "They are as accurate, as confident and as overfitted as it is, and find the same records hard."
    if faults:
        remedy = _LANGUAGE_REMEDY if isinstance(seen.target.task, LanguageModelling) else _REMEDY
        detail = f"The references behave unlike the target: {'; '.join(faults)}. {remedy}"
    return Check(name="references like the target", passed=not faults, detail=detail)


def _stands_out(value: float, theirs: Sequence[float]) -> bool:
    """For a measure of fit. Noisy training makes models of one recipe differ, and leaves a few far worse than most.

    A target that fits better than every reference gets no such room, since they would hide its leak.
    """
    return len(theirs) < 2 or not np.mean(theirs) - DEVIATIONS * np.std(theirs, ddof=1) <= value <= max(theirs)


def _confidence_faults(seen: _Sample) -> Iterator[str]:
    phi, theirs, inside = seen.target.phi, seen.references.phi, seen.references.member
    copies_target = any(np.array_equal(reference, phi) for reference in theirs)
    if copies_target or (len(theirs) > 1 and not np.ptp(theirs, axis=0).any()):
        yield "their answers do not depend on their training records"
    if not inside.any() or inside.all():
        return
    gap = seen.auc(phi)
    expected = Roc.of(theirs, inside).auc - 0.5
    each = [(one, own) for one, own in zip(theirs, inside, strict=True) if own.any() and not own.all()]
    is_far = gap.low - 0.5 > 1.5 * expected + 0.01 or gap.high - 0.5 < expected / 3 - 0.01
    if is_far and _stands_out(gap.value, [Roc.of(one, own).auc for one, own in each]):
        yield f"the loss attack reads AUC {gap.value:.3f} on the target and {0.5 + expected:.3f} on them"
    surer = _exceeds(phi[seen.member], theirs[inside])
    is_far = abs(surer - 0.5) > 0.25 + 1 / np.sqrt(seen.member.sum())
    if is_far and _stands_out(surer, [_exceeds(one[own], theirs[inside]) for one, own in each]):
        yield f"the target is surer of its members than they are of theirs {percent(surer)} of the time"


def _exceeds(first: np.ndarray, second: np.ndarray) -> float:
    """How often a value of the first is above one of the second."""
    return Roc.of(np.r_[first, second], np.arange(len(first) + len(second)) < len(first)).auc


def _wrong(answers: Answers) -> np.ndarray:
    return ~answers.task.right(answers.task.decide(answers.logits), answers.labels)


def _accuracy_faults(seen: _Sample) -> Iterator[str]:
    """A target that is shown other inputs than it trained on errs more than references that trained on these."""
    wrong = _wrong(seen.target)
    theirs = np.stack([_wrong(model) for model in seen.references.models])
    for side, records, their_records, factor, slack in (
        ("members", seen.member, seen.references.member, 4, 0.02),
        ("non-members", ~seen.member, ~seen.references.member, 1, 0.03),
    ):
        alike = their_records & records
        if alike.any():
            usual = theirs[alike].mean()
            accuracies = [1 - one[own].mean() for one, own in zip(theirs, alike, strict=True) if own.any()]
            is_far = clopper_pearson(wrong[records].sum(), records.sum(), TAIL)[0] > factor * usual + slack
            if is_far and _stands_out(1 - wrong[records].mean(), accuracies):
                yield (
                    f"the target gets {percent(wrong[records].mean())} of its {side} wrong, "
                    f"and they get {percent(usual)} of theirs"
                )


def _calibration_faults(seen: _Sample) -> Iterator[str]:
    """References play the target in turn, and the real one is held to what the others find in them."""
    references, phi, outside = seen.references, seen.target.phi, ~seen.member
    correlations, aucs = [], []
    each = zip(references.phi, references.member, references.pair, strict=True)
    for one, inside, pair in islice(each, _MOST_STAND_INS):
        others = references.without_pair(pair)
        if len(others) and min(outside.sum(), inside.sum(), (~inside).sum()) >= 100:
            usual = _usual_outside(others)
            correlations.append(_correlation(one[~inside], usual[~inside]))
            aucs.append(Roc.of(one - usual, inside).auc)
    if not aucs:
        return
    usual = _usual_outside(references.without_pair(references.pair[0]))
    measured, expected = _correlation(phi[outside], usual[outside]), np.mean(correlations)
    if measured < expected - 0.1 - 3 / np.sqrt(outside.sum()) and _stands_out(measured, correlations):
        yield (
            f"they rank hard and easy records unlike it (correlation {measured:.2f}, "
            f"and {expected:.2f} among themselves)"
        )
    found, due = seen.auc(phi - usual), np.mean(aucs)
    if found.high - 0.5 < 0.45 * (due - 0.5) - 0.01 and _stands_out(found.value, aucs):
        yield f"a calibrated attack reads AUC {found.value:.3f} on the target and {due:.3f} on them"


def _tuning_faults(seen: _Sample) -> Iterator[str]:
    """A language model's loss varies so much by text that only its change from the public model shows its training."""
    if not isinstance(seen.target.task, LanguageModelling):
        return

    def change(answers: Answers, member: np.ndarray) -> float:
        tokens = TokenScores.of(answers.logits)
        return float(tokens.mean(np.abs(tokens.gain))[member].mean())

    own = change(seen.target, seen.member)
    usual = np.mean([change(*pair) for pair in zip(seen.references.models, seen.references.member, strict=True)])
    if not usual / _MOST_CHANGE <= own <= usual * _MOST_CHANGE:
        yield (f"it moved its members' tokens by {own:.2f} from the public model, and they moved theirs by {usual:.2f}")


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(rankdata(first), rankdata(second))[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0
