"""The stacked trainer: many small dense networks in one set of batched matrix products.

It takes the same steps as the general trainer, from the same batches, dropout masks and noise.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from privguard.tasks import Loss
from privguard.training.batches import epochs
from privguard.training.fast.clipping import clip_factors, linear_squared_norms, squared_norms
from privguard.training.fast.dense import RELU, Affine, DropoutStep, Linear, Step, dense_steps
from privguard.training.job import Advance, Corpus, Job
from privguard.training.optimizers import EarlyStopper, Optimizer
from privguard.training.recipe import NetworkRecipe

# BLAS splits a longer sum by its length, so padding would change how it is rounded. A model would then
# depend on those beside it, and a resumed run on where it was stopped.
_SHORT_BATCH = 96


Backward = Callable[[torch.Tensor], torch.Tensor]
"""From the errors at a step's outputs to those at its inputs."""


class _Weighted(NamedTuple):
    """A step that has weights, with its inputs and the errors at its outputs. Both are [network, slot, value]."""

    step: Linear
    inputs: torch.Tensor
    errors: torch.Tensor

    def squared_norms(self) -> torch.Tensor:
        if isinstance(self.step, Affine):
            return squared_norms(self.inputs * self.errors).add_(squared_norms(self.errors))
        return linear_squared_norms(self.inputs, self.errors)


class StackedNetworks:
    """The networks' weights as views of one flat tensor, so that one optimizer step updates them all."""

    def __init__(self, modules: Sequence[nn.Module], steps: Sequence[Step], jobs: Sequence[Job]) -> None:
        self._steps = steps
        # [parameter][network]
        self._sources = list(zip(*(module.parameters() for module in modules), strict=True))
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
        # [network][parameter], the order in which Opacus draws its noise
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

    def _kept(self, inputs: torch.Tensor, rate: float, sizes: Sequence[int]) -> torch.Tensor:
        keep = torch.zeros_like(inputs)
        for mask, size, generator in zip(keep, sizes, self._masks, strict=True):
            mask[:size].bernoulli_(1 - rate, generator=generator)
        return keep.div_(1 - rate)

    def _forward(self, step: Step, x: torch.Tensor, sizes: Sequence[int]) -> tuple[torch.Tensor, Backward]:
        if isinstance(step, Linear):
            weight, bias = self._values[step.weight], self._values[step.bias][:, None]
            if isinstance(step, Affine):
                return torch.addcmul(bias, x, weight[:, None]), weight[:, None].mul
            return torch.bmm(x, weight.transpose(1, 2)).add_(bias), lambda errors: torch.bmm(errors, weight)
        if isinstance(step, DropoutStep):
            keep = self._kept(x, step.rate, sizes)
            return x * keep, keep.mul
        if step == RELU:
            active = x.relu()
            return active, lambda errors: torch.ops.aten.threshold_backward(errors, active, 0)
        with torch.enable_grad():
            given = x.detach().requires_grad_()
            result = step.function(given)
        return result.detach(), lambda errors: torch.autograd.grad(result, given, errors)[0]

    def differentiate(
        self,
        x: torch.Tensor,
        labels: torch.Tensor,
        weight: torch.Tensor,
        sizes: Sequence[int],
        loss: Loss,
        recipe: NetworkRecipe,
        epoch: int,
    ) -> None:
        """Set `flat.grad` to each network's gradient of the loss, summed over records by `weight`.

        `x` is [network, slot, feature], `labels` [network, slot] and `weight` [network, slot, 1].
        A network's batch fills its first `sizes` slots, and the rest have weight 0. Under DP-SGD, each
        record's gradient is clipped first, and noise is added.
        """
        plan = recipe.privacy
        taken: list[tuple[Step, torch.Tensor, Backward]] = []
        for step in self._steps:
            inputs = x
            x, backward = self._forward(step, inputs, sizes)
            if taken or isinstance(step, Linear):  # no error is needed before the first weights
                taken.append((step, inputs, backward))

        errors = loss.gradient(x, labels, weight, epoch)
        if plan is None:
            errors.mul_(weight)
        layers: list[_Weighted] = []
        while taken:
            step, inputs, backward = taken.pop()
            if isinstance(step, Linear):
                layers.insert(0, _Weighted(step, inputs, errors))
            if taken:
                errors = backward(errors)

        if plan:
            factor = clip_factors([layer.squared_norms() for layer in layers], plan.clip).mul_(weight)
            layers = [layer._replace(errors=layer.errors * factor) for layer in layers]
            for gradients, generator in zip(self._network_gradients, self._noise, strict=True):
                for gradient in gradients:
                    gradient.normal_(0, plan.noise_multiplier * plan.clip, generator=generator)
        for layer in layers:
            self._sum_over_records(layer, sizes, recipe)

    def _sum_over_records(self, layer: _Weighted, sizes: Sequence[int], recipe: NetworkRecipe) -> None:
        """Under DP-SGD it is added to the noise."""
        step, inputs, errors = layer
        weights, biases = self._gradients[step.weight], self._gradients[step.bias]
        kept = 1 if recipe.privacy else 0
        (biases.add_ if kept else biases.copy_)(errors.sum(dim=1))
        if isinstance(step, Affine):
            (weights.add_ if kept else weights.copy_)((errors * inputs).sum(dim=1))
        elif recipe.batch_size > _SHORT_BATCH and not inputs.is_cuda:
            for gradient, error, given, size in zip(weights, errors.transpose(1, 2), inputs, sizes, strict=True):
                gradient.addmm_(error[:, :size], given[:size], beta=kept)
        else:
            weights.baddbmm_(errors.transpose(1, 2), inputs, beta=kept)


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
    modules: Sequence[nn.Module], corpus: Corpus, recipe: NetworkRecipe, jobs: Sequence[Job], advance: Advance
) -> None:
    """Train the modules in place. `dense_steps` must accept them, and they must be alike in shape."""
    stack = StackedNetworks(modules, dense_steps(modules[0], corpus.x.shape[1:], outputs=1) or [], jobs)
    plan = recipe.privacy
    optimizer = Optimizer([stack.flat], recipe)
    stoppers = [EarlyStopper(module, corpus, recipe.patience) for module in modules] if recipe.patience else []
    x = corpus.x.flatten(1)
    loss = corpus.network_task.loss(recipe, corpus.device)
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
