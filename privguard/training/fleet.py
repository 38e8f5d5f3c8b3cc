"""Training many models from one recipe, with whichever trainer suits them."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
import torch
from joblib import cpu_count
from threadpoolctl import threadpool_limits
from torch import nn

from privguard.data.dataset import Features, take_rows
from privguard.errors import InputError, blame
from privguard.models import Model
from privguard.models.estimators import configured, estimator_logits
from privguard.training.dp.sensitivity import check_private
from privguard.training.fast.layerwise import is_chain
from privguard.training.fast.stacked import dense_layers, train_stack
from privguard.training.job import Advance, Corpus, Job
from privguard.training.loop import train_module
from privguard.training.modules import draws_randomness, dropout_layers, is_stock, network_logits, query, seeded
from privguard.training.recipe import Recipe

_CACHED_BYTES = 2**23  # a CPU stack is fastest while its weights and activations fit the cache


@dataclass(frozen=True, eq=False)
class Trained:
    """A fitted network or estimator, and the class of each of its outputs."""

    model: Any
    columns: np.ndarray

    def logits(self, features: Features, classes: int) -> np.ndarray:
        """Its answers [record, class]."""
        if isinstance(self.model, nn.Module):
            return query(self.model, features)
        return estimator_logits(self.model, features, self.columns, classes)

    def asker(self, corpus: Corpus) -> Callable[[Features], np.ndarray]:
        """`logits`, without moving the corpus's own records to the device again."""

        def ask(features: Features) -> np.ndarray:
            if features is corpus.features and isinstance(self.model, nn.Module) and corpus.device.type != "cpu":
                return network_logits(self.model.to(corpus.device), corpus.x).cpu().numpy()
            return self.logits(features, corpus.classes)

        return ask


def build_network(model: Model, recipe: Recipe, job: Job, device: torch.device) -> nn.Module:
    """Fresh weights, drawn on the CPU so that they are the same on every device."""
    with seeded(job.torch_seed("weights"), torch.device("cpu")):
        module: nn.Module = model.make()
    if recipe.dropout is not None:
        layers = dropout_layers(module)
        if not layers:
            raise InputError(f"The dropout defense sets the rate of nn.Dropout layers, and {model.name} has none.")
        for layer in layers:
            layer.p = recipe.dropout
    return module.to(device, torch.float32)


def _fit_estimator(model: Model, corpus: Corpus, recipe: Recipe, job: Job) -> Trained:
    estimator = configured(model.sample, recipe.hyperparameters, job.torch_seed("weights"))
    # XGBoost wants the classes numbered without gaps, and a model may miss a rare one.
    columns, labels = np.unique(corpus.labels[job.members], return_inverse=True)
    if model.class_values:
        labels = np.array(model.class_values)[columns][labels]
    with blame(f"Fitting {model.name} failed"), threadpool_limits(1, "openmp"):
        features = take_rows(corpus.features, job.members)
        returned = model.train_fn(estimator, features, labels) if model.train_fn else estimator.fit(features, labels)
        estimator = returned if hasattr(returned, "fit") else estimator
    if model.class_values:
        columns = np.array([model.class_values.index(value) for value in estimator.classes_])
    return Trained(estimator, columns)


def _run_train_fn(
    train_fn: Callable[..., Any], module: nn.Module, precision: torch.dtype, corpus: Corpus, job: Job
) -> nn.Module:
    with seeded(job.torch_seed("batches"), corpus.device):
        inputs = corpus.x[job.members]
        inputs = inputs.to(precision) if inputs.is_floating_point() else inputs
        returned = train_fn(module.to(precision).train(), inputs, corpus.y[job.members])
    return (returned if isinstance(returned, nn.Module) else module).eval()


def train_one(model: Model, corpus: Corpus, recipe: Recipe, job: Job, advance: Advance, fast: bool = False) -> Trained:
    """One model, never stacked. Under DP-SGD it is Opacus that trains it, unless `fast` allows a shortcut."""
    if not model.is_network:
        trained = _fit_estimator(model, corpus, recipe, job)
        advance(1)
        return trained
    module = build_network(model, recipe, job, corpus.device)
    layerwise = fast and is_chain(module)
    if model.is_convolutional and is_stock(module) and not model.train_fn and (layerwise or not recipe.privacy):
        module.to(memory_format=torch.channels_last)
    repeatable = (
        torch.backends.cudnn.flags(enabled=True, deterministic=True) if corpus.device.type == "cuda" else nullcontext()
    )
    with repeatable, torch.enable_grad(), blame(f"Training {model.name} failed"):
        if model.train_fn:
            module = _run_train_fn(model.train_fn, module, next(model.sample.parameters()).dtype, corpus, job)
            advance(1)
        else:
            train_module(module, corpus, recipe, job, advance, layerwise)
    return Trained(module, np.arange(corpus.classes))


def is_stacked(model: Model, recipe: Recipe, corpus: Corpus) -> bool:
    if not model.is_network or recipe.augment or model.train_fn:
        return False
    return dense_layers(model.sample, corpus.features.shape[1:]) is not None


def trains_in_threads(model: Model, recipe: Recipe, corpus: Corpus) -> bool:
    """Whether several can train at once in one process. Users' code, dropout and Opacus use global state."""
    if not model.is_network or is_stacked(model, recipe, corpus):
        return True
    shares_state = model.train_fn or recipe.dropout or draws_randomness(model.sample)
    return not shares_state and (not recipe.privacy or is_chain(model.sample))


def stack_height(model: Model, recipe: Recipe, corpus: Corpus) -> int:
    """How many models to train side by side: what fits the processor's cache, and a share of free memory."""
    if not is_stacked(model, recipe, corpus):
        return 1
    parameters = sum(parameter.numel() for parameter in model.sample.parameters())
    layers = dense_layers(model.sample, corpus.features.shape[1:]) or []
    units = corpus.x[0].numel() + sum(3 * layer.linear.out_features for layer in layers)
    each = 4 * (6 * parameters + 2 * min(recipe.batch_size, recipe.size) * units) + 40 * recipe.size
    if corpus.device.type == "cuda":
        return max(1, torch.cuda.mem_get_info(corpus.device)[0] // (2 * each))
    return max(1, min(_CACHED_BYTES, psutil.virtual_memory().available // (4 * cpu_count())) // each)


def train_together(
    model: Model, corpus: Corpus, recipe: Recipe, jobs: Sequence[Job], advance: Advance
) -> list[Trained]:
    """One model per job, as one stack where the model allows."""
    if not is_stacked(model, recipe, corpus):
        return [train_one(model, corpus, recipe, job, advance, fast=True) for job in jobs]
    modules = [build_network(model, recipe, job, corpus.device) for job in jobs]
    train_stack(modules, corpus, recipe, jobs, advance)
    return [Trained(module, np.arange(corpus.classes)) for module in modules]


def rehearse(model: Model, corpus: Corpus, recipe: Recipe) -> None:
    """Try the recipe on a few records, so that what cannot work is refused before any real training."""
    if recipe.augment and not (model.is_network and corpus.features.ndim == 4):
        raise InputError("--augment flips and shifts images for a torch model; leave it out here.")
    job = Job(np.arange(min(4, len(corpus.labels))), seed=0)
    if not model.is_network:
        estimator = configured(model.sample, recipe.hyperparameters, 0)
        steps = [estimator, *estimator.get_params().values()]
        with blame(f"{model.name} refuses its hyperparameters"):
            for step in steps:
                if hasattr(step, "_parameter_constraints") and not isinstance(step, type):
                    step._validate_params()
        return
    module = build_network(model, recipe, job, corpus.device)
    with blame(f"{model.name} cannot take records of shape {tuple(corpus.x.shape[1:])}"):
        outputs = network_logits(module, corpus.x[job.members]).shape[1]
    if outputs != corpus.classes:
        raise InputError(f"{model.name} gives scores for {outputs} classes, but the data has {corpus.classes}.")
    if dense_layers(module, corpus.features.shape[1:]) is None and not is_chain(module) and not model.train_fn:
        if recipe.privacy:
            check_private(build_network(model, recipe, job, corpus.device), corpus.x)
        plan = recipe.privacy and recipe.privacy.model_copy(update={"steps": 1, "sample_rate": 1.0})
        with warnings.catch_warnings(action="ignore"):
            train_one(model, corpus, recipe.but(size=4, epochs=1, patience=None, privacy=plan), job, lambda _: None)
