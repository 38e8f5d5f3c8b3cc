"""Learners that train a part of a pretrained model, and keep only that part."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch

from privguard.data import Features
from privguard.errors import InputError, blame
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.sums.modules import read_module
from privguard.models.base import Learner, Predictor
from privguard.models.learners.networks import NetworkLearner, NetworkPredictor
from privguard.queries import Arrays
from privguard.report.versions import versions
from privguard.tasks import Differentiable, Task
from privguard.training.job import Corpus, Job
from privguard.training.modules import sharing_weights, trained_parameters
from privguard.training.pieces import forward
from privguard.training.precision import bears_bfloat16, has_bfloat16
from privguard.training.recipe import NetworkRecipe

_MOST_KEPT_WEIGHTS = 2_000_000


@dataclass(frozen=True, eq=False)
class TunedPredictor(NetworkPredictor):
    start: torch.nn.Module | None = field(default=None, kw_only=True)  # as it was made, unless only a head was trained
    holds_statistics: bool = field(default=True, kw_only=True)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        if self.start is None:
            sums = super().sums(inputs, labels, members)
        else:
            task, start = self.task.require(Differentiable), dict(self.start.named_parameters())
            sums = read_module(self.model, task, inputs, labels, members / len(labels), start)
        return sums if self.holds_statistics else replace(sums, unread="no attack reads its BatchNorm's statistics")

    @property
    def stored(self) -> Any:
        """The rest is public."""
        return trained_parameters(self.model)


@dataclass(frozen=True, eq=False)
class TunedLearner(NetworkLearner):
    """Its modules hold the backbone, or only a head if the backbone has already made the inputs."""

    kept_gain = 0.99  # a head overfits by a few points, which would pass for what a defense gains

    holds_statistics: bool = True  # of BatchNorm
    is_ours: bool = True  # false for references, which follow the usual habits of fine-tuning

    @classmethod
    def like(cls, trained: Any, fresh: Learner | None) -> tuple[Self, Any]:
        """`trained` is what its predictor `stored`."""
        assert isinstance(fresh, cls)
        return fresh, _with_trained(fresh.make(), trained, fresh.name)

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        assert self.origin
        model = super().predictor(model, task, columns).model
        start = None if self.origin.tune == "head" else self.sample
        return TunedPredictor(model, task, start=start, holds_statistics=self.holds_statistics)

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> NetworkRecipe:
        assert self.origin
        usual: dict[str, Any] = {"epochs": 40, "batch_size": 128 if size < 20_000 else 512, "lr": 1e-2}
        if self.origin.tune == "lora":
            usual = {"epochs": 5, "batch_size": 16 if size < 5000 else 32, "lr": 2e-3}
        if self.origin.tune == "all":
            usual = {"epochs": 3, "batch_size": 16, "lr": 5e-5}
        if self.origin.tune == "head" and not self.is_ours:
            usual = {"epochs": 3, "batch_size": 16, "lr": 1e-3, "optimizer": "adamw", "schedule": "linear"}
        if self.origin.tune != "head":
            usual |= {
                "optimizer": "adamw",
                "schedule": "linear",
                "calibrated_classes": corpus.task.class_count,
                "bfloat16": has_bfloat16(corpus.device) and self._bears_bfloat16(corpus),
            }
        given = {name: value for name, value in chosen.items() if value is not None}
        return NetworkRecipe(size=size, tune=self.origin.tune, holds_statistics=self.holds_statistics, **usual | given)

    def _bears_bfloat16(self, corpus: Corpus) -> bool:
        """It is tried on made-up records, so that no real one has a say in a private recipe."""
        module = sharing_weights(self.sample, but=trained_parameters(self.sample)).eval()

        def run() -> tuple[torch.Tensor, torch.Tensor]:
            outputs = forward(module, corpus.made_up().x.cpu())
            return outputs, torch.ones_like(outputs)

        return bears_bfloat16(module, run)

    def identity(self, corpus: Corpus) -> tuple[Any, ...]:
        """`source` says whatever else makes its modules differ from another learner's."""
        shapes = {name: tuple(weight.shape) for name, weight in trained_parameters(self.sample).items()}
        return repr(self.origin), self.source, shapes, versions()

    def weights(self, predictor: Predictor) -> Arrays | None:
        trained = trained_parameters(predictor.model)
        if self.train_fn or not self.holds_statistics or sum(map(torch.numel, trained.values())) > _MOST_KEPT_WEIGHTS:
            return None
        return {name: value.detach().cpu().numpy() for name, value in trained.items()}

    def rebuild(self, corpus: Corpus, recipe: NetworkRecipe, job: Job, weights: Arrays) -> Predictor:
        trained = {name: torch.from_numpy(value) for name, value in weights.items()}
        return self.predictor(_with_trained(self.build(recipe, job, corpus.device), trained, self.name), corpus.task)


def _with_trained(module: torch.nn.Module, trained: Mapping[str, torch.Tensor], name: str) -> torch.nn.Module:
    if trained.keys() != trained_parameters(module).keys():
        raise InputError(f"These are not the weights that tuning {name} trains. Use the libraries that wrote them.")
    with blame(f"The weights do not fit {name}"):
        module.load_state_dict(trained, strict=False)
    return module.eval()
