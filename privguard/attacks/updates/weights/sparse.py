"""A record with many zeros is a sparse vector in the span of a layer's inputs, which a mixture of records is not."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch.nn import functional

from privguard.attacks.updates.weights.span import without

_KNOWN_SHARES = (0, 0.4, 0.7)  # of the records, that each search takes to be found already
_FLOORS = np.geomspace(0.5, 0.01, 10).tolist()  # one for each round: values under it count as zero
_PLAIN_STARTS = 3  # for each direction
_NEGATIVE = 10  # how many times as much a value counts if it is below zero, where no record is
_ZERO = 1e-3
_DISTINCT = 0.02
_UNUSED = 1e-6


@dataclass(frozen=True, eq=False)
class _Search:
    rows: torch.Tensor  # [update, value, direction]
    is_signed: torch.Tensor  # [value]
    is_used: torch.Tensor  # [update, direction]

    @classmethod
    def of(cls, basis: torch.Tensor, is_signed: torch.Tensor, evening: float) -> "_Search":
        """Each value is divided by that power of its length in the span, so that faint ones count too."""
        lengths = basis.norm(dim=-1, keepdim=True)
        is_live = lengths > _UNUSED
        rows = is_live * basis / lengths.clamp(min=_UNUSED) ** evening
        mean_square = rows.square().sum(dim=(1, 2), keepdim=True) / is_live.sum(dim=1, keepdim=True)
        return cls((rows / mean_square.sqrt()).nan_to_num(0), is_signed, basis.square().sum(dim=1) > 0.5)

    @cached_property
    def _products(self) -> torch.Tensor:
        return (self.rows[..., None] * self.rows[..., None, :]).flatten(2)

    def run(self, starts: torch.Tensor, unknown: torch.Tensor) -> torch.Tensor:
        """By iteratively reweighted least squares. Each direction keeps a part in the span that is `unknown`."""
        directions = functional.normalize(starts @ unknown, dim=-1)
        ridge = torch.diag_embed(torch.where(self.is_used, 1e-3, 1e6))[:, None]
        totals = (~self.is_signed).to(self.rows) @ self.rows
        for floor in _FLOORS:
            directions = directions * torch.where(directions @ totals[..., None] < 0, -1, 1)
            values = directions @ self.rows.mT
            weights = torch.where((values < 0) & ~self.is_signed, _NEGATIVE, 1) / (values.square() + floor**2)
            grams = (weights @ self._products).view(*directions.shape, -1) + ridge
            solved = torch.linalg.solve_ex(grams, directions @ unknown)[0]
            directions = functional.normalize(solved.nan_to_num(0, 0, 0), dim=-1)
        return directions

    def unknown(self, found: torch.Tensor, share: float) -> torch.Tensor:
        """The projection onto what lies outside the sparsest of those `found`, as many as that `share` of the span."""
        used = torch.diag_embed(self.is_used.to(found))
        if not share:
            return used
        costs = ((found @ self.rows.mT).square() + _ZERO**2).log().sum(dim=-1)
        is_known = torch.arange(used.shape[-1], device=found.device) < share * self.is_used.sum(dim=1)[:, None]
        known = _independent(found, costs) * is_known[..., None]
        return used - torch.linalg.pinv(known) @ known


def _independent(directions: torch.Tensor, costs: torch.Tensor) -> torch.Tensor:
    """A basis of the cheapest unit `directions` that are no mixture of cheaper ones. Zeros fill it up."""
    rest, picks = directions, []
    for _ in range(directions.shape[-1]):
        best = costs.masked_fill(rest.norm(dim=-1) < _DISTINCT, torch.inf).min(dim=1, keepdim=True)
        picks.append(directions.take_along_dim(best.indices[..., None], dim=1) * best.values.isfinite()[..., None])
        rest = without(rest, best.indices)
    return torch.cat(picks, dim=1)


def sparse_vectors(basis: torch.Tensor, is_signed: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """[update, vector, value] in the span of `basis` [update, value, direction]. `is_signed` [value] may be negative.

    Most starts end at the sparsest few records. So each further search is held outside the span of those.
    """
    updates, _, rank = basis.shape

    def starts(count: int) -> torch.Tensor:
        return torch.randn(updates, count, rank, generator=generator, device=basis.device)

    search = _Search.of(basis, is_signed, evening=0.5)
    found = basis.new_zeros(updates, 0, rank)
    for share in _KNOWN_SHARES:
        found = torch.cat([found, search.run(starts(rank), search.unknown(found, share))], dim=1)
    plain = _Search.of(basis, torch.ones_like(is_signed), evening=0)  # under noise, faint values and signs mislead
    return torch.cat([found, plain.run(starts(_PLAIN_STARTS * rank), plain.unknown(found, 0))], dim=1) @ basis.mT
