"""The adapter for scikit-learn estimators, and for those that share their interface."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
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
from threadpoolctl import threadpool_limits

from privguard.data import Dataset, Features, take_rows
from privguard.data.dataset import MULTILABEL, REGRESSION
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.errors import InputError, blame
from privguard.frameworks.cloning import Estimator, blank, boosters, configured, fitted_parts, is_fitted, stopped_at
from privguard.frameworks.contents import is_a
from privguard.frameworks.libraries import LIBRARIES, as_estimator, library_of
from privguard.frameworks.trees import fitted_tree_models, tree_models
from privguard.inspection.sums.estimators import is_linear
from privguard.models.base import Learner, Pilot, Predictor, Shape
from privguard.models.kinds import check_estimator
from privguard.models.learners.early_stopping import rounds_until_no_better
from privguard.models.learners.estimator_inputs import estimator_preprocessor, for_several_labels, with_both_values
from privguard.models.learners.estimator_predictors import (
    ClassifierPredictor,
    MultilabelPredictor,
    RegressorPredictor,
    name_of,
)
from privguard.models.learners.wrappers import Wrapper, core_of
from privguard.models.trees.coarsen import (
    check_can_coarsen,
    finish_coarsening,
    is_coarsened,
    start_coarsening,
)
from privguard.models.trees.recognition import ignores_rounding, names_members
from privguard.models.trees.strip import check_can_strip, strip_factor, stripped
from privguard.tasks import Task
from privguard.tasks.class_order import are_numbered
from privguard.training.job import Advance, Corpus, Job
from privguard.training.recipe import EstimatorRecipe, Rounds
from privguard.training.user_function import call_user_function


def _forest(shape: Shape, outputs: int, hidden: int) -> Estimator:
    return RandomForestClassifier() if outputs > 1 else RandomForestRegressor()


def _boosting(shape: Shape, outputs: int, hidden: int) -> Estimator:
    # Its automatic early stopping starts at 10,000 records, and cannot split a class with one record.
    return (HistGradientBoostingClassifier if outputs > 1 else HistGradientBoostingRegressor)(early_stopping=False)


def _is_regressor(estimator: Estimator) -> bool:
    return hasattr(estimator, "__sklearn_tags__") and bool(is_regressor(estimator))


def _classes_among(corpus: Corpus, members: np.ndarray) -> np.ndarray | None:
    """None where the labels are not classes, and go to the estimator as they are."""
    return np.unique(corpus.labels[members]) if corpus.task.class_count else None


def _check_scores(estimator: Estimator) -> None:
    check_estimator(estimator)
    if not (_is_regressor(estimator) or hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")):
        raise InputError(
            f"{name_of(estimator)} gives no scores to attack: it has neither predict_proba nor decision_function."
        )


@dataclass(frozen=True, eq=False)
class EstimatorLearner(Learner[EstimatorRecipe]):
    """`class_names` are those of the audited model. class_weight and the like use them, so references must too."""

    family = "estimators"
    recipe_type = EstimatorRecipe
    bundle_file = "estimator.skops"
    built_in = {
        "forest": (_forest, "scikit-learn's random forest."),
        "boosting": (_boosting, "scikit-learn's histogram gradient boosting."),
    }

    class_names: tuple[Any, ...] = ()
    coarsens: bool = False  # the audited model was coarsened, so its references are too
    holds_trees: bool = False  # the audited model does, though its parameters may not say so
    strips: float = 0  # the factor with which the audited model was stripped, and so its references are
    rounds: Rounds | None = None  # where the audited model stopped early
    wrapper: Wrapper | None = None
    makes_references: bool = False  # and never a model that is released

    def __post_init__(self) -> None:
        _check_scores(self.sample)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        is_booster = any(is_a(model, library.booster_class) for library in LIBRARIES if library.booster_class)
        return is_booster or (hasattr(model, "fit") and hasattr(model, "get_params"))

    @classmethod
    def task_name(cls, model: Any) -> str:
        """A model for anything else is refused."""
        estimator = as_estimator(model)
        check_estimator(estimator)
        return "regression" if _is_regressor(estimator) else "classification"

    @classmethod
    def like(cls, trained: Any, fresh: Learner | None) -> tuple[Self, Any]:
        trained = as_estimator(trained)
        name = name_of(trained)
        _check_scores(trained)
        if not is_fitted(trained):
            raise InputError(f"{name} is not a fitted model.")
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
        has_classes = not _is_regressor(trained) and np.ndim(trained.classes_[0]) == 0
        names = tuple(np.asarray(trained.classes_).tolist()) if has_classes else ()
        learner = cls(
            name,
            lambda: sample,
            sample,
            inherited=tuple(path[:-2] for path, part in fitted_parts(core) if isinstance(part, FrozenEstimator)),
            lost_recipe=lost,
            class_names=() if not names or are_numbered(names) else names,
            coarsens=is_coarsened(core),
            holds_trees=bool(fitted_tree_models(trained)),
            strips=strip_factor(core),
            rounds=stopped_at(core),
            wrapper=None if found is None else Wrapper.of(trained, core),
            makes_references=True,
        )
        return learner, trained

    @classmethod
    def preprocessor(cls, build: Callable[[Shape], Any], dataset: Dataset, task: Task) -> Preprocessor:
        estimator = build((int(np.prod(dataset.visible.shape[1:])),))
        return estimator_preprocessor(estimator, dataset, name_of(estimator))

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        if task.name == MULTILABEL:
            return MultilabelPredictor(model, task)
        return (RegressorPredictor if _is_regressor(model) else ClassifierPredictor)(model, task, columns)

    def for_task(self, task: Task) -> Self:
        if _is_regressor(self.sample) != (task.name == REGRESSION):
            raise InputError(f"{self.name} is for {self.task_name(self.sample)}, and the task is {task.name}.")
        return replace(self, sample=for_several_labels(self.sample)) if task.name == MULTILABEL else self

    def is_linear(self) -> bool:
        return is_linear(self.sample)

    def has_trees(self) -> bool:
        return self.holds_trees or bool(tree_models(self.sample))

    def matched(self, trained: Predictor, inputs: Features, persons: np.ndarray) -> Self:
        """The mark of coarsening outlives a new fit, and is lost in a booster's own file and in ONNX."""
        if self.coarsens:
            return replace(self, coarsens=not names_members(trained, inputs))
        return replace(self, coarsens=self.has_trees() and ignores_rounding(trained, self.sample, inputs, persons))

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> EstimatorRecipe:
        """A user's function does its own early stopping."""
        return super().recipe(size, corpus, **chosen).but(rounds=None if self.train_fn else self.rounds)

    def settled(self, corpus: Corpus, recipe: EstimatorRecipe, pilot: Pilot) -> EstimatorRecipe:
        """A booster that is set to stop early does so once, and that fixes the rounds."""
        if recipe.rounds or self.train_fn or not any(kind.stops_early(part) for _, kind, part in boosters(self.sample)):
            return recipe
        members = pilot.job.members
        classes = _classes_among(corpus, members)
        held_out = (
            pilot.held_out if classes is None else pilot.held_out[np.isin(corpus.labels[pilot.held_out], classes)]
        )
        estimator = configured(self.sample, recipe.hyperparameters, 0, None if classes is None else len(classes))
        training, watched = (
            (take_rows(corpus.features, rows), self._labels(corpus, rows, classes)) for rows in (members, held_out)
        )
        with blame(f"Fitting {self.name} failed"):
            return recipe.but(rounds=rounds_until_no_better(estimator, training, watched))

    def rehearse(self, corpus: Corpus, recipe: EstimatorRecipe) -> None:
        if recipe.coarsen:
            check_can_coarsen(self.sample)
        if recipe.strip:
            check_can_strip(self.sample)
        estimator = configured(self.sample, recipe.hyperparameters, 0)
        with blame(f"{self.name} refuses its hyperparameters"):
            for step in (estimator, *estimator.get_params().values()):
                if hasattr(step, "_parameter_constraints") and not isinstance(step, type):
                    step._validate_params()

    def fit(self, corpus: Corpus, recipe: EstimatorRecipe, job: Job, advance: Advance) -> Predictor:
        columns = _classes_among(corpus, job.members)
        count = None if columns is None else len(columns)
        estimator = configured(self.sample, recipe.hyperparameters, job.torch_seed("weights"), count, recipe.rounds)
        inputs, labels = take_rows(corpus.features, job.members), self._labels(corpus, job.members, columns)
        if self.makes_references and corpus.task.name == MULTILABEL:
            labels = with_both_values(estimator, inputs, labels)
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
        if self.train_fn:
            _check_scores(estimator)
        if coarsens:
            finish_coarsening(estimator)
        if recipe.rounds:
            for _, library, part in boosters(estimator):
                library.use_rounds(part, recipe.rounds)
        if recipe.strip or self.strips:
            estimator = stripped(estimator, recipe.strip_factor if recipe.strip else self.strips)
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
