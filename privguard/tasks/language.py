"""Predicting each next token of a text. Scores are [record, kind, token], and there are no labels or decisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from privguard.data.dataset import LANGUAGE_MODEL
from privguard.data.tokens import DROPPED, SCORED, flags_of, ids_of, public_log_probabilities
from privguard.report.metrics import LANGUAGE_METRICS
from privguard.stats.jackknife import ratio
from privguard.tasks.base import ScoreKind, Strata, Task
from privguard.tasks.metrics import Outcomes, Replicator

_FAR_WORSE = 0.5  # in nats for each token


@dataclass(frozen=True, eq=False)
class TokenScores:
    """One model's scores by their kinds, each [record, token]. The first four are 0 where a token is not scored."""

    log_probability: np.ndarray
    deviation: np.ndarray  # of that from its mean over the model's own draws, in their standard deviations
    is_first: np.ndarray  # 1 where the token is the model's first guess
    public: np.ndarray  # its log-probability before the fine-tuning
    flags: np.ndarray
    ids: np.ndarray  # of every token

    @classmethod
    def of(cls, scores: np.ndarray) -> "TokenScores":
        return cls(*scores.swapaxes(0, 1))

    @staticmethod
    def stacked(predictions: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """Scores, from the first three kinds [kind, record, token] and the records."""
        known = public_log_probabilities(tokens), flags_of(tokens), ids_of(tokens)
        return np.stack([*predictions, *known], axis=1, dtype=np.float32)

    def has(self, flag: int) -> np.ndarray:
        return np.asarray(self.flags.astype(np.int64) & flag != 0)

    @property
    def trained(self) -> np.ndarray:
        """A mask of the tokens on which a member's loss fell. The attacker knows which a defense leaves out."""
        return self.has(SCORED) & ~self.has(DROPPED)

    @property
    def gain(self) -> np.ndarray:
        """Over the public model, on those tokens."""
        return np.asarray((self.log_probability - self.public) * self.trained)

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[record], over those tokens."""
        trained = self.trained
        return np.asarray((values * trained).sum(axis=1, dtype=np.float64) / np.maximum(trained.sum(axis=1), 1))


def _mean_log_probability(outcomes: Outcomes, column: int) -> np.ndarray:
    mean = outcomes.jackknife.mean
    return ratio(mean(outcomes.answers[:, column]), mean(outcomes.answers[:, -1]))


def _perplexity(outcomes: Outcomes, column: int) -> np.ndarray:
    return np.exp(-_mean_log_probability(outcomes, column))


@dataclass(frozen=True)
class LanguageModelling(Task):
    name = LANGUAGE_MODEL
    ranking_metric = "neg_log_loss"
    has_likelihood = True

    @property
    def outputs(self) -> int:
        """One for each token, which only the records can count."""
        return 1

    def scores(self, outputs: np.ndarray, kind: ScoreKind, columns: np.ndarray | None = None) -> np.ndarray:
        return outputs

    def decide(self, scores: np.ndarray) -> np.ndarray:
        return np.zeros(len(scores), np.int64)

    def signal(self, scores: np.ndarray, labels: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
        tokens = TokenScores.of(scores)
        return tokens.mean(tokens.log_probability)

    def comparable(self, scores: np.ndarray) -> np.ndarray:
        tokens = TokenScores.of(scores)
        return np.column_stack([tokens.mean(tokens.gain), np.log1p(tokens.trained.sum(axis=1))])

    def answers(self, scores: np.ndarray, kind: ScoreKind = "logits") -> np.ndarray:
        """[record, 3]: the sums of its own log-probabilities and of the public model's, and the number of tokens."""
        tokens = TokenScores.of(scores)
        parts = tokens.log_probability, tokens.public, tokens.has(SCORED)
        return np.column_stack([part.sum(axis=1, dtype=np.float64) for part in parts])

    @property
    def metrics(self) -> Mapping[str, Replicator]:
        each = [partial(metric, column=column) for column in (0, 1) for metric in (_mean_log_probability, _perplexity)]
        return dict(zip(LANGUAGE_METRICS, each, strict=True))

    def guesses(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The public model takes their place, and has metrics of its own."""
        return np.zeros((len(labels), 3)), labels

    def strata(self, labels: np.ndarray) -> Strata:
        return Strata("texts", labels, ["all"])

    def fault(self, scores: np.ndarray, decisions: np.ndarray, labels: np.ndarray) -> str | None:
        """One that has learned its members by heart is worse on all other texts, and is no less of a leak for that."""
        tokens = TokenScores.of(scores)
        is_worse = tokens.mean(tokens.gain).max() < -_FAR_WORSE
        return "predicts every text far worse than the public model does" if is_worse else None

    def mislabelled(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return labels
