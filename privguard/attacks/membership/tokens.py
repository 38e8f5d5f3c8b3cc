"""Attacks on a language model's answers, token by token."""

from abc import abstractmethod

import numpy as np

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import masked_mean
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.tasks.language import TokenScores

_LOWEST = 0.2  # of a text's tokens, for Min-K%++
_WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)


class TokenLira(Attack):
    """A token that membership moves further is as much noisier, so the log-likelihood ratio weighs all alike."""

    name = "lira-tokens"
    summary = "LiRA on each token of a text, against the midpoint of the references with and without that text."
    task = LANGUAGE_MODEL

    def calibrate(self, references: References) -> Scorer:
        totals, member = np.stack([_total(model) for model in references.models]), references.member
        overall = totals.mean(axis=0)
        middle = (masked_mean(totals, member, overall) + masked_mean(totals, ~member, overall)) / 2
        return lambda target: _total(target) - middle


def _total(answers: Answers) -> np.ndarray:
    return np.asarray(TokenScores.of(answers.logits).gain.sum(axis=1, dtype=np.float64))


class _Baseline(Attack):
    """It needs no references, and misses most of what they show. So it may fail a model, and never passes one."""

    task = LANGUAGE_MODEL
    needs_in = needs_out = False
    min_pairs = 0

    def calibrate(self, references: References) -> Scorer:
        return lambda target: self.score(TokenScores.of(target.logits))

    @abstractmethod
    def score(self, tokens: TokenScores) -> np.ndarray: ...


class PublicRatio(_Baseline):
    """Carlini et al. (2021)."""

    name = "public-ratio"
    summary = "A text's likelihood under a language model, over that under the public model that it started from."

    def score(self, tokens: TokenScores) -> np.ndarray:
        return tokens.mean(tokens.gain)


class MinK(_Baseline):
    """Zhang et al. (2025)."""

    name = "min-k"
    summary = "Min-K%++: the fifth of a text's tokens that surprise a language model most, in its own deviations."

    def score(self, tokens: TokenScores) -> np.ndarray:
        lowest = np.sort(np.where(tokens.trained, tokens.deviation, np.inf), axis=1)
        counts = np.ceil(_LOWEST * tokens.trained.sum(axis=1, keepdims=True))
        return np.asarray(np.where(np.arange(lowest.shape[1]) < counts, lowest, 0).sum(axis=1) / counts[:, 0].clip(1))


class EzMia(_Baseline):
    """The rises over the falls, as a share of both, so that a text with no fall scores highest."""

    name = "ez-mia"
    summary = "On the tokens that a language model guesses wrong, how far it rose above the public model and not fell."

    def score(self, tokens: TokenScores) -> np.ndarray:
        gain = tokens.gain.astype(np.float64) * (tokens.is_first == 0)
        both = np.abs(gain).sum(axis=1)
        without_errors = np.asarray(tokens.trained.any(axis=1), np.float64)
        return np.asarray(np.divide(gain.clip(min=0).sum(axis=1), both, out=without_errors, where=both > 0))


class Windows(_Baseline):
    name = "windows"
    summary = (
        "The share of a text's windows, of 2 to 40 tokens, that a language model prefers more than the public one."
    )

    def score(self, tokens: TokenScores) -> np.ndarray:
        gains, counts = (np.pad(one, [(0, 0), (1, 0)]).cumsum(axis=1) for one in (tokens.gain, tokens.trained))
        shares, sizes = np.zeros((2, len(gains)))
        for size in _WINDOWS:
            is_inside = 2 * (counts[:, size:] - counts[:, :-size]) > size
            votes = (is_inside & (gains[:, size:] > gains[:, :-size])).sum(axis=1)
            shares += votes / is_inside.sum(axis=1).clip(1)
            sizes += is_inside.any(axis=1)
        return np.asarray(shares / sizes.clip(1))


ON_TOKENS: list[type[Attack]] = [TokenLira, PublicRatio, MinK, EzMia, Windows]
