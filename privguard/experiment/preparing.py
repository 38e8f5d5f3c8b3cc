"""From settings and a dataset to what the trainers need."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch

from privguard.data import Dataset, Encoder, Features, fingerprint, match_names
from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError
from privguard.models import Model
from privguard.report.schema import Data
from privguard.settings.run import AttackSettings, RecipeSettings
from privguard.training.fleet import rehearse
from privguard.training.job import Corpus, choose_device
from privguard.training.probes import AUGMENTED_QUERIES
from privguard.training.recipe import Recipe, default_recipe
from privguard.training.run.cache import Cache
from privguard.training.run.runner import Runner

MOST_ANSWERS = 2 * 10**9  # models x records x classes

_NETWORK_SWEEP = [
    "dp-sgd:epsilon=1,3,8",
    "output-noise:scale=0.3",
    "weight-decay:strength=0.01,0.05",
    "dropout:rate=0.5,0.8",
    "label-smoothing:amount=0.1",
    "early-stopping",
]
# The first two of these parameters that an estimator has are swept.
_ESTIMATOR_SWEEPS = {
    "min_samples_leaf": "5,20,100",
    "min_child_samples": "5,100,500",
    "min_child_weight": "5,20,100",
    "max_depth": "8,4,2",
    "n_neighbors": "15,50",
    "C": "0.1,0.01,0.001",
    "alpha": "0.01,0.1,1",
}


def check_answers(models: int, dataset: Dataset, augment: bool = False) -> None:
    queries = 1 + AUGMENTED_QUERIES * augment
    if models * len(dataset) * len(dataset.classes) * queries > MOST_ANSWERS:
        raise InputError(
            f"{models} models x {len(dataset):,} records x {len(dataset.classes):,} classes"
            + f" x {queries} augmented queries" * augment
            + f" is past the limit of {MOST_ANSWERS:,} answers. Lower --models, or use fewer records."
        )


def local_device(settings: AttackSettings) -> torch.device:
    """On a cluster, --device is for the workers."""
    return choose_device("cpu" if settings.scheduler else settings.device)


def start_runner(model: Model, corpus: Corpus, settings: AttackSettings, note: Callable[[str], None]) -> Runner:
    store = None if settings.no_cache else Cache.at(settings.cache_dir)
    runner = Runner(model, corpus, store, settings.scheduler, settings.device)
    if store and not runner.cacheable:
        note(
            f"{model.name} or its training depends on something that cannot be fingerprinted, "
            "so its models are not cached."
        )
    return runner


def describe(dataset: Dataset, **counts: int) -> Data:
    return Data(
        records=dataset.records_read,
        classes=len(dataset.classes),
        name=dataset.name,
        sha256=fingerprint(dataset),
        used=len(dataset),
        persons=None if dataset.groups is None else len(np.unique(dataset.groups)),
        majority_share=majority_share(dataset.labels),
        **counts,
    )


def model_inputs(model: Model, dataset: Dataset, encoder: Encoder) -> Features:
    """A Pipeline encodes a table itself. Everything else gets the encoder's numbers."""
    if model.takes_raw_columns and isinstance(dataset.features, pd.DataFrame):
        return dataset.features
    encoded = encoder.transform(dataset.inputs)
    return encoded if model.is_network else encoded.reshape(len(encoded), -1)


def plain_recipe(settings: RecipeSettings, model: Model, corpus: Corpus, size: int) -> Recipe:
    chosen = {"epochs": settings.epochs, "batch_size": settings.batch_size, "lr": settings.lr}
    for name, value in chosen.items():
        if value is not None and not model.is_network:
            raise InputError(f"--{name.replace('_', '-')} is for torch models, and {model.name} is not one.")
    return default_recipe(
        size, model.is_convolutional, augment=settings.augment, inputs=math.prod(corpus.features.shape[1:]), **chosen
    )


def defended_recipe(stack: Stack, recipe: Recipe, model: Model, corpus: Corpus) -> Recipe:
    """The recipe under a defense, once it is known to work."""
    stack.check(model.name, model.is_network)
    recipe = stack.change_recipe(recipe)
    rehearse(model, corpus, recipe)
    return recipe


def recorded_recipe(recipe: Recipe, model: Model) -> dict[str, object]:
    return recipe.model_dump(mode="json", include=None if model.is_network else {"size", "hyperparameters"})


def relabel(dataset: Dataset, classes: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """The labels as indices into `classes`, and the dataset's classes that are not there, whose labels are -1."""
    places = match_names(dataset.classes, classes)
    lacking = [name for name, place in zip(dataset.classes, places, strict=True) if place is None]
    return np.array([-1 if place is None else place for place in places])[dataset.labels], lacking


def majority_share(labels: np.ndarray) -> float:
    return float(np.bincount(labels).max() / len(labels))


def default_sweep(model: Model, corpus: Corpus, recipe: Recipe, note: Callable[[str], None]) -> list[str]:
    """The defenses worth trying on this kind of model. One that the user's model cannot take is named aloud."""
    if not model.is_network:
        parameters = {name.split("__")[-1] for name in model.sample.get_params()}
        swept = [f"hyperparameter:{name}={values}" for name, values in _ESTIMATOR_SWEEPS.items() if name in parameters]
        if {"min_samples_leaf", "max_leaf_nodes", "learning_rate"} <= parameters:  # boosted trees
            swept = ["hyperparameter:min_samples_leaf=50,200", "hyperparameter:max_depth=4,2"]
        return [*swept[:2], "output-noise:scale=0.3"]
    sweep = []
    for spec in _NETWORK_SWEEP:
        try:
            defended_recipe(parse_defenses([spec])[0], recipe, model, corpus)
            sweep.append(spec)
        except InputError as error:
            rehearse(model, corpus, recipe)  # a fault of the model itself is an error
            note(f"Leaving {spec} out of the sweep. {error}")
    return sweep
