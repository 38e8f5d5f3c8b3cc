"""The inputs of the first dense layer that changed. Its change is a sum of outer products, one for each record.

So its rows lie in the span of the records, whatever each record's share of the change. A row is one record where only
that one is active in its unit (Boenisch et al. 2023). And a record with many zeros is a sparse vector of the span,
which a mixture of records is not.
"""

from dataclasses import dataclass

import torch
from torch.nn import functional

from privguard.attacks.updates.view import View

_MOST_SEARCHED = 32  # dimensions of a span; the search costs their cube
_STARTS = 4  # for each dimension
_ROUNDS = 10
_ALIKE = 0.9  # the cosine, about the mean record, above which two candidates are one record
_TINY = 1e-7
_PULLED_VALUES = 2**20  # held at once


@dataclass(frozen=True, eq=False)
class Span:
    """The strongest directions of a layer's change. Those that noise or rounding could explain are zero."""

    outputs: torch.Tensor  # [update, out, direction]
    strengths: torch.Tensor  # [update, direction]
    inputs: torch.Tensor  # [update, in + 1, direction]

    @classmethod
    def of(cls, change: torch.Tensor, rank: int) -> "Span":
        if change.shape[1] > change.shape[2]:  # the shorter side has the smaller Gram matrix
            turned = cls.of(change.mT, rank)
            return cls(turned.inputs, turned.strengths, turned.outputs)
        change = change.double().nan_to_num(0, 0, 0)
        squares, outputs = torch.linalg.eigh(change @ change.mT)
        strengths, outputs = squares.clamp(min=1e-60).sqrt().flip(-1), outputs.flip(-1)
        rank = min(rank, *change.shape[1:])
        noise = strengths[:, rank + 2 : rank + 3] if rank + 3 < min(change.shape[1:]) else 0 * strengths[:, :1]
        is_signal = strengths[:, :rank] > (1.5 * noise).maximum(_TINY * strengths[:, :1])
        is_signal[:, 0] = True
        outputs = outputs[..., :rank] * is_signal[:, None]
        inputs = change.mT @ outputs / strengths[:, None, :rank]
        return cls(outputs.float(), (strengths[:, :rank] * is_signal).float(), inputs.float())


def outside(vectors: torch.Tensor, basis: torch.Tensor) -> torch.Tensor:
    """The logarithm of the share of each vector [update, vector, value] that is not in the span of `basis`."""
    unit = functional.normalize(vectors, dim=-1, eps=1e-30)
    return (1 - (unit @ basis).square().sum(dim=-1)).clamp(min=_TINY).log()


def _sparse_vectors(basis: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """[update, start, value], by iteratively reweighted least squares on the sphere."""
    rank = basis.shape[-1]
    is_used = basis.square().sum(dim=1) > 0.5
    starts = torch.randn(len(basis), _STARTS * rank, rank, generator=generator, device=basis.device)
    mixtures = functional.normalize(starts * is_used[:, None], dim=-1)
    products = (basis[..., None] * basis[..., None, :]).flatten(2)
    ridge = torch.diag_embed(torch.where(is_used, 1e-3, 1e6))[:, None]
    for round_ in range(_ROUNDS):
        squares = (mixtures @ basis.mT).square()
        weights = 1 / (squares + max(0.3 * 0.4**round_, 1e-5) * squares.mean(dim=-1, keepdim=True) + 1e-20)
        grams = (weights @ products).view(*mixtures.shape, rank) + ridge
        mixtures = functional.normalize(torch.linalg.solve_ex(grams, mixtures)[0].nan_to_num(0, 0, 0), dim=-1)
    return mixtures @ basis.mT


def _scaled(vectors: torch.Tensor, own: torch.Tensor) -> torch.Tensor:
    """So that the last value, the bias's input, is 1. Where that is missing or rounded away, a usual length serves."""
    exact = (vectors[..., :-1] / vectors[..., -1:]).nan_to_num(0, 0, 0)
    usual = functional.normalize(vectors[..., :-1], dim=-1, eps=1e-30) * own.norm(dim=1).mean()
    usual = usual * torch.where(usual @ own.mean(dim=0) < 0, -1, 1)[..., None]
    lengths = exact.norm(dim=-1, keepdim=True)
    return torch.where((lengths > 0) & (lengths < 2 * own.norm(dim=1).max()), exact, usual)


def _pulls(view: View, features: torch.Tensor) -> torch.Tensor:
    """[record, class, out]: what each record would do at the layer's outputs, for each label that it might have."""
    name, layer = next(iter(view.dense_layers.items()))
    with layer.register_forward_pre_hook(lambda *_: features):
        layers, scores = view.slopes(view.own[:1].expand(len(features), *view.own.shape[1:]))
    _, slopes = layers[name]
    # Measured from the likeliest class, whose own tiny error would otherwise be lost to rounding.
    slopes = slopes - slopes.take_along_dim(scores.argmax(dim=1)[:, None, None], dim=1)
    return slopes - scores.softmax(dim=1)[:, None] @ slopes


def _misfits_by_label(view: View, candidates: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
    """[update, candidate, class]: how far each one's pull on the layer is from the span of its `outputs`."""
    updates, width, _ = outputs.shape
    parts = []
    for some in candidates.split(max(_PULLED_VALUES // (updates * width * view.task.outputs), 1), dim=1):
        pulls = _pulls(view, some.flatten(0, 1)).view(updates, -1, width)
        parts.append(outside(pulls, outputs).view(*some.shape[:2], -1))
    return torch.cat(parts, dim=1)


def recover(
    view: View, change: torch.Tensor, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The likeliest inputs [update, size, value] with their labels, and how far each is from fitting the change.

    The misfit is a logarithm: 0 where it explains nothing, and under -5 for a record that came back whole.
    """
    own, one = view.own_features[:, :-1], view.own_features[0, -1].item()
    span = Span.of(change, view.size)
    vectors = [(span.outputs * span.strengths[:, None]) @ span.inputs.mT if view.size > 1 else span.inputs.mT]
    if view.size > 1:
        vectors.append(_sparse_vectors(span.inputs[..., :_MOST_SEARCHED], generator))
    candidates = _scaled(torch.cat(vectors, dim=1), own).clamp(*(view.bounds if view.takes_records else own.aminmax()))
    misfits, labels = _misfits_by_label(view, candidates, span.outputs).min(dim=-1)
    misfits = (misfits + outside(functional.pad(candidates, (0, 1), value=one), span.inputs)) / 2
    picked, misfits = _distinct(candidates - own.mean(dim=0), misfits, view.size)
    return candidates.take_along_dim(picked[..., None], 1), labels.gather(1, picked), misfits


def _distinct(centred: torch.Tensor, misfits: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The places of the best candidates that are unlike each other, and their misfits. Those left over have 0."""
    unit = functional.normalize(centred, dim=-1)
    likeness = unit @ unit.mT
    picks = []
    for _ in range(count):
        picks.append(best := misfits.min(dim=1, keepdim=True))
        is_alike = likeness.take_along_dim(best.indices[..., None], 1)[:, 0] > _ALIKE
        misfits = misfits.masked_fill(is_alike, 0).scatter(1, best.indices, 0)
    return torch.cat([pick.indices for pick in picks], dim=1), torch.cat([pick.values for pick in picks], dim=1)
