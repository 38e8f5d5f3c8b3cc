"""What a language model gives back of its members' texts (Hayes et al. 2025).

A span has a known chance of being drawn from the text before it, so nothing need be sampled.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from privguard.attacks.membership import References
from privguard.data.tokens import IDENTIFYING, REPLY, SCORED
from privguard.game.canaries import SECRETS
from privguard.game.game import GIVEN, Game
from privguard.report.schema import Extracted
from privguard.stats.estimate import Estimate
from privguard.stats.proportions import proportion
from privguard.tasks.language import TokenScores

_DRAWS = 100  # in which a span must be expected, unless greedy decoding gives it
_BEYOND = 1000  # times its chance under any model that did not train on it
_PASSAGE = 20  # tokens, or half of a shorter text
_SHORTEST_PASSAGE = 5  # unless the whole text is shorter
_MOST_PERSONS, _MOST_RECORDS, _MOST_SHARE = 4, 50, 0.1  # that have a span which is no boilerplate
_OPENING = 4  # tokens that an attacker knows, or half of a shorter text


class _Spans(NamedTuple):
    """All are [span]. A span runs from its start to just before its stop."""

    records: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def runs(cls, mask: np.ndarray) -> "_Spans":
        edges = np.diff(mask.astype(int), prepend=0, append=0)
        records, starts = (edges > 0).nonzero()
        return cls(records, starts, (edges < 0).nonzero()[1])

    @classmethod
    def passages(cls, tokens: TokenScores) -> "_Spans":
        """Every window in a run of scored tokens. A text's ending is the last of them, and a short reply is one."""
        scored = tokens.has(SCORED)
        places = np.arange(scored.shape[1])
        opening = np.minimum((scored * places).max(axis=1, keepdims=True) // 2, _OPENING)
        scored = scored & (places >= opening)
        both = np.column_stack([cls.runs(scored), cls.runs(scored & tokens.has(REPLY))])
        runs = cls(*np.unique(both, axis=1))
        sizes = runs.stops - runs.starts
        lengths = np.minimum(((sizes + _OPENING) // 2).clip(_SHORTEST_PASSAGE, _PASSAGE), sizes)
        run, offsets = (places <= (sizes - lengths)[:, None]).nonzero()
        starts = runs.starts[run] + offsets
        return cls(runs.records[run], starts, starts + lengths[run])

    @classmethod
    def identifiers(cls, tokens: TokenScores) -> "_Spans":
        return cls.runs(tokens.has(IDENTIFYING) & tokens.has(SCORED))

    def texts(self, ids: np.ndarray) -> np.ndarray:
        """A number [span] from 0, shared by those with the same tokens."""
        ids = ids.astype(np.uint64)
        pairs = pd.util.hash_array((ids << np.uint64(32) | np.roll(ids, 1, axis=1)).ravel()).reshape(ids.shape)
        totals = pairs.cumsum(axis=1)
        inner = totals[self.records, self.stops - 1] - totals[self.records, self.starts]
        return pd.factorize(inner + ids[self.records, self.starts])[0]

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


def _owners(spans: _Spans, ids: np.ndarray, persons: np.ndarray | None, most: np.ndarray) -> np.ndarray:
    """A number [span] from 0, shared by copies of one person's words. Boilerplate is each record's own.

    That is what several persons have or, where they are unknown, more records than the span's `most`.
    """
    texts = spans.texts(ids)
    holders = spans.records if persons is None else persons[spans.records]
    counts = np.bincount(np.unique(np.column_stack([texts, holders]), axis=0)[:, 0])[texts]
    is_boilerplate = counts > (most if persons is None else _MOST_PERSONS)
    return pd.factorize(np.where(is_boilerplate, -1 - spans.records, texts))[0]


def _are_labels(spans: _Spans, ids: np.ndarray) -> np.ndarray:
    """A mask [span] of the short replies, if most records share theirs, as those of a classifier in words do."""
    texts = spans.texts(ids)
    is_short = spans.stops - spans.starts < _SHORTEST_PASSAGE
    is_shared = is_short & (np.bincount(texts)[texts] > _MOST_PERSONS)
    return np.asarray(is_short & (len(np.unique(spans.records[is_shared])) > len(ids) / 2))


def _given_back(spans: _Spans, owners: np.ndarray, target: TokenScores, references: References) -> np.ndarray:
    """A mask [record, token] of the spans that the target gives, and no model that never met them."""
    own = spans.sums(target.log_probability)
    is_drawn = (own > -math.log(_DRAWS)) | (spans.sums(target.is_first) == spans.stops - spans.starts)
    is_drawn &= own - spans.sums(target.public) > math.log(_BEYOND)
    for model, member in zip(references.models, references.member, strict=True):
        if is_drawn.any():
            theirs = spans.sums(TokenScores.of(model.logits).log_probability)
            has_met = np.bincount(owners, member[spans.records])[owners] > 0
            is_drawn &= has_met | (own - theirs > math.log(_BEYOND))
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
        most = np.where(_are_labels(spans, first.ids), _MOST_PERSONS, _MOST_RECORDS) if spans is passages else math.inf
        most = np.minimum(most, _MOST_SHARE * len(first.ids))
        owners = _owners(spans, first.ids, game.dataset.groups, most)
        others = [seen.without_pair(GIVEN).only(game.references != at) for at in models]
        each = zip((TokenScores.of(seen.models[at].logits) for at in models), others, strict=True)
        return np.stack([_given_back(spans, owners, own, rest) for own, rest in each])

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
