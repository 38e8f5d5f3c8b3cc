"""The adapter for scikit-learn estimators, and for those that share their interface."""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from threadpoolctl import threadpool_limits

from privguard.data import Dataset, Features, take_rows
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.errors import InputError, blame
from privguard.frameworks.cloning import Estimator, blank, boosters, configured, fitted_parts, is_fitted, stopped_at
from privguard.frameworks.contents import is_a
from privguard.frameworks.libraries import LIBRARIES, as_estimator, library_of
from privguard.frameworks.stages import stages
from privguard.frameworks.trees import fitted_tree_models, tree_models
from privguard.inspection.equations.split_points import SplitPoints, Unread
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.rows_seen import rows_seen
from privguard.inspection.split_points import read_split_points
from privguard.inspection.sums.estimators import is_linear, read_estimator
from privguard.inspection.sums.records import FittedCandidates
from privguard.models.base import Learner, Pilot, Predictor, Shape
from privguard.models.formats.skops import load_skops, skops_bytes
from privguard.models.learners.early_stopping import rounds_until_no_better
from privguard.models.learners.estimator_inputs import estimator_preprocessor
from privguard.models.learners.vocabulary import unfamiliar
from privguard.models.learners.wrappers import Wrapper, core_of
from privguard.models.trees.coarsen import (
    can_coarsen,
    check_can_coarsen,
    finish_coarsening,
    is_coarsened,
    start_coarsening,
)
from privguard.models.trees.recognition import ignores_rounding, names_members
from privguard.models.trees.strip import can_strip, check_can_strip, is_stripped, stripped
from privguard.tasks import ScoreKind, Task
from privguard.tasks.class_order import are_numbered
from privguard.training.job import Advance, Corpus, Job
from privguard.training.recipe import Recipe, Rounds
from privguard.training.user_function import call_user_function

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
_PENALTIES = (10, 30, 100, 300, 1000)
_DEPTHS = (6, 4, 3, 2, 1)
_LADDERS: dict[str, Sequence[float]] = {
    **dict.fromkeys(["l2_regularization", "reg_lambda", "l2_leaf_reg"], _PENALTIES),
    **dict.fromkeys(["max_depth", "depth"], _DEPTHS),
    "min_samples_leaf": (5, 20, 50, 100, 300),
    "n_neighbors": (15, 30, 50, 100, 300),
    "C": (0.3, 0.1, 0.01, 0.001, 0.0001),
    "alpha": (0.01, 0.1, 1, 10, 100),
}


def _forest(shape: Shape, outputs: int, hidden: int) -> Estimator:
    return RandomForestClassifier() if outputs > 1 else RandomForestRegressor()


def _boosting(shape: Shape, outputs: int, hidden: int) -> Estimator:
    # Its automatic early stopping starts at 10,000 records, and cannot split a class with one record.
    return (HistGradientBoostingClassifier if outputs > 1 else HistGradientBoostingRegressor)(early_stopping=False)


def _name(estimator: Estimator) -> str:
    return type(estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator).__name__


def _is_regressor(estimator: Estimator) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(is_regressor(estimator))


def _check_scores(estimator: Estimator) -> None:
    if not (_is_regressor(estimator) or hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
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
        labels = np.asarray(self.model.predict(inputs))
        if labels.shape[1:] == (2,):  # XGBoost marks each of two classes under multi:softprob
            labels = self.model.classes_[labels.argmax(axis=1)]
        places = pd.Index(self.model.classes_).get_indexer(labels.ravel())
        if (places < 0).any():
            raise InputError(f"{_name(self.model)} predicts labels that are not among its classes_.")
        return places if self.columns is None else self.columns[places]

    def views(self, inputs: Features) -> Iterator[Features]:
        return stages(self.model, inputs)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        columns = np.arange(self.task.outputs) if self.columns is None else self.columns
        return read_estimator(
            self.model, FittedCandidates(inputs, (labels[:, None] == columns).astype(np.float64), members)
        )

    def split_points(self, inputs: Features, members: int) -> Iterator[SplitPoints | Unread]:
        return read_split_points(self.model, inputs, members)

    def rows_seen(self) -> float:
        return rows_seen(self.model)

    def unfamiliar(self, inputs: Features) -> dict[str, int]:
        return unfamiliar(self.model, inputs)


@dataclass(frozen=True, eq=False)
class RegressorPredictor(EstimatorPredictor):
    def outputs(self, inputs: Features) -> np.ndarray:
        return np.asarray(self.model.predict(inputs), np.float64)

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray:
        return self.task.decide(scores)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        return read_estimator(self.model, FittedCandidates(inputs, np.ones((len(labels), 1)), members, labels))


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
    coarsens: bool = False  # the audited model was coarsened, so its references are too
    holds_trees: bool = False  # the audited model does, though its parameters may not say so
    strips: bool = False  # the audited model was stripped, so its references are too
    rounds: Rounds | None = None  # where the audited model stopped early
    wrapper: Wrapper | None = None

    def __post_init__(self) -> None:
        _check_scores(self.sample)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        is_booster = any(is_a(model, library.booster_class) for library in LIBRARIES if library.booster_class)
        return is_booster or (hasattr(model, "fit") and hasattr(model, "get_params"))

    @classmethod
    def task_name(cls, model: Any) -> str:
        return "regression" if _is_regressor(as_estimator(model)) else "classification"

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
        trained = as_estimator(trained)
        name = _name(trained)
        _check_scores(trained)
        if not is_fitted(trained) or not (_is_regressor(trained) or np.ndim(trained.classes_[0]) == 0):
            raise InputError(f"{name} is not a fitted model with one label per record.")
        library = library_of(trained)
        lost = library.lost_recipe(trained) if library else None
        if fresh is not None:
            if library is None or library_of(fresh.sample) is not library:
                raise InputError("An estimator's references are its clones, so --model does not apply.")
            trained, lost = deepcopy(trained), None
            library.with_recipe(trained, fresh.sample)
        found = core_of(trained)
        core = trained if found is None else found
        with blame(f"{name} cannot be cloned to make references"):
            sample = blank(core)
        names = () if _is_regressor(trained) else tuple(np.asarray(trained.classes_).tolist())
        learner = cls(
            name,
            lambda: sample,
            sample,
            inherited=tuple(path[:-2] for path, part in fitted_parts(core) if isinstance(part, FrozenEstimator)),
            lost_recipe=lost,
            class_names=() if not names or are_numbered(names) else names,
            coarsens=is_coarsened(core),
            holds_trees=bool(fitted_tree_models(trained)),
            strips=is_stripped(core),
            rounds=stopped_at(core),
            wrapper=None if found is None else Wrapper.of(trained, core),
        )
        return learner, trained

    @classmethod
    def preprocessor(cls, build: Callable[[Shape], Any], dataset: Dataset, task: Task) -> Preprocessor:
        estimator = build((int(np.prod(dataset.visible.shape[1:])),))
        return estimator_preprocessor(estimator, dataset, _name(estimator))

    def output_names(self, model: Any, inputs: Features, task: Task) -> Sequence[Any]:
        return [0] if _is_regressor(model) else np.asarray(model.classes_).tolist()

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        return (RegressorPredictor if _is_regressor(model) else EstimatorPredictor)(model, task, columns)

    def is_linear(self) -> bool:
        return is_linear(self.sample)

    def has_trees(self) -> bool:
        return self.holds_trees or bool(tree_models(self.sample))

    def matched(self, trained: Predictor, inputs: Features, persons: np.ndarray) -> Self:
        """The mark of coarsening outlives a new fit, and is lost in a booster's own file and in ONNX."""
        if self.coarsens:
            return replace(self, coarsens=not names_members(trained, inputs))
        return replace(self, coarsens=self.has_trees() and ignores_rounding(trained, self.sample, inputs, persons))

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> Recipe:
        """A user's function does its own early stopping."""
        return super().recipe(size, corpus, **chosen).but(rounds=None if self.train_fn else self.rounds)

    def settled(self, corpus: Corpus, recipe: Recipe, pilot: Pilot) -> Recipe:
        """A booster that is set to stop early does so once, and that fixes the rounds."""
        if recipe.rounds or self.train_fn or not any(kind.stops_early(part) for _, kind, part in boosters(self.sample)):
            return recipe
        members = pilot.job.members
        classes = None if _is_regressor(self.sample) else np.unique(corpus.labels[members])
        held_out = (
            pilot.held_out if classes is None else pilot.held_out[np.isin(corpus.labels[pilot.held_out], classes)]
        )
        estimator = configured(self.sample, recipe.hyperparameters, 0, None if classes is None else len(classes))
        training, watched = (
            (take_rows(corpus.features, rows), self._labels(corpus, rows, classes)) for rows in (members, held_out)
        )
        with blame(f"Fitting {self.name} failed"):
            return recipe.but(rounds=rounds_until_no_better(estimator, training, watched))

    def sweep(self) -> list[str]:
        parameters = {name.split("__")[-1] for name in self.sample.get_params()}
        boosts = {"min_samples_leaf", "max_leaf_nodes", "learning_rate"} <= parameters
        sweeps = _BOOSTING_SWEEPS if boosts else _SWEEPS
        specs = [f"hyperparameter:{name}={values}" for name, values in sweeps.items() if name in parameters]
        for_trees = [name for name, suits in (("coarsen", can_coarsen), ("strip", can_strip)) if suits(self.sample)]
        return [*specs[:2], *for_trees, *super().sweep()]

    def ladders(self) -> list[list[str]]:
        """The first two parameters that it has, each alone and both together."""
        parameters = {name.split("__")[-1] for name in self.sample.get_params()}
        if hasattr(self.sample, "get_all_params"):  # CatBoost lists only those that are set
            parameters = {"l2_leaf_reg", "depth"}
        settings = [[f"{name}={value}" for value in values] for name, values in _LADDERS.items() if name in parameters]
        ladders = settings[:2]
        if len(ladders) == 2:
            ladders.append([f"{first}:{second}" for first, second in zip(*ladders, strict=True)])
        return [[f"hyperparameter:{setting}" for setting in ladder] for ladder in ladders]

    def rehearse(self, corpus: Corpus, recipe: Recipe) -> None:
        if recipe.coarsen:
            check_can_coarsen(self.sample)
        if recipe.strip:
            check_can_strip(self.sample)
        estimator = configured(self.sample, recipe.hyperparameters, 0)
        with blame(f"{self.name} refuses its hyperparameters"):
            for step in (estimator, *estimator.get_params().values()):
                if hasattr(step, "_parameter_constraints") and not isinstance(step, type):
                    step._validate_params()

    def fit(self, corpus: Corpus, recipe: Recipe, job: Job, advance: Advance) -> Predictor:
        columns = None if _is_regressor(self.sample) else np.unique(corpus.labels[job.members])
        count = None if columns is None else len(columns)
        estimator = configured(self.sample, recipe.hyperparameters, job.torch_seed("weights"), count, recipe.rounds)
        inputs, labels = take_rows(corpus.features, job.members), self._labels(corpus, job.members, columns)
        coarsens = recipe.coarsen or self.coarsens
        with blame(f"Fitting {self.name} failed"), threadpool_limits(1, "openmp"):
            if coarsens:
                persons = job.members if corpus.groups is None else corpus.groups[job.members]
                inputs = start_coarsening(estimator, inputs, persons)
            if self.train_fn:
                returned = call_user_function(self.train_fn, estimator, inputs, labels, corpus, job)
            else:
                returned = estimator.fit(inputs, labels)
        estimator = as_estimator(returned) if self.accepts(returned) else estimator
        if not is_fitted(estimator):
            raise InputError("--train-fn must fit the estimator that it is given, or return a fitted one.")
        if coarsens:
            finish_coarsening(estimator)
        if recipe.rounds:
            for _, library, part in boosters(estimator):
                library.use_rounds(part, recipe.rounds)
        if recipe.strip or self.strips:
            estimator = stripped(estimator)
        if self.wrapper and core_of(estimator) is None:
            estimator = self.wrapper.around(estimator)
        advance(1)
        if columns is None:
            return self.predictor(estimator, corpus.task)
        names = self._names(corpus.task.outputs)[columns] if self.class_names else np.arange(len(columns))
        return self.predictor(estimator, corpus.task, columns[pd.Index(names).get_indexer(estimator.classes_)])

    def _labels(self, corpus: Corpus, rows: np.ndarray, columns: np.ndarray | None) -> np.ndarray:
        """As a model of the classes `columns` takes them. XGBoost wants those numbered without gaps."""
        labels = corpus.labels[rows]
        if columns is None:
            return labels
        return self._names(corpus.task.outputs)[labels] if self.class_names else np.searchsorted(columns, labels)

    def _names(self, classes: int) -> np.ndarray:
        """With made-up names for the classes that only non-members have."""
        extra = range(1, classes - len(self.class_names) + 1)
        last = max(self.class_names)
        return np.array([*self.class_names, *(f"{last} {n}" if isinstance(last, str) else last + n for n in extra)])

    def identity(self, corpus: Corpus) -> tuple[Any, ...]:
        return (
            *super().identity(corpus),
            self.class_names,
            self.coarsens,
            self.strips,
            self.wrapper and self.wrapper.outer,
        )
