"""The update rule and the stopping rule, shared by both trainers."""

import math
from collections.abc import Iterable

import torch
from torch import nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from privguard.training.job import Corpus
from privguard.training.modules import network_scores
from privguard.training.recipe import NetworkRecipe


def make_optimizer(parameters: Iterable[torch.Tensor], recipe: NetworkRecipe) -> torch.optim.Optimizer:
    """Weight decay is applied here. As a term of the loss, per-record clipping would drop it."""
    trained = [parameter for parameter in parameters if parameter.requires_grad]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(trained, recipe.lr, recipe.momentum, weight_decay=recipe.weight_decay)
    kind = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return kind(trained, recipe.lr, (recipe.beta1, 0.999), weight_decay=recipe.weight_decay)


class Optimizer:
    """The steps of `make_optimizer`, by torch's functional API. Its classes take seconds to import the compiler."""

    def __init__(self, parameters: Iterable[torch.Tensor], recipe: NetworkRecipe) -> None:
        self._recipe = recipe
        self._parameters = list(parameters)
        self._steps = 0
        self._means = [torch.zeros_like(parameter) for parameter in self._parameters]
        self._squares = [torch.zeros_like(parameter) for parameter in self._parameters if recipe.optimizer != "sgd"]
        self._counts = [torch.zeros((), device=parameter.device) for parameter in self._parameters]

    @torch.no_grad()
    def step(self, divisor: float = 1.0) -> None:
        """Apply each parameter's `grad` / `divisor`."""
        recipe = self._recipe
        lr = recipe.lr_at(self._steps)
        self._steps += 1
        live = [index for index, parameter in enumerate(self._parameters) if parameter.grad is not None]
        weights = [self._parameters[index] for index in live]
        means = [self._means[index] for index in live]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        if recipe.optimizer == "sgd":
            # The momentum is kept undivided, which saves a pass over the weights.
            sgd(
                weights,
                gradients,
                list(means),
                fused=True,
                lr=lr / divisor,
                weight_decay=recipe.weight_decay * divisor,
                momentum=recipe.momentum,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
            return
        (adamw if recipe.optimizer == "adamw" else adam)(
            weights,
            gradients if divisor == 1 else [gradient / divisor for gradient in gradients],
            means,
            [self._squares[index] for index in live],
            [],
            [self._counts[index] for index in live],
            fused=True,
            lr=lr,
            beta1=recipe.beta1,
            beta2=0.999,
            weight_decay=recipe.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )


class EarlyStopper:
    """Keeps the weights with the lowest validation loss, until `patience` epochs have brought none lower."""

    def __init__(self, module: nn.Module, corpus: Corpus, patience: int) -> None:
        self._module = module
        self._patience = patience
        self._task = corpus.network_task
        self._x, self._y = corpus.x[corpus.validation], corpus.y[corpus.validation]
        self._lowest = math.inf
        self._waited = 0
        self._best: dict[str, torch.Tensor] | None = None

    def should_stop(self) -> bool:
        """Call after each epoch. Once true it stays true, and later weights are ignored."""
        if self._waited < self._patience:
            loss = self._task.mean_loss(network_scores(self._module, self._x, self._task), self._y)
            self._waited += 1
            if loss < self._lowest:
                self._lowest = loss
                self._waited = 0
                self._best = {key: value.clone() for key, value in self._module.state_dict().items()}
        return self._waited >= self._patience

    def restore(self) -> None:
        if self._best is not None:
            self._module.load_state_dict(self._best)
