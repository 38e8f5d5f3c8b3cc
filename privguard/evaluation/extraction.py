"""What a language model gives back of its members' texts (Hayes et al. 2025).

A span has a known chance of being drawn from the text before it, so nothing need be sampled.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from privguard.attacks.membership import References
from privguard.data.tokens import IDENTIFYING, SCORED
from privguard.game.canaries import SECRETS
from privguard.game.game import GIVEN, Game
from privguard.report.schema import Extracted
from privguard.stats.estimate import Estimate
from privguard.stats.proportions import proportion
from privguard.tasks.language import TokenScores

_DRAWS = 100  # in which a span must be expected, unless greedy decoding gives it
_BEYOND = 1000  # times its chance under any model that did not train on it
_PASSAGE = 20  # tokens, or half of a shorter text
_SHORTEST_PASSAGE = 5
_OPENING = 4  # tokens that an attacker knows at least


class _Spans(NamedTuple):
    """All are [span]. A span runs from its start to just before its stop."""

    records: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def passages(cls, tokens: TokenScores) -> "_Spans":
        """Every run of scored tokens that is long enough. A text's ending is the last of them."""
        scored = tokens.has(SCORED)
        lengths = np.minimum((scored.sum(axis=1) + 1) // 2, _PASSAGE)
        records, starts = (scored & (lengths >= _SHORTEST_PASSAGE)[:, None]).nonzero()
        spans = cls(records, starts, np.minimum(starts + lengths[records], scored.shape[1]))
        return spans.take((spans.sums(scored) == lengths[records]) & (starts >= _OPENING))

    @classmethod
    def identifiers(cls, tokens: TokenScores) -> "_Spans":
        edges = np.diff((tokens.has(IDENTIFYING) & tokens.has(SCORED)).astype(int), prepend=0, append=0)
        records, starts = (edges > 0).nonzero()
        return cls(records, starts, (edges < 0).nonzero()[1])

    def take(self, chosen: np.ndarray) -> "_Spans":
        return _Spans(*(part[chosen] for part in self))

    def sums(self, values: np.ndarray) -> np.ndarray:
        totals = np.pad(values.cumsum(axis=1, dtype=np.float64), [(0, 0), (1, 0)])
        return np.asarray(totals[self.records, self.stops] - totals[self.records, self.starts])

    def mask(self, shape: tuple[int, ...]) -> np.ndarray:
        """[record, token]"""
        edges = np.zeros((shape[0], shape[1] + 1), int)
        np.add.at(edges, (self.records, self.starts), 1)
        np.add.at(edges, (self.records, self.stops), -1)
        return edges.cumsum(axis=1)[:, :-1] > 0


def _given_back(spans: _Spans, target: TokenScores, references: References) -> np.ndarray:
    """A mask [record, token] of the spans that the target gives, and no model without their record."""
    own = spans.sums(target.log_probability)
    is_drawn = (own > -math.log(_DRAWS)) | (spans.sums(target.is_first) == spans.stops - spans.starts)
    is_drawn &= own - spans.sums(target.public) > math.log(_BEYOND)
    for model, member in zip(references.models, references.member, strict=True):
        if is_drawn.any():
            theirs = spans.sums(TokenScores.of(model.logits).log_probability)
            is_drawn &= member[spans.records] | (own - theirs > math.log(_BEYOND))
    return spans.take(is_drawn).mask(target.ids.shape)


class Extraction(NamedTuple):
    figures: Extracted
    tokens: np.ndarray  # a mask [record, token] of what the first model gives back of its members


def extraction(game: Game, seen: References) -> Extraction | None:
    """None with no references, since a model gives back its data's boilerplate too."""
    if not (game.dataset.is_language and len(game.references)):
        return None
    first = TokenScores.of(seen.models[0].logits)
    passages, identifiers = _Spans.passages(first), _Spans.identifiers(first)

    def found(spans: _Spans, models: Sequence[int] | np.ndarray) -> np.ndarray:
        """[model, record, token]. A reference's partner never has its secrets, and so stands beside it."""
        others = [seen.without_pair(GIVEN).only(game.references != at) for at in models]
        each = zip(models, others, strict=True)
        return np.stack([_given_back(spans, TokenScores.of(seen.models[at].logits), rest) for at, rest in each])

    def share(tokens: np.ndarray, counted: np.ndarray) -> Estimate | None:
        return proportion(np.asarray(tokens.any(axis=2)), counted, game.units) if counted.any() else None

    of_identifiers = found(identifiers, game.targets)
    of_either = of_identifiers | found(passages, game.targets)
    holders = game.references
    has_identifier = identifiers.mask(first.ids.shape).any(axis=1)
    planted = game.member[holders] & game.canaries.get(SECRETS, False)
    members = share(of_either, game.trained)
    assert members
    figures = Extracted(
        members=members,
        non_members=share(of_either, game.unseen),
        identifiers=share(of_identifiers, game.trained & has_identifier),
        secrets=share(found(identifiers, holders) | found(passages, holders), planted),
    )
    return Extraction(figures, of_either[0] & game.trained[0, :, None])
