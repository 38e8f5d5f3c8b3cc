"""The general trainer: any torch module, one at a time, with Opacus for DP-SGD."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import nn

from privguard.tasks import Loss, ScoreKind
from privguard.training.augment import flip_and_shift
from privguard.training.batches import epochs
from privguard.training.fast.layerwise import add_clipped_sum
from privguard.training.job import Advance, Corpus, Job, room_on
from privguard.training.modules import draws_randomness, hold_statistics, output_kind, seeded, trained_parameters
from privguard.training.optimizers import EarlyStopper, Optimizer
from privguard.training.pieces import forward
from privguard.training.precision import frozen_in, products_in
from privguard.training.recipe import NetworkRecipe, PrivacyPlan

Step = Callable[[torch.Tensor, int], None]
"""Takes a batch's record indices and the epoch."""

_CHAIN_RECORDS = 128  # differentiated at a time, so that their activations stay in the processor's cache


@dataclass(frozen=True, eq=False)
class _Objective:
    module: nn.Module
    corpus: Corpus
    recipe: NetworkRecipe
    kind: ScoreKind
    loss: Loss
    shifts: torch.Generator

    def inputs(self, rows: torch.Tensor) -> torch.Tensor:
        inputs = self.corpus.x.index_select(0, rows)
        return flip_and_shift(inputs, self.shifts) if self.recipe.augment else inputs

    def backward(self, inputs: torch.Tensor, rows: torch.Tensor, scale: float, epoch: int) -> None:
        with products_in(self.recipe.bfloat16, inputs.device):
            outputs = forward(self.module, inputs)
        scores = self.corpus.network_task.network_scores(outputs.float(), self.kind)
        scores.backward(self.errors(scores.detach(), rows, scale, epoch))

    def errors(self, scores: torch.Tensor, rows: torch.Tensor, scale: float, epoch: int) -> torch.Tensor:
        return self.loss.gradient(scores, self.corpus.y[rows], scale, epoch).mul_(scale)


@contextmanager
def _plain(objective: _Objective) -> Iterator[Step]:
    optimizer = Optimizer(trained_parameters(objective.module).values(), objective.recipe)

    def step(rows: torch.Tensor, epoch: int) -> None:
        objective.module.zero_grad()
        objective.backward(objective.inputs(rows), rows, 1 / max(len(rows), 1), epoch)
        optimizer.step()

    yield step


@contextmanager
def _opacus(objective: _Objective, plan: PrivacyPlan, job: Job) -> Iterator[Step]:
    from privguard.training.dp.optimizer import private_steps  # Opacus is slow to import

    def loss(outputs: torch.Tensor, label: torch.Tensor, epoch: int) -> torch.Tensor:
        """It has the gradient of the recipe's loss, though not its value."""
        scores = objective.corpus.network_task.network_scores(outputs.float(), objective.kind)
        return (scores * objective.loss.gradient(scores.detach(), label, 1, epoch)).sum()

    def step(rows: torch.Tensor, epoch: int) -> None:
        private_step(objective.inputs(rows), objective.corpus.y[rows], partial(loss, epoch=epoch))

    with private_steps(objective.module, objective.recipe, plan, job) as private_step:
        yield step


@contextmanager
def _layerwise(objective: _Objective, plan: PrivacyPlan, job: Job) -> Iterator[Step]:
    module, noise = objective.module, job.generator("noise", objective.corpus.device)
    optimizer = Optimizer(module.parameters(), objective.recipe)
    at_once = _CHAIN_RECORDS * room_on(objective.corpus.device)
    assert isinstance(module, nn.Sequential)

    def step(rows: torch.Tensor, epoch: int) -> None:
        for parameter in module.parameters():
            drawn = parameter.new_empty(parameter.shape).normal_(0, plan.noise_multiplier * plan.clip, generator=noise)
            parameter.grad = torch.empty_like(parameter).copy_(drawn)
        parts = zip(objective.inputs(rows).split(at_once), rows.split(at_once), strict=True)
        for inputs, part in parts if len(rows) else ():
            add_clipped_sum(module, inputs, partial(objective.errors, rows=part, scale=1, epoch=epoch), plan.clip)
        optimizer.step(plan.sample_rate * objective.recipe.size)

    yield step


def train_module(
    module: nn.Module, corpus: Corpus, recipe: NetworkRecipe, job: Job, advance: Advance, layerwise: bool = False
) -> None:
    """Train `module` in place. `layerwise` takes DP-SGD's fast path, for a module that `is_chain` accepts."""
    loss = corpus.network_task.loss(recipe, corpus.device)
    shifts = job.generator("augment", corpus.device)
    kind = output_kind(module, corpus.made_up().x if recipe.privacy else corpus.x[:2])
    objective = _Objective(module, corpus, recipe, kind, loss, shifts)
    stopping = EarlyStopper(module, corpus, recipe.patience) if recipe.patience else None
    stepper = (
        (_layerwise if layerwise else _opacus)(objective, recipe.privacy, job) if recipe.privacy else _plain(objective)
    )
    with (
        seeded(job.torch_seed("dropout"), corpus.device) if draws_randomness(module) else nullcontext(),
        stepper as step,
    ):
        for epoch, batches in enumerate(epochs(recipe, job), 1):
            module.train()
            if recipe.privacy or recipe.holds_statistics:
                hold_statistics(module)
            order = torch.as_tensor(np.concatenate([job.members[:0], *batches]), device=corpus.device)
            with frozen_in(recipe.bfloat16, module):
                for rows in order.split([len(batch) for batch in batches]) if batches else ():
                    step(rows, epoch)
            advance(1 / recipe.epochs)
            if stopping and stopping.should_stop():
                advance(1 - epoch / recipe.epochs)
                break
    if stopping:
        stopping.restore()
    module.zero_grad()
    module.eval()
