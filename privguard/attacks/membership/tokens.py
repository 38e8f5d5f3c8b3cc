"""Attacks on a language model's answers, token by token."""

from abc import abstractmethod

import numpy as np
import pandas as pd

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.moments import masked_mean
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.tasks.language import TokenScores

_LOWEST = 0.2  # of a text's tokens, for Min-K%++
_WINDOWS = (2, 3, 4, 6, 9, 13, 18, 25, 32, 40)
_CLIP = 1.5  # deviations, past which one token says no more


class TokenLira(Attack):
    """Each model also favours some words everywhere. That shows in the other records, and is taken out."""

    name = "lira-tokens"
    summary = "LiRA on each token of a text, against the midpoint of the references with and without that text."
    task = LANGUAGE_MODEL

    def calibrate(self, references: References) -> Scorer:
        each = [TokenScores.of(model.logits) for model in references.models]
        values, member = np.stack([one.log_probability for one in each]), references.member[:, :, None]
        overall = values.mean(axis=0)
        middle = (masked_mean(values, member, overall) + masked_mean(values, ~member, overall)) / 2
        records, places = each[0].trained.nonzero()
        words, earlier = (each[0].ids[records, places - back].astype(np.int64) for back in (0, 1))

        def score(target: Answers) -> np.ndarray:
            above = (TokenScores.of(target.logits).log_probability - middle)[records, places]
            for key, prior in ((words, 2), (words << 24 | earlier, 1)):
                above = above - _elsewhere(above - above.mean(), key, records, prior)
            most = _CLIP * above.std()
            return np.bincount(records, above.clip(-most, most), len(middle))

        return score


def _elsewhere(values: np.ndarray, keys: np.ndarray, records: np.ndarray, prior: float) -> np.ndarray:
    """For each value, the mean of those with its key in other records, and of `prior` zeros."""
    anywhere = pd.factorize(keys)[0]
    here = pd.factorize(anywhere * (records.max(initial=0) + 1) + records)[0]
    totals, counts = (np.bincount(anywhere, one)[anywhere] - np.bincount(here, one)[here] for one in (values, None))
    return np.asarray(totals / (counts + prior))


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
