"""From each update's change of the weights to the few numbers that the attacks on it learn from."""

from collections.abc import Mapping

import torch
from torch.nn import functional

from privguard.attacks.updates.view import View, layer_change
from privguard.attacks.updates.weights import exact
from privguard.attacks.updates.weights.matching import match
from privguard.training.dp.gradients import RecordGradients

_MOST_MATCHED = 10  # records of one update; the rest move the weights too little to be found
_MOST_LAYERS = 3
_WHOLE = -2.5  # a misfit below which a record counts as found


def read_records(
    view: View, changes: Mapping[str, torch.Tensor], steps: int, generator: torch.Generator
) -> dict[str, torch.Tensor]:
    """`records` [update, record, value] with their `misfits`, the surest first, and `classes` [update, class, clue]."""
    pull = _class_pull(view, changes)
    count = min(view.size, _MOST_MATCHED)
    found = torch.zeros_like(pull)
    if view.first_layer is not None and view.own.is_floating_point():
        records, labels, misfits = exact.recover(view, layer_change(changes, view.first_layer), generator)
        found.scatter_add_(1, labels, (misfits < _WHOLE).to(found))
    elif view.own.is_floating_point():
        likeliest = pull.argsort(dim=1, descending=True)[:, torch.arange(count) % pull.shape[1]]
        starts = functional.one_hot(likeliest, pull.shape[1]) * 0.5 ** torch.arange(count).to(pull)[:, None]
        records, sizes = match(view, changes, pull[:, None] if count == 1 else starts + pull[:, None] / 4, steps)
        misfits = 2 * _WHOLE * sizes / sizes[:, :1].clamp(min=1e-30)
    else:  # token ids cannot be searched for by their gradient
        records, misfits = view.own[:1].flatten(1).expand(len(pull), 1, -1).float(), torch.zeros_like(pull[:, :1])
    classes = torch.stack([found, pull, (pull > 0).to(pull), (pull.abs() + 1e-6).log()], dim=-1)
    return {"records": records, "misfits": misfits, "classes": classes}


def _class_pull(view: View, changes: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """The sum of the records' errors [update, class], at length 1. It is read from the last layer, if that is dense."""
    last = next(reversed(view.dense_layers), None)
    if last is not None and view.dense_layers[last].out_features == view.task.outputs:
        change = layer_change(changes, last).double()
        pull = change[..., -1] + change[..., :-1].mean(dim=-1)  # a tiny change of the bias may be rounded away
    else:
        pull = _alignments(view, changes, view.own[:1].expand(view.task.outputs, *view.own.shape[1:]))
    return functional.normalize(pull - pull.mean(dim=1, keepdim=True), dim=1, eps=1e-30).nan_to_num(0, 0, 0).float()


def _gradients(view: View, records: torch.Tensor, labels: torch.Tensor) -> dict[str, torch.Tensor]:
    """Of each record's log-odds of its label, which keep their direction however well it is fitted."""

    def odds(outputs: torch.Tensor, label: torch.Tensor) -> torch.Tensor:
        scores = view.scores(outputs)[0]
        is_own = torch.arange(len(scores), device=scores.device) == label
        return (scores * is_own).sum() - scores.masked_fill(is_own, -torch.inf).logsumexp(dim=0)

    differentiate = RecordGradients(view.module)
    return dict(zip(differentiate.parameters, differentiate(records, labels, odds), strict=True))


def _alignments(view: View, changes: Mapping[str, torch.Tensor], records: torch.Tensor) -> torch.Tensor:
    gradients = _gradients(view, records, torch.arange(len(records), device=records.device))
    products = [change.flatten(1) @ gradients[name].flatten(1).T for name, change in changes.items()]
    return torch.stack(products).sum(dim=0)


def read_suspects(
    view: View, changes: Mapping[str, torch.Tensor], records: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    """[update, suspect, clue], for `records` [update, suspect, ...]. A member lies in the span of a layer's change."""
    shape = labels.shape
    with torch.enable_grad():
        layers, scores = view.trace(records.flatten(0, 1))
        is_own = functional.one_hot(labels.flatten(), scores.shape[1]).bool()
        odds = scores[is_own] - scores.masked_fill(is_own, -torch.inf).logsumexp(dim=1)
        read = list(layers)[-_MOST_LAYERS:]
        pulls = torch.autograd.grad(odds.sum(), [layers[name].outputs for name in read]) if read else ()
    clues = [odds.detach().view(shape)]
    products, lengths = [], []
    for name, pull in zip(read, pulls, strict=True):
        change = layer_change(changes, name)
        inputs, pull = exact.with_one(layers[name].inputs).view(*shape, -1), pull.view(*shape, -1)
        span = exact.Span.of(change, view.size)
        left, right = (functional.normalize(side, dim=-1, eps=1e-30) for side in (pull, inputs))
        along = (left @ span.outputs) * (right @ span.inputs)
        share = span.strengths / span.strengths[:, :1].clamp(min=1e-30)
        clues += [exact.outside(inputs, span.inputs), exact.outside(pull, span.outputs)]
        clues += [(along * (share**power * (share > 0))[:, None]).sum(dim=-1) for power in (1, 0.5, 0)]
        products.append(((pull @ change) * inputs).sum(dim=-1))
        lengths.append(pull.norm(dim=-1) * inputs.norm(dim=-1))
    # Under noise the span says little, and the cosine between a record's gradient and the change says most.
    if read:
        moved = torch.cat([layer_change(changes, name).flatten(1) for name in read], dim=1).norm(dim=1, keepdim=True)
        clues.append(torch.stack(products).sum(dim=0) / torch.stack(lengths).norm(dim=0) / moved)
    else:
        clues.append(_cosines(view, changes, records, labels))
    return torch.stack(clues, dim=-1).nan_to_num(0, 0, 0)


def _cosines(
    view: View, changes: Mapping[str, torch.Tensor], records: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    cosines = []
    for at, (own, wanted) in enumerate(zip(records, labels, strict=True)):
        gradients = torch.cat([rows.flatten(1) for rows in _gradients(view, own, wanted).values()], dim=1)
        change = torch.cat([part[at].flatten() for part in changes.values()])
        cosines.append(functional.normalize(gradients, dim=1) @ functional.normalize(change, dim=0, eps=1e-30))
    return torch.stack(cosines)
