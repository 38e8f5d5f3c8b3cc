"""The models that get updated: the target, which may be the user's own, and the attacker's shadows."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from privguard.data import Dataset
from privguard.errors import InputError, blame
from privguard.experiment.game import model_seeds
from privguard.experiment.preparing import plain_recipe
from privguard.models import Model, resolve_model
from privguard.models.factories import call_factory, import_object
from privguard.settings.updates import UpdatesSettings
from privguard.training.fleet import build_network, rehearse, train_together
from privguard.training.job import Corpus, Job
from privguard.training.modules import network_logits
from privguard.training.recipe import Recipe
from privguard.updates.split import Split


def find_function(source: Any, option: str) -> Any:
    """`source` is None, a function, or `file.py:name`."""
    found = import_object(source) if isinstance(source, str) and ":" in source else source
    if found is not None and not callable(found):
        raise InputError(f"--{option} must be a function of (model, x, y), or file.py:name of one.")
    return found


def own_inputs(dataset: Dataset, encoded: np.ndarray) -> np.ndarray:
    """A model that is trained already expects the records as they were given, not in our encoding."""
    if dataset.is_images:
        return encoded
    inputs = dataset.inputs
    if isinstance(inputs, pd.DataFrame) and inputs.select_dtypes(["number", "bool"]).shape != inputs.shape:
        raise InputError("With your own base model, give the records as the numbers that it takes, with no text.")
    values = np.asarray(inputs, np.float32)
    if not np.isfinite(values).all():
        raise InputError("With your own base model, the records may hold no missing values. Fill them in first.")
    return values


def _own_base(source: Any, corpus: Corpus) -> nn.Module:
    found = import_object(source) if isinstance(source, str) and ":" in source else source
    if callable(found) and not isinstance(found, nn.Module):
        found = call_factory(found, str(source), tuple(corpus.features.shape[1:]), corpus.classes)
    if not isinstance(found, nn.Module):
        raise InputError(
            f"A {type(found).__name__} cannot be updated. --base must be a trained torch module, or "
            "file.py:name of a function that returns one."
        )
    with blame(f"The base model cannot take records of shape {tuple(corpus.x.shape[1:])}"):
        module = deepcopy(found).to(corpus.device, torch.float32)
        outputs = network_logits(module, corpus.x[:4]).shape[1]
    if outputs != corpus.classes:
        raise InputError(f"The base model gives scores for {outputs} classes, but the data has {corpus.classes}.")
    return module


def _reinitialised(base: nn.Module) -> nn.Module:
    """The same architecture with none of its weights, which the attacker may not see."""
    module = deepcopy(base).cpu()
    for parameter in module.parameters():
        parameter.data.fill_(torch.nan)
    for part in reversed(list(module.modules())):
        for reset in ("reset_parameters", "_reset_parameters"):
            getattr(part, reset, lambda: None)()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError("The base model cannot be updated: none of its parameters requires a gradient.")
    for name, parameter in module.named_parameters():
        if parameter.isnan().any() or not parameter.requires_grad:
            raise InputError(
                f"Shadow models need fresh weights, and '{name}' of the base model is frozen or cannot be "
                "reset. Give --model, a factory that builds it as it was before it saw private records."
            )
    return module


@dataclass(frozen=True, eq=False)
class Bases:
    model: Model
    recipe: Recipe
    corpus: Corpus
    split: Split
    own: nn.Module | None
    seed: int
    _trained: dict[Recipe, list[nn.Module]] = field(default_factory=dict)

    @classmethod
    def prepare(cls, settings: UpdatesSettings, corpus: Corpus, split: Split) -> "Bases":
        own = None if settings.base is None else _own_base(settings.base, corpus)
        if own is not None and settings.model is None:
            model = replace(
                resolve_model(lambda: _reinitialised(own), tuple(corpus.x.shape[1:]), corpus.classes),
                name=type(own).__name__,
            )
        elif isinstance(settings.model, nn.Module):
            raise InputError("Pass a trained module as base=, and a function that builds fresh ones as model=.")
        else:
            source = "mlp" if settings.model is None else settings.model
            model = resolve_model(source, tuple(corpus.x.shape[1:]), corpus.classes, settings.hidden)
        if not model.is_network:
            raise InputError(f"{model.name} cannot be updated by gradient steps. Use a torch model, such as mlp.")
        if not any(parameter.requires_grad for parameter in model.sample.parameters()):
            raise InputError(f"{model.name} cannot be updated: none of its parameters requires a gradient.")
        model = replace(model, train_fn=find_function(settings.train_fn, "train-fn"))
        recipe = plain_recipe(settings, model, corpus, len(split.held.base))
        rehearse(model, corpus, recipe)
        return cls(model, recipe, corpus, split, own, settings.seed)

    @property
    def follows_recipe(self) -> bool:
        """Whether a regularizer can reach the base models. Shadows must be trained as the target was."""
        return self.own is None and self.model.train_fn is None

    def samples(self) -> list[nn.Module]:
        """A model of each kind, for trying things out."""
        fresh = build_network(self.model, self.recipe, Job(np.arange(0), 0), self.corpus.device)
        return [fresh] if self.own is None else [self.own, fresh]

    def train(self, recipe: Recipe) -> list[nn.Module]:
        """The target, the held-out shadow, and then the other shadows."""
        if recipe not in self._trained:
            sides = [self.split.target, self.split.held, *self.split.shadows]
            jobs = [Job(side.base, seed) for side, seed in zip(sides, model_seeds(len(sides), self.seed), strict=True)]
            own = [] if self.own is None else [self.own]
            trained = train_together(self.model, self.corpus, recipe, jobs[len(own) :], lambda _: None)
            self._trained[recipe] = [*own, *(each.model.eval() for each in trained)]
        return self._trained[recipe]
