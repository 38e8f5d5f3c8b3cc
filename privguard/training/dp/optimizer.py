"""DP-SGD for any module: Opacus's optimizer clips each record's gradient and adds the noise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import nn

from privguard.training.dp.gradients import FROZEN, Loss, RecordGradients, read_only
from privguard.training.job import Job, free_gpu_bytes
from privguard.training.modules import trained_parameters
from privguard.training.optimizers import make_optimizer
from privguard.training.pieces import pieces, working_size
from privguard.training.precision import products_in
from privguard.training.recipe import NetworkRecipe, PrivacyPlan

PrivateStep = Callable[[torch.Tensor, torch.Tensor, Loss], None]
"""Takes a batch's inputs and targets, and the loss of one record. An empty batch is still a noisy step."""

Differentiate = Callable[[torch.Tensor, torch.Tensor, Loss], list[torch.Tensor]]
"""From the same to each trained parameter's gradients [record, ...]."""

_PER_RECORD_VALUES = 2**24  # per-record gradient entries held at once
_INPUT_VALUES = 2**21
_GPU_BYTES = 2**29  # a GPU takes that many again for each of these that it has free


class _UnseededOptimizer(DPOptimizer):
    """Noise for a model that is released. torch's CPU generator keeps 32 bits of a seed, few enough to try."""

    def add_noise(self) -> None:
        rng = np.random.default_rng()
        for parameter in self.params:
            noise = rng.normal(0, self.noise_multiplier * self.max_grad_norm, parameter.shape)
            summed = parameter.summed_grad
            parameter.grad = (summed + torch.as_tensor(noise).to(summed)).view_as(parameter)


def records_at_once(module: nn.Module, inputs: torch.Tensor) -> int:
    """How much of a batch to differentiate at a time. Each record holds a gradient of the weights that are trained."""
    trained = sum(parameter.numel() for parameter in trained_parameters(module).values())
    room = max(free_gpu_bytes(inputs.device) // _GPU_BYTES, 1)
    return int(np.clip(min(room * _PER_RECORD_VALUES // trained, room * _INPUT_VALUES // working_size(inputs)), 1, 256))


@contextmanager
def private_steps(
    module: nn.Module, recipe: NetworkRecipe, plan: PrivacyPlan, job: Job, differentiate: Differentiate | None = None
) -> Iterator[PrivateStep]:
    """The function that takes one step of DP-SGD. The module is left plain afterwards."""
    differentiate = differentiate or RecordGradients(module)
    rates = map(recipe.lr_at, count())
    optimizer = (_UnseededOptimizer if job.seed is None else DPOptimizer)(
        make_optimizer(module.parameters(), recipe),
        noise_multiplier=plan.noise_multiplier,
        max_grad_norm=plan.clip,
        expected_batch_size=plan.sample_rate * recipe.size,
        generator=job.generator("noise", next(module.parameters()).device),
    )

    def step(inputs: torch.Tensor, targets: torch.Tensor, loss: Loss) -> None:
        optimizer.param_groups[0]["lr"] = next(rates)
        parts = list(pieces(inputs, records_at_once(module, inputs)))
        for index, (places, part) in enumerate(parts):
            with products_in(recipe.bfloat16, part.device):
                gradients = differentiate(part, targets[places], loss)
            for parameter, rows in zip(optimizer.params, gradients, strict=True):
                parameter.grad_sample = rows.detach()  # Opacus marks each tensor, and two parameters may share one
            optimizer.signal_skip_step(index < len(parts) - 1)
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)

    try:
        with read_only(module, FROZEN):
            yield step
    finally:
        optimizer.zero_grad(set_to_none=True)
        for parameter in optimizer.params:
            del parameter.grad_sample, parameter.summed_grad
