"""Each record's gradient in a torch module: as two factors for a dense layer, and whole for other trained weights."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import torch
from torch import nn

from privguard.inspection.equations.systems import StoredSums, chunks
from privguard.inspection.sums.dense import Layer, network_equations
from privguard.inspection.sums.tuning import Piece, read_tuning
from privguard.tasks import Differentiable, ScoreKind
from privguard.training.dp.gradients import RecordGradients
from privguard.training.factors import factors
from privguard.training.modules import differentiating, in_precision, network_scores, output_kind
from privguard.training.pieces import pieces, working_size

_MOST_FACTORS = 2**28  # values held for the dense layers; those nearest the output come first
_MOST_GRADIENTS = 2**26  # values held for the other weights, of which an even sample is then read
_LEAST_SAMPLE = 0.25  # of those weights
_BLOCK = 1024  # weights that are whitened together


def trained_dense_layers(module: nn.Module) -> list[nn.Linear]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Linear) and layer.weight.requires_grad]


def read_module(
    module: nn.Module,
    task: Differentiable,
    inputs: np.ndarray,
    labels: np.ndarray,
    share: float,
    start: Mapping[str, torch.Tensor] | None = None,
) -> StoredSums:
    """`start` has the public weights of a module that was fine-tuned."""
    module = deepcopy(module).eval()
    if not any(weight.requires_grad for weight in module.parameters()):  # frozen after training
        module.requires_grad_(True)
    records = torch.from_numpy(np.require(inputs, requirements="W"))
    scores = task.from_network(network_scores(module, records, task).double().cpu().numpy())
    pulls = torch.from_numpy(task.signal_gradient(scores, labels))
    signal = _Signal(module, task, output_kind(module, records[:2]), records, pulls)
    if start is not None:
        downhill = replace(signal, pulls=-pulls)
        runs = [
            Piece(torch.from_numpy(rows), partial(downhill.run, rows, batch)) for rows, batch in signal.pieces_of(0)
        ]
        with torch.enable_grad():
            head = signal.dense_layers()
        heads = [network_equations(list(head.values()), task.signal(scores, labels), share)] if head else []
        return read_tuning(module, start, runs, share, head) + StoredSums(heads)
    device = in_precision(records[:1], module).device
    with differentiating(module, device):
        dense = signal.dense_layers()
        for layer in dense:
            layer.requires_grad_(False)
        others = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
        is_read = _LEAST_SAMPLE * others * len(records) <= _MOST_GRADIENTS
        layers = [*dense.values(), *(signal.other_weights(others) if others and is_read else ())]
    unread = None if is_read else f"its {others:,} weights outside dense layers are too many to read"
    if not layers:
        return StoredSums(unread=unread or "no attack can read this module")
    return StoredSums([network_equations(layers, task.signal(scores, labels), share)], unread)


@dataclass(frozen=True, eq=False)
class _Signal:
    """`pulls` [record, output] are its gradients with respect to the scores."""

    module: nn.Module
    task: Differentiable
    kind: ScoreKind
    records: torch.Tensor
    pulls: torch.Tensor

    def _total(self, outputs: torch.Tensor, pulls: torch.Tensor) -> torch.Tensor:
        scores = self.task.network_scores(outputs.reshape(len(pulls), -1), self.kind)
        return (scores * pulls.to(scores)).sum()

    def pieces_of(self, width: int) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        """The indices and the inputs of as many records at a time as may each take `width` values."""
        most = next(chunks(len(self.records), max(width, 16 * working_size(self.records)))).stop
        for rows, batch in pieces(self.records, most):
            yield torch.arange(len(self.records))[rows].numpy(), in_precision(batch, self.module)

    def _factors(self, rows: np.ndarray, batch: torch.Tensor) -> dict[nn.Linear, list[np.ndarray]]:
        """The inputs and errors of each trained layer that a record passes once, as one vector."""
        found = factors(trained_dense_layers(self.module), partial(self.run, rows, batch))
        flat = {layer: pair for layer, pair in found.items() if pair[0].shape == (len(batch), layer.in_features)}
        return {cast(nn.Linear, layer): list(map(_array, pair)) for layer, pair in flat.items()}

    def run(self, rows: np.ndarray, batch: torch.Tensor) -> tuple[torch.Tensor, None]:
        return self._total(self.module(batch), self.pulls[rows]), None

    def dense_layers(self) -> dict[nn.Linear, Layer]:
        found = list(self._factors(np.arange(2), in_precision(self.records[:2], self.module)))
        sizes = np.cumsum([len(self.records) * (layer.in_features + layer.out_features) for layer in reversed(found)])
        read = found[-max(int((sizes <= _MOST_FACTORS).sum()), 1) :]
        parts = []
        order = []
        for rows, batch in self.pieces_of(0) if read else ():
            parts.append({layer: pair for layer, pair in self._factors(rows, batch).items() if layer in read})
            order += rows.tolist()
        layers = {}
        for layer in read:
            if all(layer in part for part in parts):
                sides = zip(*(part[layer] for part in parts), strict=True)
                inputs, errors = (np.concatenate(side)[np.argsort(order)] for side in sides)
                layers[layer] = inputs, errors, _array(layer.weight).T
        return layers

    def other_weights(self, count: int) -> Iterator[Layer]:
        """The `count` that still require a gradient, as layers with one output."""
        differentiate = RecordGradients(self.module)
        weights = torch.cat([weight.flatten() for weight in differentiate.parameters.values()])
        read = np.linspace(0, count - 1, min(count, _MOST_GRADIENTS // len(self.records))).astype(np.int64)
        gradients = np.empty((len(self.records), len(read)), np.float32)
        for rows, batch in self.pieces_of(count):
            parts = differentiate(batch, self.pulls[rows].to(batch.device), self._total)
            gradients[rows] = _array(torch.cat([part.reshape(len(batch), -1) for part in parts], dim=1))[:, read]
        ones = np.ones((len(self.records), 1), np.float32)
        for start in range(0, len(read), _BLOCK):
            block = slice(start, start + _BLOCK)
            yield gradients[:, block], ones, _array(weights)[read[block], None]


def _array(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().float().cpu().numpy()
