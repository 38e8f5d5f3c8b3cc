"""The adapter for scikit-learn estimators, and for those that share their interface."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from privguard.data import Dataset, Features, take_rows
from privguard.data.intake import Intake
from privguard.equations.systems import Reading
from privguard.errors import InputError, blame
from privguard.models.base import Learner, Predictor, Shape
from privguard.models.cloning import Estimator, blank, configured, fitted_parts
from privguard.models.estimator_inputs import estimator_intake, is_fitted
from privguard.models.skops_file import load_skops, skops_bytes
from privguard.models.stages import stages
from privguard.models.strip import can_strip, check_can_strip, is_stripped, stripped
from privguard.models.sums.estimators import is_linear, read_estimator
from privguard.models.sums.records import Records
from privguard.models.vocabulary import unfamiliar
from privguard.tasks import ScoreKind, Task
from privguard.tasks.class_order import are_numbered
from privguard.training.job import Advance, Corpus, Job
from privguard.training.recipe import Recipe

# The first two of these parameters that an estimator has are swept.
_SWEEPS = {
    "min_samples_leaf": "5,20,100",
    "min_child_samples": "5,100,500",
    "min_child_weight": "5,20,100",
    "max_depth": "8,4,2",
    "n_neighbors": "15,50",
    "C": "0.1,0.01,0.001",
    "alpha": "0.01,0.1,1",
}
_BOOSTING_SWEEPS = {"min_samples_leaf": "50,200", "max_depth": "4,2"}


def _forest(shape: Shape, outputs: int, hidden: int) -> Estimator:
    return RandomForestClassifier()


def _boosting(shape: Shape, outputs: int, hidden: int) -> Estimator:
    # Its automatic early stopping starts at 10,000 records, and cannot split a class with one record.
    return HistGradientBoostingClassifier(early_stopping=False)


def _name(estimator: Estimator) -> str:
    return type(estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator).__name__


def _check_classifier(estimator: Estimator) -> None:
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        raise InputError(f"{_name(estimator)} is a regressor, and privguard measures classifiers.")
    if not (hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
        raise InputError(
            f"{_name(estimator)} gives no scores to attack: it has neither predict_proba nor decision_function."
        )


def _pairwise_parts(estimator: Estimator) -> list[Estimator]:
    return [part for _, part in fitted_parts(estimator) if getattr(part, "decision_function_shape", None) == "ovo"]


@dataclass(frozen=True, eq=False)
class EstimatorPredictor(Predictor):
    @property
    def kind(self) -> ScoreKind:
        return "probabilities" if hasattr(self.model, "predict_proba") else "logits"

    @cached_property
    def _by_class(self) -> Estimator:
        """The model with one margin for each class, where it would give one for each pair of classes."""
        if not _pairwise_parts(self.model):
            return self.model
        copy = deepcopy(self.model)
        for part in _pairwise_parts(copy):
            part.decision_function_shape = "ovr"
        return copy

    def outputs(self, inputs: Features) -> np.ndarray:
        if self.kind == "probabilities":
            return np.asarray(self.model.predict_proba(inputs), np.float64)
        return np.asarray(self._by_class.decision_function(inputs), np.float64)

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray:
        places = pd.Index(self.model.classes_).get_indexer(np.ravel(self.model.predict(inputs)))
        if (places < 0).any():
            raise InputError(f"{_name(self.model)} predicts labels that are not among its classes_.")
        return places if self.columns is None else self.columns[places]

    def views(self, inputs: Features) -> Iterator[Features]:
        return stages(self.model, inputs)

    def reading(self, inputs: Features, labels: np.ndarray, members: int) -> Reading:
        columns = np.arange(self.task.outputs) if self.columns is None else self.columns
        return read_estimator(self.model, Records(inputs, (labels[:, None] == columns).astype(np.float64), members))

    def unfamiliar(self, inputs: Features) -> dict[str, int]:
        return unfamiliar(self.model, inputs)


@dataclass(frozen=True, eq=False)
class EstimatorLearner(Learner):
    """`class_names` are those of the audited model. class_weight and the like use them, so references must too."""

    suits = "estimators"
    bundle_file = "estimator.skops"
    built_in = {
        "forest": (_forest, "scikit-learn's random forest."),
        "boosting": (_boosting, "scikit-learn's histogram gradient boosting."),
    }

    class_names: tuple[Any, ...] = ()
    strips: bool = False  # the audited model was stripped, so its references are too

    def __post_init__(self) -> None:
        _check_classifier(self.sample)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return hasattr(model, "fit") and hasattr(model, "get_params")

    @classmethod
    def opens(cls, path: Path) -> bool:
        return super().opens(path) or zipfile.is_zipfile(path)

    @classmethod
    def read(cls, path: Path, trusted: bool) -> Any:
        return load_skops(path, trusted)

    def write(self, model: Any) -> bytes:
        return skops_bytes(model)

    @classmethod
    def like(cls, trained: Any, fresh: Learner | None) -> tuple[Self, Any]:
        name = _name(trained)
        _check_classifier(trained)
        if fresh is not None:
            raise InputError("An estimator's references are its clones, so --model does not apply.")
        if not is_fitted(trained) or np.ndim(trained.classes_[0]):
            raise InputError(f"{name} is not a fitted classifier with one label per record.")
        with blame(f"{name} cannot be cloned to make references"):
            sample = blank(trained)
        names = tuple(np.asarray(trained.classes_).tolist())
        class_names = () if are_numbered(names) else names
        return cls(name, lambda: sample, sample, class_names=class_names, strips=is_stripped(trained)), trained

    @classmethod
    def intake(cls, build: Callable[[Shape], Any], dataset: Dataset, task: Task) -> Intake:
        estimator = build((int(np.prod(dataset.visible.shape[1:])),))
        return estimator_intake(estimator, dataset, _name(estimator))

    def output_names(self, model: Any, inputs: Features, task: Task) -> Sequence[Any]:
        names: list[Any] = np.asarray(model.classes_).tolist()
        return names

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        return EstimatorPredictor(model, task, columns)

    def is_linear(self) -> bool:
        return is_linear(self.sample)

    def sweep(self) -> list[str]:
        parameters = {name.split("__")[-1] for name in self.sample.get_params()}
        boosts = {"min_samples_leaf", "max_leaf_nodes", "learning_rate"} <= parameters
        sweeps = _BOOSTING_SWEEPS if boosts else _SWEEPS
        specs = [f"hyperparameter:{name}={values}" for name, values in sweeps.items() if name in parameters]
        return [*specs[:2], *(["strip"] if can_strip(self.sample) else []), *super().sweep()]

    def rehearse(self, corpus: Corpus, recipe: Recipe) -> None:
        if recipe.strip:
            check_can_strip(self.sample)
        estimator = configured(self.sample, recipe.hyperparameters, 0)
        with blame(f"{self.name} refuses its hyperparameters"):
            for step in (estimator, *estimator.get_params().values()):
                if hasattr(step, "_parameter_constraints") and not isinstance(step, type):
                    step._validate_params()

    def fit(self, corpus: Corpus, recipe: Recipe, job: Job, advance: Advance) -> Predictor:
        # XGBoost wants the classes numbered without gaps, and a model may miss a rare one.
        columns, numbered = np.unique(corpus.labels[job.members], return_inverse=True)
        names = self._names(corpus.task.outputs)[columns] if self.class_names else np.arange(len(columns))
        estimator = configured(self.sample, recipe.hyperparameters, job.torch_seed("weights"), len(columns))
        inputs = take_rows(corpus.features, job.members)
        with blame(f"Fitting {self.name} failed"), threadpool_limits(1, "openmp"):
            train = self.train_fn or type(estimator).fit
            returned = train(estimator, inputs, names[numbered])
        estimator = returned if self.accepts(returned) else estimator
        if recipe.strip or self.strips:
            estimator = stripped(estimator)
        advance(1)
        return EstimatorPredictor(estimator, corpus.task, columns[pd.Index(names).get_indexer(estimator.classes_)])

    def _names(self, classes: int) -> np.ndarray:
        """With made-up names for the classes that only non-members have."""
        extra = range(1, classes - len(self.class_names) + 1)
        last = max(self.class_names)
        return np.array([*self.class_names, *(f"{last} {n}" if isinstance(last, str) else last + n for n in extra)])

    def identity(self, corpus: Corpus) -> tuple[Any, ...]:
        return *super().identity(corpus), self.class_names, self.strips
