"""Fine-tuning a language model, plainly or with DP-SGD."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch

from privguard.training.batches import epochs
from privguard.training.job import Advance, Job
from privguard.training.language.causal import CausalModel, trained_on
from privguard.training.language.dropout import SeededDropout
from privguard.training.language.gradients import TextGradients
from privguard.training.modules import trained_parameters
from privguard.training.optimizers import Optimizer
from privguard.training.pieces import halving
from privguard.training.precision import frozen_in, products_in
from privguard.training.recipe import LanguageRecipe, PrivacyPlan

Step = Callable[[torch.Tensor], None]


@contextmanager
def _plain(module: CausalModel, recipe: LanguageRecipe) -> Iterator[Step]:
    """As the library's own Trainer does, it takes the mean over a batch's tokens, and clips that gradient at 1."""
    weights = list(trained_parameters(module).values())
    optimizer = Optimizer(weights, recipe)

    def gradients(part: torch.Tensor, count: torch.Tensor, rows: slice) -> tuple[torch.Tensor | None, ...]:
        """They are added only once they are whole, so rows that run out of memory leave nothing behind."""
        with products_in(recipe.bfloat16, part.device):
            logits, errors = module.errors(part[rows])
        return torch.autograd.grad(logits, weights, errors.div_(count), allow_unused=True)

    def step(tokens: torch.Tensor) -> None:
        module.zero_grad()
        count = trained_on(tokens).sum().clamp(min=1)
        for _, part in module.parts(tokens):
            for found in halving(partial(gradients, part, count), len(part)):
                for weight, gradient in zip(weights, found, strict=True):
                    _accumulate(weight, gradient)
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()

    yield step


def _accumulate(weight: torch.Tensor, gradient: torch.Tensor | None) -> None:
    if gradient is not None:
        weight.grad = gradient.contiguous() if weight.grad is None else weight.grad + gradient


@contextmanager
def _private(module: CausalModel, recipe: LanguageRecipe, plan: PrivacyPlan, job: Job) -> Iterator[Step]:
    from privguard.training.dp.optimizer import private_steps  # Opacus is slow to import

    with private_steps(module, recipe, plan, job, TextGradients(module)) as step:
        yield lambda tokens: step(tokens, tokens, cast(Any, None))


def fine_tune(module: CausalModel, tokens: torch.Tensor, recipe: LanguageRecipe, job: Job, advance: Advance) -> None:
    """In place, on the job's rows of `tokens`."""
    stepper = _private(module, recipe, recipe.privacy, job) if recipe.privacy else _plain(module, recipe)
    with SeededDropout(job.generator("dropout", tokens.device)), stepper as step, frozen_in(recipe.bfloat16, module):
        module.train(not recipe.privacy)  # DP's noise regularizes more than enough, and dropout would add to it
        for batches in epochs(recipe, job):
            for rows in batches:
                step(tokens[torch.as_tensor(rows, device=tokens.device)])
                advance(1 / recipe.steps)
    module.zero_grad()
    module.eval()
