"""DP-SGD for any module: Opacus's optimizer clips each record's gradient and adds the noise."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import nn

from privguard.training.dp.gradients import FROZEN, Loss, RecordGradients, read_only
from privguard.training.job import Job, room_on
from privguard.training.modules import trained_parameters
from privguard.training.optimizers import make_optimizer
from privguard.training.pieces import halving, pieces, working_size
from privguard.training.precision import products_in
from privguard.training.recipe import NetworkRecipe, PrivacyPlan

PrivateStep = Callable[[torch.Tensor, torch.Tensor, Loss], None]
"""Takes a batch's inputs and targets, and the loss of one record. An empty batch is still a noisy step."""

Differentiate = Callable[[torch.Tensor, torch.Tensor, Loss], list[torch.Tensor]]
"""From the same to each trained parameter's gradients [record, ...]."""

_PER_RECORD_VALUES = 2**24  # per-record gradient entries held at once
_INPUT_VALUES = 2**21


class _UnseededOptimizer(DPOptimizer):
    """Noise for a model that is released. torch's CPU generator keeps 32 bits of a seed, few enough to try.

    Its GPU generator keeps 64, and each weight tensor of each step gets a new seed from the system.
    """

    def add_noise(self) -> None:
        rng, deviation = np.random.default_rng(), self.noise_multiplier * self.max_grad_norm
        for parameter in self.params:
            summed = parameter.summed_grad
            if summed.is_cuda:
                generator = torch.Generator(summed.device).manual_seed(secrets.randbits(64))
                noise = torch.empty_like(summed).normal_(0, deviation, generator=generator)
            else:
                noise = torch.as_tensor(rng.normal(0, deviation, summed.shape)).to(summed)
            parameter.grad = (summed + noise).view_as(parameter)


def records_at_once(module: nn.Module, inputs: torch.Tensor) -> int:
    """How much of a batch to differentiate at a time. Each record holds a gradient of the weights that are trained."""
    trained = sum(parameter.numel() for parameter in trained_parameters(module).values())
    room = room_on(inputs.device)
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

    def add(inputs: torch.Tensor, targets: torch.Tensor, loss: Loss, is_last: bool) -> None:
        """Clip these records' gradients into the sum. After the last, add the noise and move the weights."""

        def of_rows(rows: slice) -> tuple[list[torch.Tensor], bool]:
            with products_in(recipe.bfloat16, inputs.device):
                return differentiate(inputs[rows], targets[rows], loss), rows.stop == len(inputs)

        for gradients, is_rest in halving(of_rows, len(inputs)):
            for parameter, rows in zip(optimizer.params, gradients, strict=True):
                parameter.grad_sample = rows.detach()  # Opacus marks each tensor, and two parameters may share one
            optimizer.signal_skip_step(not (is_last and is_rest))
            optimizer.step()
            optimizer.zero_grad(set_to_none=True)

    def step(inputs: torch.Tensor, targets: torch.Tensor, loss: Loss) -> None:
        optimizer.param_groups[0]["lr"] = next(rates)
        parts = list(pieces(inputs, records_at_once(module, inputs), room=room_on(inputs.device)))
        for number, (places, part) in enumerate(parts, 1):
            add(part, targets[places], loss, is_last=number == len(parts))

    try:
        with read_only(module, FROZEN):
            yield step
        if isinstance(differentiate, RecordGradients):
            differentiate.writes.refuse()
    finally:
        optimizer.zero_grad(set_to_none=True)
        for parameter in optimizer.params:
            del parameter.grad_sample, parameter.summed_grad
