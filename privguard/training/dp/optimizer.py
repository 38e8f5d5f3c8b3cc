"""DP-SGD for any module, through Opacus's per-record gradients and its optimizer."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from opacus.validators import ModuleValidator
from torch import nn

from privguard.errors import InputError
from privguard.training.job import Job
from privguard.training.modules import seeded
from privguard.training.recipe import PrivacyPlan

_PER_RECORD_VALUES = 2**24  # per-record gradient entries held at once


class _UnseededOptimizer(DPOptimizer):
    """Noise for a model that is released. torch's CPU generator keeps 32 bits of a seed, few enough to try."""

    def add_noise(self) -> None:
        rng = np.random.default_rng()
        for parameter in self.params:
            noise = rng.normal(0, self.noise_multiplier * self.max_grad_norm, parameter.shape)
            summed = parameter.summed_grad
            parameter.grad = (summed + torch.as_tensor(noise).to(summed)).view_as(parameter)


def check_private(module: nn.Module, inputs: torch.Tensor) -> None:
    """Refuse a module for which clipping would not bound one record's influence. This changes the module."""
    for name, part in module.named_modules():
        if isinstance(part, nn.modules.batchnorm._BatchNorm) or getattr(part, "track_running_stats", False):
            raise InputError(
                f"DP-SGD cannot train layer '{name}' ({type(part).__name__}): even frozen, it mixes records or "
                "stores their raw statistics. Use GroupNorm or LayerNorm."
            )
        if getattr(part, "max_norm", None):
            raise InputError(f"DP-SGD cannot train layer '{name}': max_norm rewrites the rows that a record looks up.")
    for fault in ModuleValidator.validate(module.train()):
        raise InputError(f"DP-SGD cannot train this module: {fault}")
    stored = {name: buffer.clone() for name, buffer in (*module.named_buffers(), *module.named_parameters())}
    firsts = []
    for batch in (inputs, torch.cat([inputs[:1], inputs[-1:].expand_as(inputs[1:])])):
        with seeded(0, inputs.device), torch.no_grad():
            firsts.append(module(batch)[0])
    if not torch.allclose(firsts[0], firsts[1], atol=1e-5):
        raise InputError("DP-SGD cannot train this module: one record's output depends on the rest of its batch.")
    for name, buffer in (*module.named_buffers(), *module.named_parameters()):
        if name not in stored or not torch.equal(buffer, stored[name]):
            raise InputError(f"DP-SGD cannot train this module: its '{name}' records the data unprotected.")


def records_at_once(module: nn.Module) -> int:
    """How much of a batch to differentiate at a time, since each record holds a copy of the gradient."""
    return int(np.clip(_PER_RECORD_VALUES // sum(p.numel() for p in module.parameters()), 1, 256))


@contextmanager
def private_optimizer(
    module: nn.Module, optimizer: torch.optim.Optimizer, plan: PrivacyPlan, size: int, job: Job
) -> Iterator[DPOptimizer]:
    """Wrap `optimizer` for a loss that is summed over records. The module is left plain afterwards."""
    for part in module.modules():
        if getattr(part, "inplace", False):
            part.inplace = False  # type: ignore[assignment]
    hooked = GradSampleModule(module, loss_reduction="sum")
    private = (_UnseededOptimizer if job.seed is None else DPOptimizer)(
        optimizer,
        noise_multiplier=plan.noise_multiplier,
        max_grad_norm=plan.clip,
        expected_batch_size=plan.sample_rate * size,
        generator=job.generator("noise", next(module.parameters()).device),
    )
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing")
            yield private
    finally:
        private.zero_grad(set_to_none=True)
        hooked.to_standard_module()
        for parameter in private.params:
            del parameter.summed_grad
