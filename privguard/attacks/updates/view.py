"""A model that the attacker can see into: the one whose versions they receive, or their own copy of it."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional

from privguard.tasks import Differentiable, ScoreKind, Task
from privguard.training.modules import differentiating, output_kind

_TRIED = 16  # records


class Call(NamedTuple):
    layer: nn.Linear
    inputs: torch.Tensor  # [record, in + 1]. The last is the bias's input: 1, or 0 if no bias is trained
    outputs: torch.Tensor


@dataclass(frozen=True, eq=False)
class View:
    """The model before the update, and records of the attacker's own, as the model takes them."""

    module: nn.Module
    task: Task
    own: torch.Tensor
    size: int  # of an update
    memo: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def bounds(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The least and the most that each of a record's values is. Images share one range."""
        low, high = self.own.flatten(1).aminmax(dim=0)
        is_image = self.own.ndim == 4
        return (low.min().expand_as(low), high.max().expand_as(high)) if is_image else (low, high)

    @cached_property
    def kind(self) -> ScoreKind:
        return output_kind(self.module, self.own[:8])

    def scores(self, outputs: torch.Tensor) -> torch.Tensor:
        return self.task.require(Differentiable).network_scores(outputs, self.kind)

    @cached_property
    def dense_layers(self) -> dict[str, nn.Linear]:
        """The trained linear layers that a record passes once, as one vector, in that order."""
        return {name: call.layer for name, call in self.trace(self.own[:3])[0].items()}

    @cached_property
    def own_features(self) -> torch.Tensor:
        """What the first dense layer takes from each of the attacker's records."""
        return next(iter(self.trace(self.own)[0].values())).inputs.detach()

    @cached_property
    def takes_records(self) -> bool:
        """Whether the first dense layer takes the record itself."""
        return torch.equal(self.own_features[:, :-1], self.own.flatten(1).to(self.own_features))

    @cached_property
    def perceptron(self) -> list[nn.Linear]:
        """The dense layers, if nothing but ReLU lies between them and the last gives the scores. Otherwise none."""
        traced, scores = self.trace(self.own[:_TRIED])
        calls = list(traced.values())
        if not calls or calls[-1].outputs.shape != scores.shape:
            return []
        has_relus = all(torch.equal(one.outputs.relu(), after.inputs[:, :-1]) for one, after in pairwise(calls))
        gives_scores = torch.allclose(calls[-1].outputs.softmax(dim=1), scores.softmax(dim=1), atol=1e-4)
        return [call.layer for call in calls] if has_relus and gives_scores else []

    @cached_property
    def embedding(self) -> nn.Embedding | nn.EmbeddingBag | None:
        """The trained one in which all of a record's values are looked up."""
        records, found = self.own[:_TRIED], []
        if records.is_floating_point():
            return None

        def remember(layer: nn.Module, given: tuple[torch.Tensor, ...]) -> None:
            if given and torch.equal(given[0].flatten().long().sort().values, records.flatten().sort().values):
                found.append(layer)

        tables = [one for one in self.module.modules() if isinstance(one, nn.Embedding | nn.EmbeddingBag)]
        with ExitStack() as hooks:
            for table in tables:
                hooks.enter_context(table.register_forward_pre_hook(remember))
            self.module(records)
        return next((table for table in tables if table in found and table.weight.requires_grad), None)

    def trace(self, records: torch.Tensor) -> tuple[dict[str, Call], torch.Tensor]:
        """The call of each dense layer, and the scores."""
        names = {layer: name for name, layer in self.module.named_modules() if isinstance(layer, nn.Linear)}
        calls: dict[str, list[Call]] = {}

        def remember(layer: nn.Linear, given: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
            inputs = functional.pad(given[0], (0, 1), value=layer.bias is not None and layer.bias.requires_grad)
            calls.setdefault(names[layer], []).append(Call(layer, inputs, output))
            return output.clone()  # the next layer may work in place

        hooks = [layer.register_forward_hook(remember) for layer in names if layer.weight.requires_grad]
        try:
            outputs = self.module(records).reshape(len(records), -1)
        finally:
            for hook in hooks:
                hook.remove()
        once = {name: seen[0] for name, seen in calls.items() if len(seen) == 1 and seen[0].inputs.ndim == 2}
        return once, self.scores(outputs)

    def slopes(self, records: torch.Tensor) -> tuple[dict[str, tuple[torch.Tensor, torch.Tensor]], torch.Tensor]:
        """Each dense layer's inputs with each score's gradient at its outputs [record, class, out], and the scores."""
        with differentiating(self.module, records.device):
            calls, scores = self.trace(records)
            outputs = [call.outputs for call in calls.values()]
            by_class = [
                torch.autograd.grad(score.sum(), outputs, retain_graph=True, materialize_grads=True)
                for score in scores.unbind(dim=1)
            ]
        slopes = (torch.stack(columns, dim=1) for columns in zip(*by_class, strict=True))
        layers = {
            name: (call.inputs.detach(), slope) for (name, call), slope in zip(calls.items(), slopes, strict=True)
        }
        return layers, scores.detach()


def layer_change(changes: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
    """[update, out, in + 1]: the bias is the weight of an input of 1."""
    prefix = f"{name}." if name else ""
    weight = changes[f"{prefix}weight"]
    return torch.cat([weight, changes.get(f"{prefix}bias", 0 * weight[..., 0])[..., None]], dim=-1)
