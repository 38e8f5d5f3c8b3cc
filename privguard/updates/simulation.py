"""Updating one base model many times, each time from the same weights, and querying the results."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import torch
from torch import nn

from privguard.errors import InputError, blame
from privguard.training.job import Corpus, Job
from privguard.training.loop import train_module
from privguard.training.modules import cudnn, dropout_layers, network_scores, trained_parameters
from privguard.training.recipe import NetworkRecipe
from privguard.training.user_function import UserFunction, run_user_function
from privguard.updates.dense import DenseUpdates, dense_layers, updates_at_once

_GENERAL_CHUNK = 32
CHANGED_VALUES = 2**20


@dataclass(frozen=True, eq=False)
class Updater:
    """How a model takes an update: by the user's `function` if there is one, and else by `recipe`."""

    corpus: Corpus
    recipe: NetworkRecipe
    function: UserFunction | None = None

    def answers(
        self, base: nn.Module, jobs: Sequence[Job], shared: torch.Tensor, suspects: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Logits [update, query, class] after each job's update, a few updates at a time.

        The queries are `shared` [record, ...], then the records that `suspects` [update, record] indexes.
        """
        base = self._with_dropout(base)
        layers = None if self.function else dense_layers(base, self.corpus.x.shape[1:])
        queries = len(shared) + suspects.shape[1]
        step = updates_at_once(layers, self.recipe, queries, self.corpus.device) if layers else _GENERAL_CHUNK
        for start in range(0, len(jobs), step):
            chunk = jobs[start : start + step]
            rows = suspects[start : start + step]
            if layers:
                updated = DenseUpdates(layers, self.corpus, self.recipe, chunk)
                parts = updated.logits(shared.flatten(1)), updated.logits(self.corpus.x[rows].flatten(2))
                yield torch.cat(parts, 1).cpu().numpy()
            else:
                each = [
                    self.scores(self.update(base, job), torch.cat([shared, self.corpus.x[row]]))
                    for job, row in zip(chunk, rows, strict=True)
                ]
                yield torch.stack(each).cpu().numpy()

    def changes(
        self, base: nn.Module, jobs: Sequence[Job], values: int = CHANGED_VALUES
    ) -> Iterator[dict[str, torch.Tensor]]:
        """For each weight and statistic, its value after each job's update less that before, a few updates at a time.

        They hold about so many `values`. The part that the recipe's weight decay explains is taken off.
        """
        base = self._with_dropout(base)
        before = _stored(base)
        shrunk = {name: self._decay() * before[name] for name in trained_parameters(base)}
        layers = None if self.function else dense_layers(base, self.corpus.x.shape[1:])
        step = min(max(values // sum(map(torch.numel, before.values())), 1), _GENERAL_CHUNK)
        for chunk in (jobs[start : start + step] for start in range(0, len(jobs), step)):
            if layers:
                names: dict[torch.Tensor, str] = {weight: name for name, weight in base.named_parameters()}
                order = [names[weight] for layer in layers for weight in (layer.weight, layer.bias)]
                after = dict(zip(order, DenseUpdates(layers, self.corpus, self.recipe, chunk).weights(), strict=True))
            else:
                updated = [_stored(self.update(base, job)) for job in chunk]
                if any(before.keys() - own.keys() for own in updated):
                    raise InputError("The update must return a model with the same weights, by name, as it was given.")
                after = {name: torch.stack([own[name] for own in updated]) for name in before}
            yield {name: value - shrunk.get(name, before[name]) for name, value in after.items()}

    def _decay(self) -> float:
        recipe = self.recipe
        is_plain = recipe.optimizer == "sgd" and not (self.function or recipe.momentum or recipe.compression)
        return (1 - recipe.lr * recipe.weight_decay) ** (recipe.epochs * recipe.steps_per_epoch) if is_plain else 1

    def scores(self, module: nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        return network_scores(module, inputs, self.corpus.task)

    def update(self, base: nn.Module, job: Job) -> nn.Module:
        """An updated copy of any module."""
        module = deepcopy(base)
        if self.function:
            name = getattr(self.function, "__name__", type(self.function).__name__)
            with blame(f"{name}(model, x, y) failed on an update of size {len(job.members)}"):
                return run_user_function(self.function, module, self.corpus, job)
        with cudnn(self.corpus.device, deterministic=True):
            train_module(module, self.corpus, self.recipe, job, lambda _: None)
        if compression := self.recipe.compression:
            pairs = list(zip(trained_parameters(module).values(), trained_parameters(base).values(), strict=True))
            changes = [(after - before).detach()[None] for after, before in pairs]
            kept = compression.apply(changes, [job.generator("compression", self.corpus.device)])
            for (after, before), change in zip(pairs, kept, strict=True):
                after.data.copy_(before.detach() + change[0])
        return module

    def in_a_row(self, base: nn.Module, jobs: Sequence[Job]) -> Iterator[nn.Module]:
        """The base, and then the model after each update, which builds on the last."""
        return accumulate(jobs, self.update, initial=self._with_dropout(base))

    def _with_dropout(self, base: nn.Module) -> nn.Module:
        if self.recipe.dropout is None:
            return base
        base = deepcopy(base)
        for layer in dropout_layers(base):
            layer.p = self.recipe.dropout
        return base


def _stored(module: nn.Module) -> dict[str, torch.Tensor]:
    tensors = [*module.named_parameters(), *module.named_buffers()]
    return {name: tensor.detach() for name, tensor in tensors if tensor.is_floating_point()}
