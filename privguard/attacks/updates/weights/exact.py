"""The inputs of the first dense layer that changed. Its change is a sum of outer products, one for each record.

So its rows lie in the span of the records, whatever each record's share of the change. A row is one record where only
that one is active in its unit (Boenisch et al. 2023). Further candidates come from a search for sparse vectors if
records have many zeros, and from unmixing the whole batch if they have few.
"""

from collections.abc import Sequence

import torch
from torch.nn import functional

from privguard.attacks.updates.view import View
from privguard.attacks.updates.weights.span import Span, completed, outside, without
from privguard.attacks.updates.weights.sparse import sparse_vectors
from privguard.attacks.updates.weights.unmixing import unmix

_MOST_SEARCHED = 32  # dimensions of a span; the search costs their cube
_MOST_UNMIXED = 64  # records
_SPARSE, _DENSE = 0.1, 0.4  # shares of zeros: records are searched for above the first, and unmixed below the second
_UNMIXING_STEPS = 3  # for each step of gradient matching, which costs far more
_HEAD_START = 6  # of an unmixed record's misfit. A mixture of records fits about as well, and is no record.
_ALIKE = 0.93  # the cosine above which two candidates are one record
_SPARSIFIED = 0.5  # the share of zeros in a change, above which they may have been put there
_ROUNDING = 1e-3  # of a change, that its span may leave out
_PULLED_VALUES = 2**20  # held at once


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


def _span(change: torch.Tensor, rank: int) -> Span:
    """Of a change that may have been sparsified. Zeros that its records leave do not spoil its low rank."""
    span = Span.of(change, rank)
    is_off = (change - span.outputs @ (span.outputs.mT @ change)).norm() > _ROUNDING * change.norm()
    if is_off and (change == 0).float().mean() > _SPARSIFIED:
        return Span.of(completed(change, span), rank)
    return span


def recover(
    view: View, changes: Sequence[torch.Tensor], steps: int, generator: torch.Generator
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The likeliest inputs [update, size, value] with their labels, and how far each is from fitting the change.

    `changes` are those of `view.dense_layers`. The misfit is a logarithm: 0 where it explains nothing, and under -5 for
    a record that came back whole.
    """
    own, one = view.own_features[:, :-1], view.own_features[0, -1].item()
    span = _span(changes[0].nan_to_num(0, 0, 0), view.size)
    zeros = (own == 0).float().mean().item()
    vectors = [(span.outputs * span.strengths[:, None]) @ span.inputs.mT if view.size > 1 else span.inputs.mT]
    if view.size > 1 and zeros > _SPARSE:
        is_signed = (view.own_features < 0).any(dim=0)
        vectors.append(sparse_vectors(span.inputs[..., :_MOST_SEARCHED], is_signed, generator))
    unmixes = bool(1 < view.size <= _MOST_UNMIXED and zeros < _DENSE and view.perceptron)
    if unmixes:
        vectors.append(unmix(view, span, changes[1:], _UNMIXING_STEPS * steps, generator))
    candidates = _scaled(torch.cat(vectors, dim=1), own)
    if not one:  # only a bias shows the sign
        candidates = torch.cat([-candidates, candidates], dim=1)
    candidates = candidates.clamp(*(view.bounds if view.takes_records else own.aminmax()))
    inputs = functional.pad(candidates, (0, 1), value=one)
    misfits, labels = _misfits_by_label(view, candidates, span.outputs).min(dim=-1)
    misfits = (misfits + outside(inputs, span.inputs)) / 2
    costs = misfits.clone()
    costs[:, -view.size :] -= _HEAD_START * unmixes
    picked, is_new = _distinct(_directions(view, inputs), costs, view.size)
    misfits, order = (misfits.gather(1, picked) * is_new).sort(dim=1, stable=True)
    picked = picked.gather(1, order)
    return candidates.take_along_dim(picked[..., None], 1), labels.gather(1, picked), misfits


def _directions(view: View, inputs: torch.Tensor) -> torch.Tensor:
    """Of length 1, about the mean record. A last value keeps a mixture of records within their span."""
    own = view.own_features[:, :-1]
    centred = inputs[..., :-1] - own.mean(dim=0)
    spread = own.var(dim=0).sum().sqrt().item()
    return functional.normalize(functional.pad(centred, (0, 1), value=spread / 2), dim=-1)


def _distinct(directions: torch.Tensor, costs: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The places of the best candidates, and whether each is unlike all before it.

    `costs` are below zero. They shrink for a candidate that is nearly a mixture of those that are picked.
    """
    likeness, rest, picks = directions @ directions.mT, directions, []
    for _ in range(count):
        picks.append(best := (costs * rest.norm(dim=-1).sqrt()).min(dim=1, keepdim=True))
        is_alike = likeness.take_along_dim(best.indices[..., None], 1)[:, 0] > _ALIKE
        costs = costs.masked_fill(is_alike, 0).scatter(1, best.indices, 0)
        rest = without(rest, best.indices)
    return torch.cat([pick.indices for pick in picks], dim=1), torch.cat([pick.values < 0 for pick in picks], dim=1)
