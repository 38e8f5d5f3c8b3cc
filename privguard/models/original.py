"""A trained model's file, given as `--model`. New models follow its recipe and keep its interface.

None of its weights goes into them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.stats import rankdata
from sklearn.base import is_regressor

from privguard.data import Dataset, Features, match_names
from privguard.data.dataset import CLASSIFICATION, REGRESSION
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.names import listed
from privguard.data.values import MISSING, is_text, with_columns
from privguard.errors import InputError
from privguard.frameworks.boosters import XGBOOST
from privguard.frameworks.cloning import boosters, clone
from privguard.frameworks.contents import is_a
from privguard.frameworks.libraries import as_estimator, library_of
from privguard.models.base import Learner, Shape
from privguard.models.learners.columns import category_columns, fitted_columns, known_columns
from privguard.models.learners.estimator_inputs import estimator_preprocessor
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.model_spec import ModelSpec
from privguard.models.trees.grid import FEWEST_PERSONS
from privguard.paths import shareable
from privguard.tasks import Task
from privguard.tasks.class_order import are_numbered, in_model_order, relabel
from privguard.training.recipe import Rounds

_UNUSED = -(10**9)  # a number that is no category
_MOST_ERROR = 1.2  # times that of always predicting the mean


@dataclass(frozen=True, eq=False)
class Original:
    """It stands for its path wherever options are recorded."""

    path: Path
    model: Any  # what `--model` would be for an untrained one like it
    format: str | None  # for --format
    trained: Any = None  # as its format read it, if an export must keep its interface
    options: Mapping[str, Any] = field(default_factory=dict)  # that go with `model`
    lost: str | None = None  # what of its recipe the file does not show

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return shareable(self.path)

    def column_names(self) -> Sequence[Any] | None:
        """Those of the table that it takes, if it knows them."""
        return None

    def answers(self, dataset: Dataset) -> pd.DataFrame | None:
        """[record, class] under its own names for the classes, or with its predictions last. None if it cannot say."""
        return None

    @property
    def goes_by_position(self) -> bool:
        """Whether nothing but their order says which column is which."""
        return False

    def category_columns(self) -> list[str]:
        """Those that it takes with pandas' category type."""
        return []

    def with_its_columns(self, dataset: Dataset) -> Dataset:
        """Without the others, but for the person's. No record has a say in this, so a guarantee allows it."""
        names = self.column_names()
        if names is None or not dataset.is_table or None in (places := match_names(names, dataset.features.columns)):
            return dataset
        dataset = self._with_only(dataset, list(dataset.features.columns[places]))
        types = dict.fromkeys(
            dataset.features.columns[match_names(self.category_columns(), dataset.features)], "category"
        )
        cells = None if dataset.cells is None else dataset.cells.astype(types)
        return replace(dataset, features=dataset.features.astype(types), cells=cells)

    def _with_only(self, dataset: Dataset, columns: list[str]) -> Dataset:
        kept = list(dict.fromkeys([*columns, *dataset.features.columns.intersection([dataset.group])]))
        cells = None if dataset.cells is None else dataset.cells[kept]
        left_out = tuple(name for name in dataset.left_out if name in kept)
        return replace(dataset, features=dataset.features[kept], cells=cells, left_out=left_out)

    def in_its_terms(self, dataset: Dataset) -> Dataset:
        """With the classes in the order of its outputs, so that a new model's outputs mean the same."""
        answers = self.answers(dataset) if dataset.task in (CLASSIFICATION, REGRESSION) else None
        if answers is None:
            return dataset
        if dataset.is_continuous:
            self._check_scale(answers.iloc[:, -1].to_numpy(), dataset.labels)
            return dataset
        names = answers.columns.tolist()
        if len(names) != len(dataset.classes):
            raise InputError(
                f"{self.name} scores {len(names)} classes, and the records have {len(dataset.classes)}: "
                f"{listed(dataset.classes)}. Check --label."
            )
        if not are_numbered(names) or None not in match_names(dataset.classes, names):
            return in_model_order(dataset, np.ones(len(dataset), bool), names, ())
        ranks = pd.DataFrame(rankdata(answers, axis=0)).groupby(dataset.labels).mean()
        order = [dataset.classes[at] for at in linear_sum_assignment(ranks.T, maximize=True)[1]]
        note = f"By its answers on these records, the outputs of {self.name} are, in order: {listed(order)}."
        return replace(dataset, labels=relabel(dataset, order)[0], classes=tuple(order), notes=(*dataset.notes, note))

    def _check_scale(self, predictions: np.ndarray, labels: np.ndarray) -> None:
        if np.abs(predictions - labels).mean() > _MOST_ERROR * np.abs(labels - labels.mean()).mean():
            raise InputError(
                f"{self.name} predicts about {np.median(predictions):.4g}, and the label is about "
                f"{np.median(labels):.4g}, so a new model's answers would not mean what its own do. Give the label as "
                "it was for training, such as its logarithm, and the columns in their order."
            )


@dataclass(frozen=True, eq=False)
class OriginalEstimator(Original):
    @classmethod
    def of(cls, path: Path, stored: Any) -> "OriginalEstimator":
        trained = as_estimator(stored)
        learner, _ = EstimatorLearner.like(trained, None)
        if learner.inherited:
            raise InputError(
                f"{shareable(path)} has a frozen step, {learner.inherited[0]}, which a new model would take over as it "
                "is. If that step is public, build the model around it in --model file.py:factory."
            )
        if learner.wrapper:
            raise InputError(
                f"{shareable(path)} was calibrated on other records after its training, and that would not hold for a "
                "new model. Give the model inside it, and calibrate the new one."
            )
        sample = clone(learner.sample)
        if learner.rounds:
            for _, kind, part in boosters(sample):
                kind.fix_rounds(part, Rounds(stored=learner.rounds.used, used=learner.rounds.used))
        library = library_of(trained)
        if library and learner.lost_recipe:
            sample.set_params(**library.likely_recipe(trained))
        learner = replace(learner, make=lambda: sample, sample=sample, rounds=None, makes_references=False)
        spec = _LikeEstimator(learner.name, lambda shape, outputs: sample, trained=trained, like=learner)
        return cls(path, spec, library.name if library else "skops", trained, lost=learner.lost_recipe)

    def column_names(self) -> Sequence[Any] | None:
        return known_columns(self.trained)[0]

    def _check_scale(self, predictions: np.ndarray, labels: np.ndarray) -> None:
        """A quantile is meant to lie off the mean."""
        if not any(
            str(value).lower().removeprefix("reg:").startswith("quantile")
            for value in self.trained.get_params().values()
        ):
            super()._check_scale(predictions, labels)

    @property
    def goes_by_position(self) -> bool:
        return _trained_on_array(self.trained)

    def category_columns(self) -> list[str]:
        return category_columns(self.trained)

    def answers(self, dataset: Dataset) -> pd.DataFrame | None:
        preprocessor = estimator_preprocessor(self.trained, dataset, self.name)
        if is_regressor(self.trained):
            return pd.DataFrame(self.trained.predict(preprocessor.inputs(preprocessor.dataset)))
        score = getattr(self.trained, "predict_proba", None) or self.trained.decision_function
        scores = score(preprocessor.inputs(preprocessor.dataset))
        scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        names = np.asarray(self.trained.classes_).tolist()
        return pd.DataFrame(scores[:, : len(names)], columns=names)


@dataclass(frozen=True, eq=False, kw_only=True)
class _LikeEstimator(ModelSpec):
    trained: Any
    like: Learner

    def learner(self, shape: Shape, outputs: int) -> Learner:
        return self.like

    def preprocessor(self, dataset: Dataset, task: Task) -> Preprocessor:
        """It takes the records as the original does. A table keeps its other columns, for --by."""
        own = estimator_preprocessor(self.trained, dataset, self.name)
        if not dataset.is_table or own.text:
            return own
        taken = own.dataset.features
        columns = list(dataset.features.columns[fitted_columns(self.trained, dataset.features)[0]])
        table = with_columns(dataset.features, dict(taken.set_axis(columns, axis=1).items()))
        persons = np.arange(len(table)) if dataset.groups is None else dataset.groups
        typed = [name for name in columns if table[name].dtype == "category"] if library_of(self.trained) else []
        shared = {name: _shared_categories(table[name], dataset.features[name], persons) for name in typed}
        if cut := [name for name in typed if not table[name].cat.categories.isin(shared[name].cat.categories).all()]:
            note = f"Categories of {listed(cut)} that under {FEWEST_PERSONS} persons have are missing to the new model."
            if is_a(self.trained, XGBOOST):
                note += " XGBoost raises an error on those, so production must set them to missing first."
            dataset = replace(dataset, notes=(*dataset.notes, note))
        table = with_columns(table, shared)
        read = {column for column, name in zip(columns, taken, strict=True) if name not in own.dataset.left_out}
        left_out = tuple(column for column in table if column not in read)
        names = None if _trained_on_array(self.trained) else list(taken)
        front = partial(_renamed, columns, names)
        return Preprocessor(replace(dataset, features=table, cells=None, left_out=left_out), front=front)


def _trained_on_array(trained: Any) -> bool:
    names = known_columns(trained)[0]
    return names is None or names[0] == "Column_0"


def _shared_categories(known: pd.Series, given: pd.Series, persons: np.ndarray) -> pd.Series:
    """A booster's file lists its categories, so it gets only those that many of these records have.

    Those that the original has `known` keep their spelling and their codes, and any others that are `given` follow.
    """
    own, is_ordered = known.cat.categories, known.cat.ordered
    is_new = known.isna() & ~given.astype(str).str.lower().isin(MISSING) & (not is_ordered)
    given = given.astype(str).where(given.notna()) if is_text(own.to_series()) else pd.to_numeric(given, "coerce")
    cells = known.astype(object).mask(is_new, given.astype(object))
    holders = pd.Series(persons, cells.index).groupby(cells, sort=False).nunique()
    common = holders.index[holders >= FEWEST_PERSONS]
    blanks = [f"rare{code}" if is_text(own.to_series()) else _UNUSED - code for code in range(len(own))]
    kept = [*own.where(own.isin(common), blanks), *sorted(common[~common.isin(own)])]
    return cells.where(cells.isin(common)).astype(pd.CategoricalDtype(pd.Index(kept, own.dtype), is_ordered))


def _renamed(columns: list[str], names: list[Any] | None, table: pd.DataFrame) -> Features:
    return table[columns].to_numpy() if names is None else table[columns].set_axis(names, axis=1)
