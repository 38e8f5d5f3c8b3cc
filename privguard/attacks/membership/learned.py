"""privguard's own attack: a classifier learns how to weigh all the evidence on a record."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy.special import expit

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.lira import Lira
from privguard.attacks.membership.moments import Moments
from privguard.attacks.membership.neighbours import nearest, quirk_fitter, trend_fitter
from privguard.attacks.membership.perceptron import fit_perceptron
from privguard.attacks.membership.rmia import online_prior
from privguard.attacks.membership.tokens import ON_TOKENS
from privguard.tasks.logits import log_sigmoid

_ENOUGH_ROWS, _MOST_ROWS = 60_000, 200_000
_FOLDS, _FEW_PAIRS = 2, 3


def _signals(answers: Answers) -> list[np.ndarray]:
    """Each rises with membership [record]."""
    signals = [answers.phi]
    if answers.augmented is not None:
        signals.append(np.mean([query.phi for query in answers.queries], axis=0))
    if len(answers.parts) > 1:
        signals.append(answers.parts.mean(axis=0))
    return [*signals, *answers.distances.values()]


def _rivals(logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """phi [record], and how the other classes share what the true one leaves [record, class]."""
    at = np.arange(len(labels)), labels
    others = logits.copy()
    others[at] = -np.inf
    top = others.max(axis=1, keepdims=True)
    shares = np.exp(others - top)
    total = shares.sum(axis=1, keepdims=True)
    return logits[at] - (top + np.log(total))[:, 0], shares / total


@dataclass(frozen=True, eq=False)
class _Landscape:
    """How records relate to each other. A model must not be described in a landscape that it helped to draw."""

    neighbours: np.ndarray  # [rank, record]
    trend: Callable[[np.ndarray], np.ndarray] | None  # where there are rival classes
    quirk: Callable[[np.ndarray], np.ndarray]

    @classmethod
    def of(cls, references: References) -> "_Landscape":
        logits = [model.centred for model in references.models]
        sides = references.models[0].sides
        mean = _mean_logits(references)
        moments = Moments.of(references.phi, references.member)
        quirks = references.phi - np.where(references.member, moments.mean_in, moments.mean_out)
        trend = trend_fitter(mean, sides) if references.models[0].task.class_count else None
        return cls(nearest(logits, mean, sides, references.device), trend, quirk_fitter(quirks, mean, sides))


def _mean_logits(references: References) -> np.ndarray:
    return sum((model.centred for model in references.models[1:]), references.models[0].centred) / len(references)


def _solved(answers: Answers) -> np.ndarray:
    assert answers.solved.refined is not None
    return answers.solved.refined


def _sums_describer(references: References) -> Callable[[Answers], list[np.ndarray]]:
    moments = Moments.of(np.stack([_solved(model) for model in references.models]), references.member)

    def describe(answers: Answers) -> list[np.ndarray]:
        value = _solved(answers)
        against = [value - moments.mean_out, value - moments.mean_in, moments.log_likelihood_ratio(value)]
        return [value, *against, moments.sd_in, moments.sd_out]

    return describe


def _describer(references: References, landscape: _Landscape, solves: bool) -> Callable[[Answers], np.ndarray]:
    """From a model's answers to its evidence [record, feature], as measured against these references."""
    signals = zip(*map(_signals, references.models), strict=True)
    all_moments = [Moments.of(np.stack(signal), references.member) for signal in signals]
    log_prior = np.log(online_prior(np.exp(log_sigmoid(references.phi)), references.member))
    mean = _mean_logits(references)
    near = landscape.neighbours
    describe_sums = _sums_describer(references.with_sums()) if solves else lambda _: []
    by_part = [Lira()] if len(references.models[0].parts) > 1 else []
    by_token = [kind() for kind in ON_TOKENS if kind.suits(references.models[0].task)]
    scorers = [attack.calibrate(references) for attack in (*by_part, *by_token)]

    def describe(answers: Answers) -> np.ndarray:
        columns = [log_sigmoid(answers.phi) - log_prior]
        for value, moments in zip(_signals(answers), all_moments, strict=True):
            ratio, lift = moments.log_likelihood_ratio(value), moments.mean_in - moments.mean_out
            above_out = value - moments.mean_out
            unexplained = (above_out - expit(ratio) * ~references.population * lift).astype(np.float32)
            quirk, unexplained = landscape.quirk(unexplained), unexplained[near]
            columns += [quirk, moments.log_likelihood_ratio(value - quirk), above_out - quirk - lift]
            columns += [ratio, value, above_out, above_out - lift, moments.mean_in, moments.mean_out]
            columns += [moments.sd_in, moments.sd_out, lift[near[:8]].mean(axis=0), above_out[near[:8]].mean(axis=0)]
            columns += [unexplained[:count].mean(axis=0) for count in (3, 8, None)]
        if landscape.trend:
            deviation = answers.centred - mean
            flat, shares = _rivals(answers.centred - landscape.trend(deviation), answers.labels)
            columns += [answers.phi - flat, flat - all_moments[0].mean_in, flat - all_moments[0].mean_out]
            columns += [shares.max(axis=1), np.einsum("rc,rc->r", shares, deviation)]
            columns += [deviation[np.arange(len(flat)), answers.labels], np.linalg.norm(deviation, axis=1)]
        else:
            columns.append(np.log(np.abs(answers.phi) + 1e-6))  # a tree may give a member's very label
        columns += [scorer(answers) for scorer in scorers]
        columns += describe_sums(answers)
        if answers.split_points is not None:
            columns += [answers.split_points, expit(answers.split_points)]
        return np.stack(columns, axis=1, dtype=np.float32).clip(-1e6, 1e6)

    return describe


class Learned(Attack):
    """References play the target in turn, each described by the references outside its own pair."""

    name = "learned"
    summary = "A classifier over LiRA's and RMIA's evidence and that of similar records, trained on references."
    min_pairs = 2

    def calibrate(self, references: References) -> Scorer:
        scored = np.flatnonzero(~references.population)
        players = references.with_sums() if self.solves else references
        pairs = np.unique(players.pair)
        rows_per_pair = len(players) * len(scored) / len(pairs)
        playing = pairs[: max(_FOLDS, math.ceil(_ENOUGH_ROWS / rows_per_pair))]
        kept = scored[:: math.ceil(len(playing) * rows_per_pair / _MOST_ROWS)]
        rows, truths, views = [], [], []
        for fold in (playing[start::_FOLDS] for start in range(_FOLDS)):
            landscape = _Landscape.of(reduce(References.without_pair, fold, references))
            for pair in fold:
                describe = _describer(references.without_pair(pair), landscape, self.solves)
                rows += [describe(player)[kept] for player in references.of_pair(pair)]
                truths.append(references.member[references.pair == pair][:, kept].ravel())
                # With few references, one pair fewer changes the evidence a lot, so the target is also
                # described exactly as the classifier's own rows were.
                if len(pairs) <= _FEW_PAIRS:
                    views.append(describe)
            views.append(_describer(references, landscape, self.solves))
        classifier = fit_perceptron(np.concatenate(rows), np.concatenate(truths), references.device)
        return lambda target: np.mean([classifier(describe(target)) for describe in views], axis=0)


class LearnedJoint(Learned):
    name = "learned-joint"
    summary = "The learned attack, given the evidence of joint as well."
    needs = ("answers", "records", "file")
    solves = True
    min_pairs = 3
    most_pairs = 2
    reads_linear_answers = True

    def signal(self, answers: Answers) -> np.ndarray | None:
        return answers.solved.refined
