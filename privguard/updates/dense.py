"""Many updates of one dense network at once, with the general trainer's batches, dropout masks and noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from privguard.training.batches import epochs
from privguard.training.fast.clipping import clip_factors, linear_squared_norms
from privguard.training.fast.steps import RELU, DropoutStep, Linear, chain_steps
from privguard.training.job import Corpus, Job
from privguard.training.optimizers import Optimizer
from privguard.training.recipe import NetworkRecipe

_VALUES = {"cpu": 2**21, "cuda": 2**27}  # held at once; on a CPU, speed falls once they leave the cache


@dataclass(frozen=True)
class DenseLayer:
    """DropoutStep, then a linear map. A ReLU lies between one layer and the next."""

    dropout: float
    weight: torch.Tensor
    bias: torch.Tensor


def dense_layers(module: nn.Module, shape: Sequence[int]) -> list[DenseLayer] | None:
    """The module's layers if it is a ReLU perceptron on records of this shape."""
    steps, parameters = chain_steps(module, shape) or [], list(module.parameters())
    layers: list[DenseLayer] = []
    while steps:
        if layers and steps.pop(0) != RELU:
            return None
        step = steps.pop(0)
        rate, step = (step.rate, steps.pop(0)) if isinstance(step, DropoutStep) else (0, step)
        if type(step) is not Linear:
            return None
        layers.append(DenseLayer(rate, parameters[step.weight], parameters[step.bias]))
    return layers or None


class _LowRank:
    """A layer after plain SGD. Each record adds one outer product, so the weights are never copied:

    weight = scale * base + changes^T @ inputs, and the bias likewise with inputs of 1.
    """

    def __init__(self, linear: DenseLayer, count: int) -> None:
        self._weight = linear.weight.detach()
        self._bias = linear.bias.detach()
        self._scale = 1.0
        self._inputs = self._weight.new_zeros(count, 0, linear.weight.shape[1])
        self._changes = self._weight.new_zeros(count, 0, len(linear.bias))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """`x` is [update, record, feature], or [record, feature] if all updates share it."""
        base = functional.linear(x, self._weight, self._bias).mul_(self._scale)
        if not self._inputs.shape[1]:
            return base
        kernel = (self._inputs @ x.mT).add_(1).mT
        return torch.baddbmm(base, kernel, self._changes)

    def backward(self, gradient: torch.Tensor) -> torch.Tensor:
        return torch.baddbmm(gradient @ self._weight, gradient @ self._changes.mT, self._inputs, beta=self._scale)

    def step(self, x: torch.Tensor, gradient: torch.Tensor, recipe: NetworkRecipe) -> None:
        decay = 1 - recipe.lr * recipe.weight_decay
        change = -recipe.lr * gradient
        self._scale *= decay
        self._inputs = torch.cat([self._inputs, x], 1) if self._inputs.shape[1] else x
        self._changes = torch.cat([decay * self._changes, change], 1)

    def weights(self) -> tuple[torch.Tensor, torch.Tensor]:
        weight = (self._changes.mT @ self._inputs).add_(self._scale * self._weight)
        return weight, self._scale * self._bias + self._changes.sum(dim=1)


class _Copied:
    """A layer with a copy of its weights per update, since Adam and DP-SGD's noise have full rank."""

    def __init__(self, linear: DenseLayer, count: int) -> None:
        self.weight = linear.weight.detach().repeat(count, 1, 1)
        self.bias = linear.bias.detach().repeat(count, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.weight @ x.mT).mT + self.bias[:, None]

    def backward(self, gradient: torch.Tensor) -> torch.Tensor:
        return gradient @ self.weight

    def step(self, x: torch.Tensor, gradient: torch.Tensor, recipe: NetworkRecipe) -> None:
        self.weight.grad = gradient.mT @ x
        self.bias.grad = gradient.sum(1)

    def weights(self) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weight, self.bias


def _is_low_rank(layers: Sequence[DenseLayer], recipe: NetworkRecipe) -> bool:
    narrowest = min(layers[0].weight.shape[1], 4 * len(layers[0].bias))
    plain = recipe.optimizer == "sgd" and not recipe.momentum and not (recipe.privacy or recipe.compression)
    return plain and recipe.size * recipe.epochs <= narrowest  # beyond that, the factors outgrow the weights


def updates_at_once(layers: Sequence[DenseLayer], recipe: NetworkRecipe, queries: int, device: torch.device) -> int:
    widths = [len(layer.bias) for layer in layers]
    seen = recipe.size * recipe.epochs
    if _is_low_rank(layers, recipe):
        held = seen * (sum(widths) + sum(layer.weight.shape[1] for layer in layers) + queries)
    else:
        held = sum(layer.weight.numel() for layer in layers) + recipe.size * layers[0].weight.shape[1]
    return max(1, _VALUES[device.type] // (held + queries * max(widths)))


class DenseUpdates:
    """The network after each job's update. The network itself is left as it was."""

    def __init__(
        self, layers: Sequence[DenseLayer], corpus: Corpus, recipe: NetworkRecipe, jobs: Sequence[Job]
    ) -> None:
        kind = _LowRank if _is_low_rank(layers, recipe) else _Copied
        self._layers: list[_LowRank | _Copied] = [kind(layer, len(jobs)) for layer in layers]
        self._rates = [layer.dropout for layer in layers]
        self._masks = [job.generator("dropout", corpus.device) for job in jobs if any(self._rates)]
        noise = [job.generator("noise", corpus.device) for job in jobs if recipe.privacy]
        copies = [p for layer in self._layers if isinstance(layer, _Copied) for p in (layer.weight, layer.bias)]
        optimizer = Optimizer(copies, recipe) if copies else None
        for step, batch in enumerate(_steps(recipe, jobs)):
            rows = torch.as_tensor(batch, device=corpus.device)
            self._differentiate(corpus, recipe, rows, epoch=1 + step // recipe.steps_per_epoch)
            if plan := recipe.privacy:
                for gradient in (p.grad for p in copies if p.grad is not None):
                    drawn = torch.empty_like(gradient[0])
                    for of_update, generator in zip(gradient, noise, strict=True):
                        of_update += drawn.normal_(0, plan.noise_multiplier * plan.clip, generator=generator)
                    gradient /= plan.sample_rate * recipe.size
            if optimizer:
                optimizer.step()
        if recipe.compression:
            before = [weights.detach() for layer in layers for weights in (layer.weight, layer.bias)]
            generators = [job.generator("compression", corpus.device) for job in jobs]
            changes = recipe.compression.apply(list(map(torch.sub, copies, before)), generators)
            for after, start, change in zip(copies, before, changes, strict=True):
                torch.add(start, change, out=after)

    def _differentiate(self, corpus: Corpus, recipe: NetworkRecipe, rows: torch.Tensor, epoch: int) -> None:
        """One step's gradients for `rows` [update, slot], in which -1 is an empty slot."""
        filled = rows >= 0
        hidden = corpus.x[rows].flatten(2)
        inputs: list[torch.Tensor] = []
        masks: list[torch.Tensor | None] = []
        for layer, rate in zip(self._layers, self._rates, strict=True):
            hidden = hidden.relu_() if inputs else hidden
            masks.append(self._mask(hidden, filled, rate) if rate else None)
            inputs.append(hidden if masks[-1] is None else hidden * masks[-1])
            hidden = layer.forward(inputs[-1])
        share = filled / filled.sum(1, keepdim=True).clamp(min=1)
        loss = corpus.network_task.loss(recipe, corpus.device)
        gradients = [loss.gradient(hidden, corpus.y[rows], share[..., None], epoch)]
        for layer, x, mask in zip(self._layers[:0:-1], inputs[:0:-1], masks[:0:-1], strict=True):
            gradient = layer.backward(gradients[0]) * (x > 0)
            gradients.insert(0, gradient if mask is None else gradient * mask)
        if recipe.privacy:
            factors = clip_factors(list(map(linear_squared_norms, inputs, gradients)), recipe.privacy.clip)
            share = filled * factors[..., 0]
        for layer, x, gradient in zip(self._layers, inputs, gradients, strict=True):
            layer.step(x, gradient * share[..., None], recipe)

    def _mask(self, hidden: torch.Tensor, filled: torch.Tensor, rate: float) -> torch.Tensor:
        mask = torch.zeros_like(hidden, memory_format=torch.contiguous_format)
        for of_update, count, generator in zip(mask, filled.sum(1).tolist(), self._masks, strict=True):
            of_update[:count].bernoulli_(1 - rate, generator=generator)
        return mask / (1 - rate)

    def weights(self) -> list[torch.Tensor]:
        """Each layer's weight and bias [update, ...], as they would be stored."""
        return [part for layer in self._layers for part in layer.weights()]

    def logits(self, x: torch.Tensor) -> torch.Tensor:
        """[update, record, class], for `x` [record, feature] or [update, record, feature]."""
        for index, layer in enumerate(self._layers):
            x = layer.forward(x.relu_() if index else x)
        return x


def _steps(recipe: NetworkRecipe, jobs: Sequence[Job]) -> list[np.ndarray]:
    """For each step, the records [update, slot], padded with -1."""
    if recipe.privacy is None and recipe.steps_per_epoch == 1 and not recipe.dropout:
        return [np.stack([job.members for job in jobs])] * recipe.epochs  # one batch, so order is moot
    steps = []
    for batches in zip(*([b for epoch in epochs(recipe, job) for b in epoch] for job in jobs), strict=True):
        padded = np.full((len(jobs), max(1, *map(len, batches))), -1)
        for slots, batch in zip(padded, batches, strict=True):
            slots[: len(batch)] = batch
        steps.append(padded)
    return steps
