"""The stacked trainer: many small networks in one set of batched matrix products.

It takes the same steps as the general trainer, from the same batches. On a CPU each network draws its own dropout masks
and noise, and comes out the same whatever is beside it. On a GPU the stack draws them at once.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from privguard.tasks import Loss
from privguard.training.batches import epochs
from privguard.training.fast.clipping import clip_factors, linear_squared_norms, squared_norms
from privguard.training.fast.steps import RELU, TANH, Affine, Convolution, DropoutStep, Linear, Step, chain_steps
from privguard.training.job import Advance, Corpus, Job
from privguard.training.optimizers import EarlyStopper, Optimizer
from privguard.training.products import product
from privguard.training.recipe import NetworkRecipe

_SHORT_BATCH = 96  # records. A longer one is worth a product of its own, which skips the padding.

_STORED = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}  # a weight's axes, outputs last, which makes products twice as fast

Backward = Callable[[torch.Tensor], torch.Tensor]
"""From the errors at a step's outputs to those at its inputs."""


def _matrices(weights: torch.Tensor) -> torch.Tensor:
    """A view [network, in, out]."""
    return weights.mT if weights.ndim == 3 else weights.permute(0, 3, 4, 2, 1).flatten(1, 3)


class _Batches:
    """The products of one step, in which each network's batch fills its first `sizes` slots.

    BLAS rounds by the shapes that it is given. So on a CPU, those follow from a network's own batch and the `usual`.
    """

    def __init__(self, sizes: Sequence[int], usual: int, is_on_gpu: bool) -> None:
        self.sizes = sizes
        self.slots = _slots(max(usual, *sizes))
        shared = self.slots if is_on_gpu else usual if usual <= _SHORT_BATCH else 0
        self._parts = [(slice(None), shared)] if shared else []
        self._parts += [(slice(at, at + 1), size) for at, size in enumerate(sizes) if size > shared or not shared]
        self._are_all_written = shared == self.slots

    def times(self, rows: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        """[network, slot, ..., in] by [network, in, out]"""
        if self._are_all_written:
            return product(rows.flatten(1, -2), weights).unflatten(1, rows.shape[1:-1])
        result = rows.new_zeros(*rows.shape[:-1], weights.shape[2])
        for networks, count in self._parts:
            product(rows[networks, :count].flatten(1, -2), weights[networks], result[networks, :count].flatten(1, -2))
        return result

    def sum_outer_products(self, inputs: torch.Tensor, errors: torch.Tensor, out: torch.Tensor) -> None:
        for networks, count in self._parts:
            product(inputs[networks, :count].flatten(1, -2).mT, errors[networks, :count].flatten(1, -2), out[networks])


class _Weighted(NamedTuple):
    """A step that has weights, with its inputs and the errors at its outputs. Both are [network, slot, value].

    For a convolution they are [network, slot, row, column, value], and the inputs are its patches.
    """

    step: Linear
    inputs: torch.Tensor
    errors: torch.Tensor

    def bias_errors(self) -> torch.Tensor:
        """[network, slot, value]"""
        return self.errors.sum(dim=(2, 3)) if isinstance(self.step, Convolution) else self.errors

    def scaled(self, factor: torch.Tensor) -> "_Weighted":
        """By a `factor` [network, slot, 1]."""
        return self._replace(errors=(self.errors.flatten(2) * factor).view(self.errors.shape))

    def squared_norms(self) -> torch.Tensor:
        if isinstance(self.step, Convolution):
            gradients = product(self.inputs.flatten(2, 3).mT, self.errors.flatten(2, 3))
            return squared_norms(gradients.flatten(2)).add_(squared_norms(self.bias_errors()))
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
        drawing = jobs[:1] if self.flat.is_cuda else jobs
        self._masks = [job.generator("dropout", self.flat.device) for job in drawing]
        self._noise = [job.generator("noise", self.flat.device) for job in drawing]

    def _views(self, flat: torch.Tensor) -> list[torch.Tensor]:
        parts = flat.split([len(self._sources[0]) * block for block in self._blocks])
        views = []
        for part, same in zip(parts, self._sources, strict=True):
            order = _STORED[same[0].ndim]
            shape = [same[0].shape[axis] for axis in order]
            stored = part.view(len(same), -1)[:, : same[0].numel()].view(len(same), *shape)
            views.append(stored.permute(0, *(1 + order.index(at) for at in range(len(order)))))
        return views

    def copy_to_modules(self) -> None:
        for same, values in zip(self._sources, self._values, strict=True):
            for parameter, value in zip(same, values, strict=True):
                parameter.data.copy_(value)

    def _kept(self, inputs: torch.Tensor, rate: float, sizes: Sequence[int]) -> torch.Tensor:
        draws = torch.zeros_like(inputs)
        parts = [draws] if draws.is_cuda else [own[:size] for own, size in zip(draws, sizes, strict=True)]
        for part, generator in zip(parts, self._masks, strict=True):
            part.uniform_(generator=generator)  # five times as fast as bernoulli_
        return draws.ge_(rate).div_(1 - rate)

    def _add_noise(self, deviation: float) -> None:
        """On a CPU, in the order in which Opacus draws it."""
        for gradient in self._gradients:
            drawn = gradient.new_empty(gradient.shape)
            for part, generator in zip([drawn] if drawn.is_cuda else drawn, self._noise, strict=True):
                part.normal_(0, deviation, generator=generator)
            gradient += drawn

    def _forward(self, step: Step, x: torch.Tensor, batches: _Batches) -> tuple[torch.Tensor, Backward]:
        if isinstance(step, Linear):
            weight, bias = self._values[step.weight], self._values[step.bias][:, None]
            if isinstance(step, Affine):
                return torch.addcmul(bias, x, weight[:, None]), weight[:, None].mul
            weight, bias = _matrices(weight), bias[:, None, None] if isinstance(step, Convolution) else bias
            return batches.times(x, weight).add_(bias), lambda errors: batches.times(errors, weight.mT)
        if isinstance(step, DropoutStep):
            keep = self._kept(x, step.rate, batches.sizes)
            return x * keep, keep.mul
        if step == RELU:
            active = x.relu()
            return active, lambda errors: torch.ops.aten.threshold_backward(errors, active, 0)
        if step == TANH:
            squashed = x.tanh() if x.is_cuda else torch.from_numpy(np.tanh(x.numpy()))  # ten times as fast as torch's
            return squashed, lambda errors: torch.ops.aten.tanh_backward(errors, squashed)
        with torch.enable_grad():
            given = x.detach().requires_grad_()
            result = step.function(given)
        return result.detach(), lambda errors: torch.autograd.grad(result, given, errors)[0]

    def differentiate(
        self,
        x: torch.Tensor,
        labels: torch.Tensor,
        weight: torch.Tensor,
        batches: _Batches,
        loss: Loss,
        recipe: NetworkRecipe,
        epoch: int,
    ) -> None:
        """Set `flat.grad` to each network's gradient of the loss, summed over records by `weight`.

        `x` is [network, slot, feature], `labels` [network, slot] and `weight` [network, slot, 1].
        An empty slot has weight 0. Under DP-SGD, each record's gradient is clipped first, and noise is added.
        """
        plan = recipe.privacy
        taken: list[tuple[Step | None, torch.Tensor, Backward]] = []
        for step in self._steps:
            if isinstance(step, Convolution):
                taken += [(None, x, partial(step.window.added_up, shape=x.shape))] if taken else []
                x = step.window.patches(x)
            inputs = x
            x, backward = self._forward(step, inputs, batches)
            if taken or isinstance(step, Linear):  # no error is needed before the first weights
                taken.append((step, inputs, backward))

        errors = loss.gradient(x, labels, weight, epoch)
        if plan is None:
            errors.mul_(weight)
        layers: list[_Weighted] = []
        while taken:
            last, inputs, backward = taken.pop()
            if isinstance(last, Linear):
                layers.insert(0, _Weighted(last, inputs, errors.contiguous()))
            if taken:
                errors = backward(errors)

        if plan:
            factor = clip_factors([layer.squared_norms() for layer in layers], plan.clip).mul_(weight)
            layers = [layer.scaled(factor) for layer in layers]
        for layer in layers:
            weights = self._gradients[layer.step.weight]
            self._gradients[layer.step.bias].copy_(layer.bias_errors().sum(dim=1))
            if isinstance(layer.step, Affine):
                weights.copy_((layer.errors * layer.inputs).sum(dim=1))
            else:
                batches.sum_outer_products(layer.inputs, layer.errors, _matrices(weights))
        if plan:
            self._add_noise(plan.noise_multiplier * plan.clip)


def _usual_slots(recipe: NetworkRecipe, records: int) -> int:
    """Enough for most batches."""
    size = min(recipe.size, records)
    if plan := recipe.privacy:
        return _slots(math.ceil(plan.sample_rate * size + 1.5 * math.sqrt(plan.sample_rate * size)))
    return _slots(math.ceil(1.03 * size / recipe.steps_per_epoch))


def _slots(records: int) -> int:
    return max(16, -(-records // 8) * 8)


def _pad(batches: Sequence[list[np.ndarray]], least: int) -> tuple[np.ndarray, np.ndarray]:
    """One epoch's batches [network][step] as rows [step, network, slot] and sizes [step, network]."""
    sizes = np.array([[len(batch) for batch in steps] for steps in batches], dtype=np.int64).T
    rows = np.zeros((*sizes.shape, _slots(sizes.max(initial=least))), dtype=np.int64)
    for network, steps in enumerate(batches):
        if steps:
            rows[:, network][np.arange(rows.shape[2]) < sizes[:, network, None]] = np.concatenate(steps)
    return rows, sizes


def train_stack(
    modules: Sequence[nn.Module], corpus: Corpus, recipe: NetworkRecipe, jobs: Sequence[Job], advance: Advance
) -> None:
    """Train the modules in place. `chain_steps` must accept them, and they must be alike in shape."""
    stack = StackedNetworks(modules, chain_steps(modules[0], corpus.x.shape[1:], outputs=1) or [], jobs)
    plan = recipe.privacy
    optimizer = Optimizer([stack.flat], recipe)
    stoppers = [EarlyStopper(module, corpus, recipe.patience) for module in modules] if recipe.patience else []
    x = corpus.x.flatten(1)
    loss = corpus.network_task.loss(recipe, corpus.device)
    usual = _usual_slots(recipe, len(x))
    for epoch, batches in enumerate(zip(*(epochs(recipe, job) for job in jobs), strict=True), 1):
        padded, sizes = _pad(batches, usual)
        filled = (np.arange(padded.shape[2]) < sizes[..., None])[..., None]
        share = filled if plan else filled / np.maximum(sizes, 1)[..., None, None]
        all_rows = torch.as_tensor(padded, device=corpus.device)
        weights = torch.as_tensor(share, dtype=torch.float32, device=corpus.device)
        for rows, labels, weight, size in zip(all_rows, corpus.y[all_rows], weights, sizes.tolist(), strict=True):
            own = _Batches(size, usual, x.is_cuda)
            inputs = torch.embedding(x, rows[:, : own.slots])
            stack.differentiate(inputs, labels[:, : own.slots], weight[:, : own.slots], own, loss, recipe, epoch)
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
