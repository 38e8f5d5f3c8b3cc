"""The models that get updated: the target, which may be the user's own, and the attacker's shadows."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import nn

from privguard.attacks.updates.view import View
from privguard.data import Dataset
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.errors import InputError
from privguard.experiment.recipes import plain_recipe
from privguard.game.game import model_seeds
from privguard.models import Learner
from privguard.models.factories import call_factory, find_function, import_object
from privguard.models.learners import family_of
from privguard.models.learners.networks import NetworkLearner
from privguard.queries import Arrays
from privguard.settings.updates import UpdatesSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus, Job
from privguard.training.recipe import NetworkRecipe
from privguard.updates.split import Side, Split

_OWN = 500  # records that tell the attacker what records are like


def open_base(source: Any, dataset: Dataset) -> Any:
    """The user's trained model. `source` is the model, a function that returns it, or `file.py:name` of one."""
    found = import_object(source) if isinstance(source, str) and ":" in source else source
    if callable(found) and family_of(found) is None:
        shape = dataset.visible.shape[1:]
        found = call_factory(found, str(source), shape, task_of(dataset).outputs)
    if family_of(found) is not NetworkLearner:
        raise InputError(
            f"A {type(found).__name__} cannot be updated. --base must be a trained torch module, or "
            "file.py:name of a function that returns one."
        )
    return found


def base_preprocessor(base: Any, dataset: Dataset) -> Preprocessor:
    """A model that is trained already expects the records as they were given, not in our encoding."""
    preprocessor = NetworkLearner.preprocessor(lambda _: base, dataset, task_of(dataset))
    if preprocessor.encoded:
        raise InputError(
            "With your own base model, give the records as the numbers that it takes, with no text or missing values."
        )
    return preprocessor


def _check_updatable(module: nn.Module, name: str) -> None:
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(f"{name} cannot be updated: none of its parameters requires a gradient.")


@dataclass(frozen=True, eq=False)
class Bases:
    learner: NetworkLearner
    recipe: NetworkRecipe
    corpus: Corpus
    split: Split
    given: nn.Module | None  # the user's target
    seed: int
    _trained: dict[tuple[int, NetworkRecipe], nn.Module] = field(default_factory=dict)

    @classmethod
    def prepare(
        cls, settings: UpdatesSettings, learner: Learner | None, base: Any, corpus: Corpus, split: Split
    ) -> "Bases":
        """`learner` makes the shadows. Without one they are like the user's `base`."""
        if base is not None:
            _check_updatable(base, "The base model")
            learner, base = NetworkLearner.like(base, learner)
            base = base.to(corpus.device, torch.float32)
            outputs = len(learner.predictor(base, corpus.task).output_names(corpus.features))
            if outputs != corpus.task.outputs:
                raise InputError(
                    f"The base model gives scores for {outputs} classes, but the data has {corpus.task.outputs}."
                )
        assert learner is not None
        if not isinstance(learner, NetworkLearner):
            raise InputError(f"{learner.name} cannot be updated by gradient steps. Use a torch model, such as mlp.")
        _check_updatable(learner.sample, learner.name)
        learner = replace(learner, train_fn=find_function(settings.train_fn, "train-fn"))
        recipe = plain_recipe(settings, learner, corpus, len(split.held.base))
        learner.rehearse(corpus, recipe)
        return cls(learner, recipe, corpus, split, base, settings.seed)

    @property
    def follows_recipe(self) -> bool:
        """Whether a regularizer can reach the base models. Shadows must be trained as the target was."""
        return self.given is None and self.learner.train_fn is None

    def samples(self) -> list[nn.Module]:
        """A model of each kind, for trying things out."""
        fresh = self.learner.build(self.recipe, Job(np.arange(0), 0), self.corpus.device)
        return [fresh] if self.given is None else [self.given, fresh]

    @property
    def sides(self) -> list[Side]:
        """The target's, the held-out shadow's, and then the other shadows'."""
        return [self.split.target, self.split.held, *self.split.shadows]

    def jobs(self) -> list[Job]:
        seeds = model_seeds(len(self.sides), self.seed)
        return [Job(side.base, seed) for side, seed in zip(self.sides, seeds, strict=True)]

    def view(self, module: nn.Module, size: int) -> View:
        return View(module.eval(), self.corpus.task, self.corpus.x[self.split.attacker[:_OWN]], size)

    @cached_property
    def vocabulary(self) -> int:
        """The rows of the embedding in which the model looks its records up, or 0 if it trains none."""
        if self.corpus.x.is_floating_point():
            return 0
        table = self.view(deepcopy(self.samples()[0]), 1).embedding
        return table.num_embeddings if table else 0

    def on(self, device: torch.device) -> "Bases":
        given = None if self.given is None else deepcopy(self.given).to(device)
        return replace(self, corpus=replace(self.corpus, device=device), given=given, _trained={})

    def model(self, index: int, recipe: NetworkRecipe, weights: Arrays | None) -> tuple[nn.Module, Arrays | None]:
        """That side's model, from its cached `weights` if there are any, and else with those to cache."""
        if index == 0 and self.given is not None:
            return self.given, None
        job = self.jobs()[index]
        if weights:
            return self.learner.rebuild(self.corpus, recipe, job, weights).model.eval(), None
        if (index, recipe) not in self._trained:
            [trained] = self.learner.fit_together(self.corpus, recipe, [job], lambda _: None)
            self._trained[index, recipe] = trained.model.eval()
        module = self._trained[index, recipe]
        return module, self.learner.weights(self.learner.predictor(module, self.corpus.task))
