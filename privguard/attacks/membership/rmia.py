"""The robust membership inference attack (Zarifzadeh, Liu and Shokri 2024)."""

import math

import numpy as np
from pydantic import Field

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import masked_mean
from privguard.stats.roc import Roc
from privguard.tasks import Task
from privguard.tasks.logits import log_sigmoid

_TINY = np.finfo(np.float64).tiny
_MOST_VOTED = 500
_UNTUNED_A = 0.3  # the paper's value on CIFAR-10


def online_prior(p: np.ndarray, member: np.ndarray) -> np.ndarray:
    """Pr(x) [record] from the references' true-class probabilities [model, record]."""
    overall = p.mean(axis=0)
    return np.maximum((masked_mean(p, member, overall) + masked_mean(p, ~member, overall)) / 2, _TINY)


def offline_prior(p: np.ndarray, member: np.ndarray, a: float) -> np.ndarray:
    """Pr(x) from OUT references alone, taking mean IN to be a * mean OUT + 1 - a."""
    mean_out = masked_mean(p, ~member, p[~member].mean())
    return np.maximum(((1 + a) * mean_out + (1 - a)) / 2, _TINY)


def share_beaten(log_ratios: np.ndarray, population: np.ndarray, gamma: float) -> np.ndarray:
    """The share of population records z with ratio(x) / ratio(z) > gamma on most queries [query, record].

    Ties are broken by ratio(x). Otherwise every record that beats the whole population shares the top
    score, and the TPR at a low FPR reads far too low. With no population, the scored records stand in.
    """
    rivals = log_ratios[:, population] if population.any() else log_ratios
    bars = log_ratios - np.log(gamma)
    if len(log_ratios) == 1:
        beaten = np.searchsorted(np.sort(rivals[0]), bars[0])
    else:  # a vote cannot be sorted, so it is held against a bounded sample
        rivals = rivals[:, :: math.ceil(rivals.shape[1] / _MOST_VOTED)].astype(np.float32)
        parts = np.array_split(bars.astype(np.float32), math.ceil(bars.shape[1] / 256), axis=1)
        votes = ((part[:, :, None] > rivals[:, None]).sum(axis=0, dtype=np.uint8) for part in parts)
        beaten = np.concatenate([(won > len(bars) / 2).sum(axis=1) for won in votes])
    return (beaten + 0.5 + np.arctan(log_ratios.mean(axis=0)) / np.pi) / (rivals.shape[1] + 1)


class Rmia(Attack):
    name = "rmia"
    summary = "Ranks a record's gain in likelihood over the references among that of population records."

    gamma: float = Field(2.0, gt=0, description="factor by which a record must beat a population record")
    temperature: float = Field(1.0, gt=0, description="softmax temperature")

    @classmethod
    def suits(cls, task: Task) -> bool:
        return task.has_likelihood

    def calibrate(self, references: References) -> Scorer:
        log_priors = np.log(self._priors(references))

        def score(target: Answers) -> np.ndarray:
            log_ratios = np.stack([self._log_p(query) for query in target.queries]) - log_priors
            return share_beaten(log_ratios, references.population, self.gamma)

        return score

    def _log_p(self, answers: Answers) -> np.ndarray:
        if self.temperature == 1:
            return log_sigmoid(answers.phi)
        return log_sigmoid(answers.task.signal(answers.logits / self.temperature, answers.labels))

    def _p(self, references: References) -> np.ndarray:
        return np.exp([self._log_p(model) for model in references.models])

    def _priors(self, references: References) -> list[np.ndarray]:
        return [online_prior(self._p(query), references.member) for query in references.queries]


class RmiaOffline(Rmia):
    name = "rmia-offline"
    summary = "RMIA from the references that were trained without the record."
    needs_in = False

    a: float | None = Field(None, ge=0, le=1, description="slope from OUT to IN; tuned on references if unset")

    def _priors(self, references: References) -> list[np.ndarray]:
        a = self._tune(references.sample(20_000)) if self.a is None else self.a
        return [offline_prior(self._p(query), references.member, a) for query in references.queries]

    def _tune(self, references: References) -> float:
        """The `a` with which the other references best attack the first."""
        others, truth = references.without_pair(references.pair[0]), references.member[0]
        if others.member.all() or truth.all() or not truth.any():
            return _UNTUNED_A
        p, log_p = self._p(others), self._log_p(references.models[0])
        return max(
            np.linspace(0, 1, 11).tolist(),
            key=lambda a: Roc.of(log_p - np.log(offline_prior(p, others.member, a)), truth).auc,
        )
