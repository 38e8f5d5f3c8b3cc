"""The tokens of an update's texts. In an embedding, only their rows move."""

import torch
from torch.nn import functional

from privguard.attacks.updates.base import DecodingAttack, Fitted, OnWeights
from privguard.attacks.updates.evidence import Attacker, Contents, Shadows

_BINS = 24
_EVERYWHERE = 0.9  # of the records. A token that is in more, as padding is, says nothing of anyone.


class Tokens(OnWeights, DecodingAttack):
    """Guesses are scores [update, token]. The error is the share of an update's n tokens that the top n miss.

    Shadow updates show how far a used row and an unused one move, which under noise is weighed against how common its
    token is.
    """

    name = "tokens"
    summary = "Names the tokens in an update's texts, from the rows of an embedding that moved."
    metric = "missed"
    sizes = "any"

    def fit(self, shadows: Shadows) -> Fitted:
        moved = self.clues(shadows.seen).tokens
        is_used = _used(shadows.contents, moved.shape[1]).bool()
        sides = moved[is_used], moved[~is_used]
        levels = torch.linspace(0, 1, _BINS, device=moved.device)
        edges = torch.cat(
            [side.sort().values[(levels * (len(side) - 1)).long()] for side in sides if len(side)]
        ).unique()
        used, unused = (torch.bucketize(side, edges).bincount(minlength=len(edges) + 1) + 0.5 for side in sides)
        ratios = (used / used.sum()).log() - (unused / unused.sum()).log()
        prior = _prior(shadows.attacker, shadows.contents.size)
        return Fitted(
            lambda seen: prior + ratios[torch.bucketize(self.clues(seen).tokens, edges)], "the rows that moved"
        )

    def errors(self, guesses: torch.Tensor, truth: Contents) -> torch.Tensor:
        is_used = _used(truth, guesses.shape[1]) * guesses.isfinite()
        counts = is_used.sum(dim=1, keepdim=True)
        ranks = guesses.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        return (is_used * (ranks >= counts)).sum(dim=1) / counts[:, 0].clamp(min=1)

    def baselines(self, attacker: Attacker, truth: Contents) -> dict[str, torch.Tensor]:
        return {"commonest tokens": _prior(attacker, truth.size).expand(len(truth), -1)}


def _used(contents: Contents, vocabulary: int) -> torch.Tensor:
    """1 or 0 [update, token]"""
    assert contents.records.tokens is not None
    tokens = contents.records.tokens[contents.rows].flatten(1)
    return torch.zeros(len(tokens), vocabulary, device=tokens.device).scatter_(1, tokens, 1)


def _prior(attacker: Attacker, size: int) -> torch.Tensor:
    """The log-odds [token] of being in an update, or minus infinity for one that does not count."""
    assert attacker.records.tokens is not None
    tokens = attacker.records.tokens.sort(dim=1).values
    is_first = functional.pad(tokens.diff(dim=1) > 0, (1, 0), value=True)
    shares = (tokens[is_first].bincount(minlength=attacker.vocabulary) + 0.5) / (len(tokens) + 1)
    return (1 - (1 - shares) ** size).logit(1e-6).masked_fill(shares > _EVERYWHERE, -torch.inf)
