"""What the holder of two versions of a model has."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import nn

from privguard.tasks import ScoreKind, Task
from privguard.training.modules import output_kind


@dataclass(frozen=True, eq=False)
class View:
    """The model before the update, and records of the attacker's own, as the model takes them."""

    module: nn.Module
    task: Task
    own: torch.Tensor
    size: int  # of an update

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
        return self.task.network_scores(outputs, self.kind)

    @cached_property
    def dense_layers(self) -> dict[str, nn.Linear]:
        """The trained linear layers that a record passes once, as one vector, in that order."""
        return {name: layer for name, (layer, _, _) in self._trace(self.own[:3]).items()}

    @cached_property
    def first_layer(self) -> str | None:
        """The dense layer that takes the record itself, if there is one."""
        records = self.own[:3]
        taking = (
            name for name, (_, given, _) in self._trace(records).items() if torch.equal(given, records.flatten(1))
        )
        return next(taking, None)

    def _trace(self, records: torch.Tensor) -> dict[str, tuple[nn.Linear, torch.Tensor, torch.Tensor]]:
        return self.trace(records)[0]

    def trace(
        self, records: torch.Tensor
    ) -> tuple[dict[str, tuple[nn.Linear, torch.Tensor, torch.Tensor]], torch.Tensor]:
        """Each dense layer with its inputs and its outputs, and the scores."""
        names = {layer: name for name, layer in self.module.named_modules() if isinstance(layer, nn.Linear)}
        calls: dict[str, list[tuple[nn.Linear, torch.Tensor, torch.Tensor]]] = {}

        def remember(layer: nn.Linear, given: tuple[torch.Tensor, ...], output: torch.Tensor) -> torch.Tensor:
            calls.setdefault(names[layer], []).append((layer, given[0].detach(), output))
            return output.clone()  # the next layer may work in place

        trained = [layer for layer in names if [weight.requires_grad for weight in layer.parameters()] == [True, True]]
        hooks = [layer.register_forward_hook(remember) for layer in trained]
        try:
            scores = self.scores(self.module(records).reshape(len(records), -1))
        finally:
            for hook in hooks:
                hook.remove()
        once = {name: seen[0] for name, seen in calls.items() if len(seen) == 1 and seen[0][1].ndim == 2}
        return once, scores


def layer_change(changes: Mapping[str, torch.Tensor], name: str) -> torch.Tensor:
    """[update, out, in + 1]: the bias is the weight of an input of 1."""
    prefix = f"{name}." if name else ""
    return torch.cat([changes[f"{prefix}weight"], changes[f"{prefix}bias"][..., None]], dim=-1)
