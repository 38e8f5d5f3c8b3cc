"""Tests that tie a stand-in to the real model. Without them, a mild recipe could clear a model that overfitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from privguard.attacks.membership.moments import Moments
from privguard.auditing.answer_checks import DEVIATIONS
from privguard.auditing.record_checks import TAIL
from privguard.data.names import listed
from privguard.evaluation.observations import Observations
from privguard.game.game import Game
from privguard.queries import Plain
from privguard.report.metrics import Metric
from privguard.report.schema import Check
from privguard.report.text import percent
from privguard.stats.estimate import Estimate
from privguard.stats.proportions import clopper_pearson

_FPR = 0.01
_SLACK = 1.25  # how much further from the stand-in the model may be than references are
_STRAYS = 0.03  # of records; a model that is larger than its references surprises LiRA on some, members or not
_MOST_LOST = 0.25  # of the gain over guessing


@dataclass(frozen=True, eq=False)
class Likeness:
    """The signals [record] of the real model, which trained on every record, and of the game's models."""

    real: np.ndarray
    stand_in: np.ndarray
    references: np.ndarray  # [model, record]
    member: np.ndarray  # [model, record], the stand-in first

    @classmethod
    def of(cls, game: Game, observations: Observations, scores: np.ndarray) -> "Likeness | None":
        """None without references."""
        models, records = np.r_[0, game.references], len(scores)  # any canaries follow those
        labels = game.dataset.labels[:records]
        each = [observations.replies[at][Plain()]["scores"][:records] for at in models]
        if len(each) < 2:
            return None
        directions = game.task.directions(each[1:], labels)
        real, stand_in, *references = (game.task.signal(one, labels, directions) for one in (scores, *each))
        return cls(real, stand_in, np.stack(references), game.member[models, :records])

    @property
    def lira(self) -> tuple[np.ndarray, np.ndarray]:
        """Its scores on the stand-in and on the real model, which is first made as sure as that on the whole."""
        inside = self.member[0]
        real, stand_in = self.real[inside], self.stand_in[inside]
        rescaled = (self.real - real.mean()) * stand_in.std() / (real.std() or 1) + stand_in.mean()
        moments = Moments.of(self.references, self.member[1:])
        return moments.log_likelihood_ratio(self.stand_in), moments.log_likelihood_ratio(rescaled)


def same_recipe(likeness: Likeness | None) -> Check:
    faults = list(_faults(likeness)) if likeness else ["there are no references to tell by"]
    detail = "It is as near to the stand-in as the references are, and no attack finds more of its members."
    if faults:
        detail = (
            f"The model is not what this recipe makes of these members: {'; '.join(faults)}. Check that --members is "
            "the training set, prepared as it was then, and give the real recipe with --model or --train-fn."
        )
    return Check(name="model like its stand-in", passed=not faults, detail=detail)


def _faults(likeness: Likeness) -> Iterator[str]:
    """The references show how far chance moves the answers, and how much surer a model grows with more records."""
    inside = likeness.member[0]
    apart = (likeness.real - likeness.stand_in)[inside]
    each = [
        (likeness.stand_in - phi)[member & inside]
        for phi, member in zip(likeness.references, likeness.member[1:], strict=True)
    ]
    step = np.log(inside.mean() / likeness.member[1:].mean())
    reach = max(-np.log(inside.mean()) / max(step, 0.1), 1)
    shifts = [0, *(reach * one.mean() for one in each)]
    growth = max(shifts)
    scale = max(*(np.abs(one).mean() for one in each), growth, 1e-3 * likeness.stand_in.std())
    if np.abs(apart).mean() > _SLACK * scale:
        yield f"its answers are {np.abs(apart).mean() / scale:.1f} times as far from the stand-in's as references' are"
    # Noisy training may leave the stand-in behind some references, and either model far behind most.
    if apart.mean() > growth - min(shifts) + (_SLACK - 1) * scale:
        yield "it fits its members clearly better than the stand-in does"
    if apart.mean() < min(shifts) - max((_SLACK - 1) * scale, DEVIATIONS * np.std(shifts[1:])):
        yield "it fits its members clearly worse than the stand-in does"
    on_stand_in, on_real = likeness.lira
    threshold = np.quantile(on_stand_in[~inside], 1 - _FPR)
    expected, found = (scores[inside] > threshold for scores in (on_stand_in, on_real))
    if clopper_pearson(found.sum(), len(found), TAIL)[0] > _SLACK * expected.mean() + _STRAYS:
        yield f"LiRA finds {percent(found.mean())} of its members, and {percent(expected.mean())} of the stand-in's"


def names_no_more(real: float, stand_in: float) -> list[Check]:
    """The shares of their members that the two models' split points name. Rounding hardly shows in the answers."""
    if real <= _SLACK * stand_in + _STRAYS:
        return []
    detail = (
        f"The model's thresholds name {percent(real)} of its members, and the stand-in's {percent(stand_in)}. Give "
        "the real recipe with --model or --train-fn."
    )
    return [Check(name="split points like its stand-in's", passed=False, detail=detail)]


def no_inheritance(inherited: Sequence[str]) -> Check:
    detail = "The stand-in starts from nothing that the model has."
    if inherited:
        detail = (
            f"The stand-in shares {listed(inherited)} with the model. If members shaped those, it knows its own "
            "non-members, and only a random hold-out can test that."
        )
    return Check(name="nothing inherited", passed=not inherited, detail=detail)


def holds_up(name: str, expected: Estimate | None, found: Estimate | None, guessing: float) -> Check:
    """A step that was fitted on the members outside the model makes them differ too, and no stand-in repeats it."""
    metric = Metric(name)
    passed = False
    if expected and found:
        passed = found.high - guessing >= (1 - _MOST_LOST) * (expected.low - guessing)
    detail = "The model does about as well on the non-members as the stand-in does on its own."
    if not passed:
        detail = (
            f"The non-members differ from the members, and {metric.words} falls from {metric.estimate(expected)} to "
            f"{metric.estimate(found)} on them. If they are from a later time, add --later. Otherwise prepare both "
            "sets alike, and put any step that was fitted on the members, such as target encoding, inside the model."
        )
    return Check(name="non-members like later records", passed=passed, detail=detail)
