"""From each update's change of the weights to the few numbers that the attacks on it learn from."""

from collections.abc import Mapping

import torch
from torch import nn
from torch.nn import functional

from privguard.attacks.updates.base import is_recovered
from privguard.attacks.updates.view import View, layer_change
from privguard.attacks.updates.weights import exact
from privguard.attacks.updates.weights.matching import match, with_features
from privguard.attacks.updates.weights.span import Span, outside
from privguard.training.dp.gradients import RecordGradients
from privguard.training.modules import module_outputs

_MOST_MATCHED = 10  # records of one update; the rest move the weights too little to be found
_MOST_REBUILT = 32  # from their features
_MOST_LAYERS = 3  # the first, and the last two
_SPAN_CLUES = 5
_STILL = 1e-7  # of the furthest that a row moved
_TRIED = 16  # records
_WHOLE = -2.5  # a misfit below which a record counts as found


def read_records(
    view: View, changes: Mapping[str, torch.Tensor], steps: int, generator: torch.Generator
) -> dict[str, torch.Tensor]:
    """The fields of `Clues`, but for the suspects'."""
    pull = _class_pull(view, changes)
    found = torch.zeros_like(pull)
    records = view.own[:1].flatten(1).expand(len(pull), 1, -1)
    misfits = torch.zeros_like(pull[:, :1])
    if view.own.is_floating_point() and view.dense_layers:  # token ids cannot be searched for by their gradient
        dense = [layer_change(changes, name) for name in view.dense_layers]
        records, labels, misfits = exact.recover(view, dense, steps, generator)
        found.scatter_add_(1, labels, (misfits < _WHOLE).to(found))
        if not view.takes_records:
            records, misfits = with_features(view, records[:, :_MOST_REBUILT], steps), misfits[:, :_MOST_REBUILT]
    if view.own.is_floating_point() and not _features_suffice(view, steps):
        records, misfits = _matched(view, changes, pull, records if view.dense_layers else None, steps)
    surest = view.scores(module_outputs(view.module, records[:, 0].reshape(-1, *view.own.shape[1:]))).softmax(dim=1)
    classes = torch.stack([found, pull, (pull > 0).to(pull), (pull.abs() + 1e-6).log(), surest], dim=-1)
    tokens = _rows_moved(view, changes) if view.embedding else pull[:, :0]
    return {"records": records.float(), "misfits": misfits, "classes": classes.nan_to_num(0, 0, 0), "tokens": tokens}


def _rows_moved(view: View, changes: Mapping[str, torch.Tensor]) -> torch.Tensor:
    """[update, token], as logarithms about their mean. An update function may have shrunk all rows alike."""
    assert view.embedding
    table = view.embedding.weight
    change = next(change for name, change in changes.items() if view.module.get_parameter(name) is table)
    change = change.nan_to_num(0, 0, 0)
    decay = ((change * table).sum(dim=-1) / table.square().sum(dim=-1).clamp(min=1e-30)).median(dim=1).values
    moved = (change - decay[:, None, None] * table).norm(dim=-1)
    logs = (moved + _STILL * moved.amax(dim=1, keepdim=True) + 1e-30).log()
    return logs - logs.mean(dim=1, keepdim=True)


def _features_suffice(view: View, steps: int) -> bool:
    """Whether a record can be rebuilt from what the first dense layer takes of it. The attacker tries their own."""
    if not view.dense_layers or view.takes_records:
        return bool(view.dense_layers)
    if "features suffice" not in view.memo:
        own = view.own.flatten(1)
        rebuilt = with_features(view, view.own_features[None, :_TRIED, :-1], steps)
        view.memo["features suffice"] = is_recovered(rebuilt, own[None, :_TRIED], own).float().mean().item() > 0.75
    return view.memo["features suffice"]


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def _matched(
    view: View, changes: Mapping[str, torch.Tensor], pull: torch.Tensor, starts: torch.Tensor | None, steps: int
) -> tuple[torch.Tensor, torch.Tensor]:
    count = min(view.size, _MOST_MATCHED)
    likeliest = pull.argsort(dim=1, descending=True)[:, torch.arange(count) % pull.shape[1]]
    pulls = functional.one_hot(likeliest, pull.shape[1]) * 0.5 ** torch.arange(count).to(pull)[:, None]
    if starts is None:
        starts = ((view.own[:count] + view.own.mean(dim=0)) / 2).flatten(1).expand(len(pull), -1, -1)
    starts = starts[:, :count]
    records, sizes = match(view, changes, starts, pull[:, None] if count == 1 else pulls + pull[:, None] / 4, steps)
    return records, 2 * _WHOLE * sizes / sizes[:, :1].clamp(min=1e-30)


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
        read = list(dict.fromkeys([*list(layers)[:1], *list(layers)[1 - _MOST_LAYERS :]]))
        pulls = torch.autograd.grad(odds.sum(), [layers[name].outputs for name in read]) if read else ()
    clues = [odds.detach().view(shape)]
    products, lengths = [], []
    for name, pull in zip(read, pulls, strict=True):
        change = layer_change(changes, name)
        inputs, pull = layers[name].inputs.detach().view(*shape, -1), pull.view(*shape, -1)
        clues += _span_clues(Span.of(change, view.size), inputs, pull)
        products.append(((pull @ change) * inputs).sum(dim=-1))
        lengths.append(pull.norm(dim=-1) * inputs.norm(dim=-1))
    clues += [torch.zeros_like(clues[0])] * (1 + _SPAN_CLUES * _MOST_LAYERS - len(clues))
    clues += _token_clues(view, changes, records)
    # Under noise the span says little, and the cosine between a record's gradient and the change says most.
    if read:
        moved = torch.cat([layer_change(changes, name).flatten(1) for name in read], dim=1).norm(dim=1, keepdim=True)
        clues.append(torch.stack(products).sum(dim=0) / torch.stack(lengths).norm(dim=0) / moved)
    else:
        clues.append(_cosines(view, changes, records, labels))
    return torch.stack(clues, dim=-1).nan_to_num(0, 0, 0)


def _span_clues(span: Span, inputs: torch.Tensor, pull: torch.Tensor) -> list[torch.Tensor]:
    left, right = (functional.normalize(side, dim=-1, eps=1e-30) for side in (pull, inputs))
    along = (left @ span.outputs) * (right @ span.inputs)
    share = span.strengths / span.strengths[:, :1].clamp(min=1e-30)
    weighted = [(along * (share**power * (share > 0))[:, None]).sum(dim=-1) for power in (1, 0.5, 0)]
    return [outside(inputs, span.inputs), outside(pull, span.outputs), *weighted]


def _token_clues(view: View, changes: Mapping[str, torch.Tensor], records: torch.Tensor) -> list[torch.Tensor]:
    """Only the rows of an update's tokens move in an embedding. How far a suspect's did, on average and at least."""
    tables = [
        change
        for name, change in changes.items()
        if isinstance(view.module.get_submodule(_owner(name)), nn.Embedding | nn.EmbeddingBag)
    ]
    if not tables:
        return [torch.zeros(records.shape[:2], device=records.device)] * 2
    moved = max(tables, key=lambda table: table.shape[1]).norm(dim=-1)
    moved = (moved / moved.amax(dim=1, keepdim=True) + 1e-12).log()
    tokens = records.flatten(2).long().clamp(0, moved.shape[1] - 1)
    own = moved.gather(1, tokens.flatten(1)).view_as(tokens)
    is_padding = tokens == view.own.flatten().mode().values  # its row may never move
    return [own.masked_fill(is_padding, torch.nan).nanmean(dim=-1), own.masked_fill(is_padding, 0).amin(dim=-1)]


def _cosines(
    view: View, changes: Mapping[str, torch.Tensor], records: torch.Tensor, labels: torch.Tensor
) -> torch.Tensor:
    cosines = []
    for at, (own, wanted) in enumerate(zip(records, labels, strict=True)):
        gradients = torch.cat([rows.flatten(1) for rows in _gradients(view, own, wanted).values()], dim=1)
        change = torch.cat([part[at].flatten() for part in changes.values()])
        cosines.append(functional.normalize(gradients, dim=1) @ functional.normalize(change, dim=0, eps=1e-30))
    return torch.stack(cosines)
