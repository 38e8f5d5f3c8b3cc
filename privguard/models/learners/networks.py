"""The adapter for torch modules."""

import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import psutil
import torch
from joblib import cpu_count
from torch import nn

from privguard.data import Dataset, Features, take_rows
from privguard.data.dataset import MULTILABEL
from privguard.data.encoding.preprocessor import Layout, Preprocessor, array_preprocessors
from privguard.data.kinds import ASSESSED, KindError
from privguard.data.readers.arrays import has_channels_last
from privguard.errors import InputError, blame
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.sums.modules import read_module, trained_dense_layers
from privguard.models.base import Batched, Learner, Pilot, Predictor, Rebuildable, Shape
from privguard.models.kinds import check_module
from privguard.models.learners import architectures
from privguard.models.learners.weights import (
    load_weights,
    reinitialised,
    shared_weights,
    without_opacus,
)
from privguard.queries import Arrays
from privguard.tasks import Differentiable, ScoreKind, Task
from privguard.training.dp.calibration import calibrate
from privguard.training.dp.canaries import CanaryScores, canary_network, run_canaries
from privguard.training.dp.sensitivity import check_private
from privguard.training.fast.layerwise import is_chain
from privguard.training.fast.stacked import train_stack
from privguard.training.fast.steps import Step, chain_steps, patch_values
from privguard.training.job import CPU, Advance, Corpus, Job
from privguard.training.loop import train_module
from privguard.training.modules import (
    cudnn,
    draws_randomness,
    dropout_layers,
    is_stock,
    module_outputs,
    network_scores,
    seeded,
)
from privguard.training.recipe import NetworkRecipe, default_recipe
from privguard.training.run.cores import one_thread
from privguard.training.user_function import run_user_function

_CACHED_BYTES = 2**23  # a CPU stack is fastest while its weights and activations fit the cache
_MOST_KEPT_WEIGHTS = 2_000_000


@dataclass(frozen=True, eq=False)
class NetworkPredictor(Predictor):
    @property
    def kind(self) -> ScoreKind:
        return "logits"

    def outputs(self, inputs: Features) -> np.ndarray:
        records = torch.from_numpy(np.require(inputs, requirements="W"))
        scores = network_scores(self.model, records, self.task).float().cpu().numpy()
        return self.task.require(Differentiable).from_network(scores)

    def on(self, device: torch.device) -> Self:
        if device.type == "cpu" or any(weight.is_cuda for weight in self.model.parameters()):
            return self
        return replace(self, model=deepcopy(self.model).to(device))

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        sums = read_module(self.model, self.task.require(Differentiable), inputs, labels, members / len(labels))
        if self.task.name == MULTILABEL and np.allclose(self.answers(inputs).sum(axis=1), 1, atol=1e-3):
            return replace(sums, unread="it ends in a softmax, which hides the score that its weights give each label")
        return sums


@dataclass(frozen=True, eq=False)
class NetworkLearner(Batched[NetworkRecipe], Rebuildable[NetworkRecipe]):
    family = "networks"
    recipe_type = NetworkRecipe
    bundle_file = "weights.safetensors"
    needs_factory = True
    uses_gpu = True
    kept_gain = 0.9  # of the best epoch's gain over guessing; a last epoch that keeps less has overfitted
    built_in = {
        "logistic": (architectures.logistic, "Multinomial logistic regression, in torch."),
        "mlp": (architectures.mlp, "One hidden ReLU layer of --hidden units."),
        "cnn": (architectures.cnn, "A small convolutional network for images."),
        "tanh-cnn": (architectures.tanh_cnn, "Tramèr and Boneh's network for DP-SGD on 28 x 28 images."),
        "lenet": (architectures.lenet, "A small convolutional network for 28 x 28 images."),
        "lenet-dropout": (architectures.lenet_dropout, "lenet with the dropout of the Updates-Leak paper."),
        "resnet": (architectures.resnet, "ResNet-20 with GroupNorm, for images of about 32 x 32."),
    }

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, nn.Module | Mapping)

    @classmethod
    def like(cls, trained: Any, fresh: Learner | None) -> tuple[Self, Any]:
        trained = without_opacus(trained) if isinstance(trained, nn.Module) else trained
        if fresh is None:
            if not isinstance(trained, nn.Module):
                raise InputError(
                    "These are weights alone. Name the function that builds their module: --model file.py:factory."
                )
            make = partial(reinitialised, trained)
            with seeded(0, CPU):
                return cls(type(trained).__name__, make, make()), trained
        if not isinstance(fresh, cls):
            raise InputError(f"{fresh.name} does not build a torch module.")
        module = trained if isinstance(trained, nn.Module) else load_weights(fresh.make(), trained, fresh.name)
        return replace(fresh, inherited=shared_weights(fresh.sample, module, fresh.name)), module

    @classmethod
    def preprocessor(cls, build: Callable[[Shape], Any], dataset: Dataset, task: Task) -> Preprocessor:
        """The first layout that the module can take. A convolution could mistake rows of pixels for channels."""
        failures = []
        last_resorts = []
        for preprocessor in array_preprocessors(dataset):
            assert preprocessor.layout
            try:
                module = build(preprocessor.layout.shape)
                working = _tried(module, preprocessor, preprocessor.layout)
            except InputError as error:
                failures.append(error)
                continue
            if not (preprocessor.layout.channels_last and _is_convolutional(module)):
                return working
            last_resorts.append(working)
        if last_resorts:
            return last_resorts[0]
        if failures:
            raise _most_telling(failures)
        return Preprocessor(dataset, encoded=True)

    def from_encoder(self, encoded: np.ndarray) -> Features:
        return encoded

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        if columns is not None and len(columns) < task.outputs:
            raise InputError(f"{self.name} has {len(columns)} outputs, and the non-members have other labels too.")
        return NetworkPredictor(model, task)

    def is_linear(self) -> bool:
        layers = trained_dense_layers(self.sample)
        trained = {parameter for parameter in self.sample.parameters() if parameter.requires_grad}
        return len(layers) == 1 and trained <= set(layers[0].parameters())

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> NetworkRecipe:
        inputs = math.prod(corpus.features.shape[1:])
        return default_recipe(
            size, _is_convolutional(self.sample), inputs=inputs, calibrated_classes=corpus.task.class_count, **chosen
        )

    def build(self, recipe: NetworkRecipe, job: Job, device: torch.device) -> nn.Module:
        """Fresh weights, drawn on the CPU so that they are the same on every device."""
        with seeded(job.torch_seed("weights"), CPU):
            module: nn.Module = self.make()
        if recipe.dropout is not None:
            layers = dropout_layers(module)
            if not layers:
                raise InputError(f"The dropout defense sets the rate of nn.Dropout layers, and {self.name} has none.")
            for layer in layers:
                layer.p = recipe.dropout
        return module.to(device) if self.train_fn else module.to(device, torch.float32)

    def rehearse(self, corpus: Corpus, recipe: NetworkRecipe) -> None:
        shape = tuple(corpus.features.shape[1:])
        if recipe.augment and (len(shape) != 3 or has_channels_last(shape)):
            raise InputError("--augment flips and shifts images with their channels first; leave it out here.")
        job = Job(np.arange(min(4, len(corpus.labels))), seed=0)
        module = self.build(recipe, job, corpus.device)
        with blame(f"{self.name} cannot take records of shape {shape}"):
            check_module(module, corpus.x[job.members])
            outputs = network_scores(module, corpus.x[job.members], corpus.task).shape[1]
        if outputs != corpus.task.outputs:
            wanted = corpus.task.outputs if corpus.task.outputs > 1 else "a number to predict"
            what = "classes" if corpus.task.class_count else "labels"
            raise InputError(
                f"{self.name} gives scores for {outputs} {what}, but the data has {wanted}. Is it an autoencoder, an "
                f"embedding network or a multi-output regressor? {ASSESSED}"
            )
        is_known = is_stock(module) and (self.is_stacked(corpus, recipe) or is_chain(module))
        if is_known or self.train_fn or (self.is_stacked(corpus, recipe) and not recipe.privacy):
            return
        plan = recipe.privacy
        if plan:
            check_private(self.build(recipe, job, corpus.device), corpus.x)
            plan = plan.model_copy(update={"steps": 1, "sample_rate": 1.0})
        with warnings.catch_warnings(action="ignore"):
            self.fit(corpus, recipe.but(size=4, epochs=1, patience=None, privacy=plan), job, lambda _: None)

    def fit(self, corpus: Corpus, recipe: NetworkRecipe, job: Job, advance: Advance) -> Predictor:
        """Under DP-SGD it is Opacus that clips and adds the noise."""
        return self._fit_alone(corpus, recipe, job, advance, shortcuts=False)

    def _fit_alone(
        self, corpus: Corpus, recipe: NetworkRecipe, job: Job, advance: Advance, shortcuts: bool
    ) -> Predictor:
        module = self.build(recipe, job, corpus.device)
        with cudnn(corpus.device, deterministic=True), torch.enable_grad(), blame(f"Training {self.name} failed"):
            if self.train_fn:
                module = run_user_function(self.train_fn, module, corpus, job)
                advance(1)
            else:
                layerwise = shortcuts and is_chain(module)
                if _is_convolutional(module) and is_stock(module) and (layerwise or not recipe.privacy):
                    module.to(memory_format=torch.channels_last)
                train_module(module, corpus, recipe, job, advance, layerwise)
                calibrate(module, corpus, recipe, job)
        return self.predictor(module, corpus.task)

    def settled(self, corpus: Corpus, recipe: NetworkRecipe, pilot: Pilot) -> NetworkRecipe:
        """A noisy table is soon learned by heart, and the network then does no better than guessing."""
        if not pilot.sets_epochs or recipe.privacy or recipe.patience or self.train_fn:
            return recipe
        module = self.build(recipe, pilot.job, corpus.device)
        x, y = corpus.x[pilot.held_out], corpus.y[pilot.held_out]
        losses = []
        gains = []

        def look(_: float) -> None:
            scores = network_scores(module, x, corpus.task)
            losses.append(np.nan_to_num(corpus.network_task.mean_loss(scores, y), nan=np.inf))
            gains.append(pilot.gain(corpus.network_task.from_network(scores.cpu().numpy())))

        with one_thread(), torch.enable_grad():
            train_module(module, corpus, recipe, pilot.job, look)
        best = int(np.argmin(losses))
        return recipe.but(epochs=best + 1) if gains[-1] < self.kept_gain * gains[best] else recipe

    def gradient_canaries(self, corpus: Corpus, recipe: NetworkRecipe, seed: int, released: bool) -> CanaryScores:
        """For a private recipe, put through the trainer of `fit` if `released`, and else that of `fit_together`."""

        def train(canaries: Corpus, gentle: NetworkRecipe, jobs: Sequence[Job]) -> list[nn.Module]:
            make = partial(canary_network, canaries.features.shape[1])
            probe = NetworkLearner("the gradient canaries", make, make())
            if self.is_stacked(corpus, recipe) and not released:
                return [trained.model for trained in probe.fit_together(canaries, gentle, jobs, lambda _: None)]
            shortcuts = is_chain(self.sample) and not released
            return [probe._fit_alone(canaries, gentle, job, lambda _: None, shortcuts).model for job in jobs]

        return run_canaries(recipe, seed, corpus.device, train)

    def is_stacked(self, corpus: Corpus, recipe: NetworkRecipe) -> bool:
        if recipe.augment or self.train_fn or corpus.features.dtype in (np.int64, np.uint8):
            return False
        if corpus.device.type == "cpu" and _is_convolutional(self.sample):
            return False  # there, the library's own convolutions take two thirds of the time
        return self._steps(corpus) is not None

    def _steps(self, corpus: Corpus) -> list[Step] | None:
        return chain_steps(self.sample, corpus.features.shape[1:], corpus.task.outputs)

    def fit_together(
        self, corpus: Corpus, recipe: NetworkRecipe, jobs: Sequence[Job], advance: Advance
    ) -> list[Predictor]:
        if not self.is_stacked(corpus, recipe):
            return [self._fit_alone(corpus, recipe, job, advance, shortcuts=True) for job in jobs]
        modules = [self.build(recipe, job, corpus.device) for job in jobs]
        train_stack(modules, corpus, recipe, jobs, advance)
        for module, job in zip(modules, jobs, strict=True):
            if _is_convolutional(module) and is_stock(module):
                module.to(memory_format=torch.channels_last)
            calibrate(module, corpus, recipe, job)
        return [self.predictor(module, corpus.task) for module in modules]

    def stack_height(self, corpus: Corpus, recipe: NetworkRecipe, gpu_bytes: int = 0) -> int:
        """What fits half of a GPU's free memory, or else the processor's cache."""
        if not self.is_stacked(corpus, recipe):
            return 1
        units = math.prod(corpus.features.shape[1:]) + sum(
            3 * len(part) for part in self.sample.parameters() if part.ndim == 1
        )
        units += 2 * patch_values(self._steps(corpus) or [])
        bytes_each = 4 * (6 * self.parameters() + 2 * min(recipe.batch_size, recipe.size) * units) + 40 * recipe.size
        room = gpu_bytes // 2 or min(_CACHED_BYTES, psutil.virtual_memory().available // (4 * cpu_count()))
        return max(1, room // bytes_each)

    def trains_in_threads(self, corpus: Corpus, recipe: NetworkRecipe) -> bool:
        """Users' code, dropout and Opacus use global state."""
        if self.is_stacked(corpus, recipe):
            return True
        if self.train_fn or recipe.dropout or draws_randomness(self.sample):
            return False
        return not recipe.privacy or is_chain(self.sample)

    def parameters(self) -> int:
        """How many numbers a model holds."""
        return sum(parameter.numel() for parameter in self.sample.parameters())

    def identity(self, corpus: Corpus) -> tuple[Any, ...]:
        if is_stock(self.sample):
            return super().identity(corpus)
        # What it computes is a second line of defense, behind reading its code.
        with seeded(0, CPU), one_thread(), torch.no_grad():
            behaviour = deepcopy(self.sample).to(CPU, torch.float32).train()(corpus.x[:4].cpu())
        return *super().identity(corpus), behaviour

    def weights(self, predictor: Predictor) -> Arrays | None:
        state = predictor.model.state_dict()
        # A buffer left out of the state_dict would not come back.
        whole = all(name in state for name, _ in predictor.model.named_buffers())
        if self.train_fn or not whole or sum(value.numel() for value in state.values()) > _MOST_KEPT_WEIGHTS:
            return None
        return {name: value.cpu().numpy() for name, value in state.items()}

    def rebuild(self, corpus: Corpus, recipe: NetworkRecipe, job: Job, weights: Arrays) -> Predictor:
        module = self.build(recipe, job, corpus.device)
        module.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
        return self.predictor(module, corpus.task)


def _is_convolutional(module: nn.Module) -> bool:
    return any(isinstance(part, nn.Conv2d) for part in module.modules())


def _tensor_layouts(module: nn.Module, given: Layout, whole: bool) -> Iterator[Layout]:
    """With the types that a module may want, the likeliest first. `whole` says that the values are integers."""
    is_image = given.dtype == "uint8" and len(given.shape) > 1
    measurements = given.model_copy(update={"dtype": "float32", "divisor": 255 if is_image else 1})
    indices = given.model_copy(update={"dtype": "int64"})
    if not whole:
        yield measurements
    elif any(isinstance(part, nn.Embedding | nn.EmbeddingBag) for part in module.modules()):
        yield from (indices, measurements)
    else:
        yield from (measurements, indices)


def _tried(module: nn.Module, preprocessor: Preprocessor, given: Layout) -> Preprocessor:
    """The preprocessor with a type that the module takes. The batch is unlike any axis, so that it passes for none."""
    count = next(size for size in (3, 5, 7, 11) if size not in given.shape)
    records = take_rows(preprocessor.dataset.features, np.arange(count) % len(preprocessor.dataset))
    failures = []
    for layout in _tensor_layouts(module, given, np.dtype(given.dtype).kind in "iu"):
        try:
            with blame(f"{type(module).__name__} cannot take records of shape {given.shape}"):
                batch = torch.from_numpy(layout.arrange(records).copy())
                check_module(deepcopy(module), batch)
                module_outputs(deepcopy(module), batch)
            return replace(preprocessor, layout=layout)
        except InputError as error:
            failures.append(error)
    raise _most_telling(failures)


def _most_telling(failures: list[InputError]) -> InputError:
    """A module that showed its kind did take the records."""
    return next((error for error in failures if isinstance(error, KindError)), failures[0])
