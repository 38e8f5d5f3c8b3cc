"""The stacked trainer: many small dense networks in one set of batched matrix products.

It takes the same steps as the general trainer, from the same batches, dropout masks and noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from privguard.tasks import Loss
from privguard.training.batches import epochs
from privguard.training.fast.clipping import clip_factors, linear_squared_norms
from privguard.training.fast.plain import flattens_records, is_plain_sequence
from privguard.training.job import Advance, Corpus, Job
from privguard.training.optimizers import EarlyStopping, Optimizer
from privguard.training.recipe import Recipe

# BLAS splits a longer sum by its length, so padding would change how it is rounded. A model would then
# depend on those beside it, and a resumed run on where it was stopped.
_SHORT_BATCH = 96


@dataclass(frozen=True)
class DenseLayer:
    """Dropout, then a linear map. A ReLU lies between one layer and the next."""

    dropout: float
    linear: nn.Linear


def dense_layers(module: nn.Module, shape: Sequence[int], outputs: int = 2) -> list[DenseLayer] | None:
    """The module's layers if it is a plain ReLU perceptron on records of this shape, and None otherwise.

    It must have the task's `outputs` at least: one that stands for two classes takes the general trainer.
    """
    if not (isinstance(module, nn.Sequential) and is_plain_sequence(module)):
        return None
    parts = list(module)
    if parts and flattens_records(parts[0]):
        parts.pop(0)
    elif len(shape) != 1:  # it applies its layers to each token
        return None
    layers: list[DenseLayer] = []
    while parts:
        if layers and type(parts.pop(0)) is not nn.ReLU:
            return None
        dropout = parts.pop(0) if parts and type(parts[0]) is nn.Dropout else nn.Dropout(0)
        linear = parts.pop(0) if parts else None
        if type(linear) is not nn.Linear or not isinstance(dropout, nn.Dropout):
            return None
        layers.append(DenseLayer(dropout.p, linear))
    return layers if layers and layers[-1].linear.out_features >= outputs else None


class StackedNetworks:
    """The networks' weights as views of one flat tensor, so that one optimizer step updates them all."""

    def __init__(self, networks: Sequence[list[DenseLayer]], jobs: Sequence[Job]) -> None:
        self._dropout = [layer.dropout for layer in networks[0]]
        # [weight or bias of each layer][network]
        self._sources = list(
            zip(*([p for layer in net for p in layer.linear.parameters()] for net in networks), strict=True)
        )
        # Each network's block starts on a cache line, so that it is rounded alike wherever it stands.
        self._blocks = [-(-same[0].numel() // 16) * 16 for same in self._sources]
        self.flat = self._sources[0][0].new_zeros(len(jobs) * sum(self._blocks))
        self.flat.grad = torch.zeros_like(self.flat)
        self._values = self._views(self.flat)
        self._gradients = self._views(self.flat.grad)
        for same, values in zip(self._sources, self._values, strict=True):
            values.copy_(torch.stack(same).detach())
        self._masks = [job.generator("dropout", self.flat.device) for job in jobs]
        self._noise = [job.generator("noise", self.flat.device) for job in jobs]
        # [network][weight or bias of each layer], the order in which Opacus draws its noise
        self._network_gradients = list(zip(*(gradient.unbind() for gradient in self._gradients), strict=True))

    def _views(self, flat: torch.Tensor) -> list[torch.Tensor]:
        parts = flat.split([len(self._sources[0]) * block for block in self._blocks])
        return [
            part.view(len(same), -1)[:, : same[0].numel()].view(len(same), *same[0].shape)
            for part, same in zip(parts, self._sources, strict=True)
        ]

    def copy_to_modules(self) -> None:
        for same, values in zip(self._sources, self._values, strict=True):
            for parameter, value in zip(same, values, strict=True):
                parameter.data.copy_(value)

    def _drop(self, inputs: torch.Tensor, rate: float, sizes: Sequence[int]) -> torch.Tensor:
        keep = torch.zeros_like(inputs)
        for mask, size, generator in zip(keep, sizes, self._masks, strict=True):
            mask[:size].bernoulli_(1 - rate, generator=generator)
        return keep.mul_(inputs).div_(1 - rate)

    def differentiate(
        self,
        x: torch.Tensor,
        labels: torch.Tensor,
        weight: torch.Tensor,
        sizes: Sequence[int],
        loss: Loss,
        recipe: Recipe,
        epoch: int,
    ) -> None:
        """Set `flat.grad` to each network's gradient of the loss, summed over records by `weight`.

        `x` is [network, slot, feature], `labels` [network, slot] and `weight` [network, slot, 1].
        A network's batch fills its first `sizes` slots, and the rest have weight 0. Under DP-SGD, each
        record's gradient is clipped first, and noise is added.
        """
        weights, biases = self._values[::2], self._values[1::2]
        plan = recipe.privacy
        inputs: list[torch.Tensor] = []
        for rate, w, b in zip(self._dropout, weights, biases, strict=True):
            x = x.relu_() if inputs else x
            inputs.append(self._drop(x, rate, sizes) if rate else x)
            x = torch.bmm(inputs[-1], w.transpose(1, 2)).add_(b[:, None])
        errors = [loss.gradient(x, labels, weight, epoch)]
        if plan is None:
            errors[0].mul_(weight)
        for rate, w, activations in zip(self._dropout[:0:-1], weights[:0:-1], inputs[:0:-1], strict=True):
            error = torch.ops.aten.threshold_backward(torch.bmm(errors[0], w), activations, 0)
            errors.insert(0, error.div_(1 - rate) if rate else error)
        if plan:
            factor = clip_factors(list(map(linear_squared_norms, inputs, errors)), plan.clip).mul_(weight)
            for error in errors:
                error.mul_(factor)
            for gradients, generator in zip(self._network_gradients, self._noise, strict=True):
                for gradient in gradients:
                    gradient.normal_(0, plan.noise_multiplier * plan.clip, generator=generator)
        for a, e, w_grad, b_grad in zip(inputs, errors, self._gradients[::2], self._gradients[1::2], strict=True):
            if recipe.batch_size > _SHORT_BATCH and not a.is_cuda:
                for gradient, error, activations, size in zip(w_grad, e.transpose(1, 2), a, sizes, strict=True):
                    gradient.addmm_(error[:, :size], activations[:size], beta=1 if plan else 0)
            else:
                w_grad.baddbmm_(e.transpose(1, 2), a, beta=1 if plan else 0)
            (b_grad.add_ if plan else b_grad.copy_)(e.sum(dim=1))


def _slots(records: int) -> int:
    return max(16, -(-records // 8) * 8)


def _pad(batches: Sequence[list[np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """One epoch's batches [network][step] as rows [step, network, slot] and sizes [step, network]."""
    sizes = np.array([[len(batch) for batch in steps] for steps in batches], dtype=np.int64).T
    rows = np.zeros((*sizes.shape, _slots(sizes.max(initial=0))), dtype=np.int64)
    for network, steps in enumerate(batches):
        if steps:
            rows[:, network][np.arange(rows.shape[2]) < sizes[:, network, None]] = np.concatenate(steps)
    return rows, sizes


def train_stack(
    modules: Sequence[nn.Module], corpus: Corpus, recipe: Recipe, jobs: Sequence[Job], advance: Advance
) -> None:
    """Train the modules in place. `dense_layers` must accept them, and they must be alike in shape."""
    stack = StackedNetworks([dense_layers(module, corpus.x.shape[1:], outputs=1) or [] for module in modules], jobs)
    plan = recipe.privacy
    optimizer = Optimizer([stack.flat], recipe)
    stoppers = [EarlyStopping(module, corpus, recipe.patience) for module in modules] if recipe.patience else []
    x = corpus.x.flatten(1)
    loss = corpus.task.loss(recipe, corpus.device)
    for epoch, batches in enumerate(zip(*(epochs(recipe, job) for job in jobs), strict=True), 1):
        padded, sizes = _pad(batches)
        filled = (np.arange(padded.shape[2]) < sizes[..., None])[..., None]
        share = filled if plan else filled / np.maximum(sizes, 1)[..., None, None]
        all_rows = torch.as_tensor(padded, device=corpus.device)
        weights = torch.as_tensor(share, dtype=torch.float32, device=corpus.device)
        for rows, labels, weight, size in zip(all_rows, corpus.y[all_rows], weights, sizes.tolist(), strict=True):
            slots = _slots(max(size))
            inputs = torch.embedding(x, rows[:, :slots])
            stack.differentiate(inputs, labels[:, :slots], weight[:, :slots], size, loss, recipe, epoch)
            optimizer.step(plan.sample_rate * recipe.size if plan else 1)
        advance(len(jobs) / recipe.epochs)
        if stoppers:
            stack.copy_to_modules()
            if sum(stopper.should_stop() for stopper in stoppers) == len(jobs):
                advance(len(jobs) * (1 - epoch / recipe.epochs))
                break
    stack.copy_to_modules()
    for stopper in stoppers:
        stopper.restore()
