"""How a fitted estimator answers: with one class, with a number, or with several labels."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from privguard.data import Features, take_rows
from privguard.data.dataset import densified
from privguard.data.kinds import MULTI_OUTPUT_REGRESSOR, KindError
from privguard.data.labels import yes_or_no
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.frameworks.cloning import Estimator, fitted_parts
from privguard.frameworks.stages import stages
from privguard.inspection.equations.split_points import SplitPoints, Unread
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.rows_seen import rows_seen
from privguard.inspection.split_points import read_split_points
from privguard.inspection.sums.estimators import read_estimator, read_multilabel
from privguard.inspection.sums.records import FittedCandidates
from privguard.models.base import Predictor
from privguard.models.learners.vocabulary import unfamiliar
from privguard.tasks import ScoreKind

_TRIED_RECORDS = 20


def name_of(estimator: Estimator) -> str:
    return type(estimator.steps[-1][1] if isinstance(estimator, Pipeline) else estimator).__name__


def _pairwise_parts(estimator: Estimator) -> list[Estimator]:
    return [part for _, part in fitted_parts(estimator) if getattr(part, "decision_function_shape", None) == "ovo"]


@dataclass(frozen=True, eq=False)
class EstimatorPredictor(Predictor):
    @property
    def kind(self) -> ScoreKind:
        return "probabilities" if hasattr(self.model, "predict_proba") else "logits"

    def views(self, inputs: Features) -> Iterator[Features]:
        return stages(self.model, inputs)

    def split_points(self, inputs: Features, members: int) -> Iterator[SplitPoints | Unread]:
        return read_split_points(self.model, inputs, members)

    def rows_seen(self) -> float:
        return rows_seen(self.model)

    def unfamiliar(self, inputs: Features) -> dict[str, int]:
        return unfamiliar(self.model, inputs)


@dataclass(frozen=True, eq=False)
class ClassifierPredictor(EstimatorPredictor):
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
            raise InputError(f"{name_of(self.model)} predicts labels that are not among its classes_.")
        return places if self.columns is None else self.columns[places]

    def output_names(self, inputs: Features) -> Sequence[Any]:
        if self._gives_several_labels(take_rows(inputs, np.arange(min(_TRIED_RECORDS, inputs.shape[0])))):
            raise InputError(
                f"{name_of(self.model)} gives several labels to each record. Give one --label for each of its outputs, "
                "in their order. If y has a column for each already, give --task multilabel."
            )
        return np.asarray(self.model.classes_).tolist()

    def _gives_several_labels(self, inputs: Features) -> bool:
        """XGBoost's marks for two classes are rows too, but their probabilities add up to 1."""
        if np.shape(self.model.predict(inputs))[1:] in ((), (1,)):
            return False
        return np.ndim(self.model.classes_[0]) > 0 or not np.allclose(self.outputs(inputs).sum(axis=1), 1)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        columns = np.arange(self.task.outputs) if self.columns is None else self.columns
        return read_estimator(
            self.model, FittedCandidates(inputs, (labels[:, None] == columns).astype(np.float64), members)
        )


@dataclass(frozen=True, eq=False)
class RegressorPredictor(EstimatorPredictor):
    def outputs(self, inputs: Features) -> np.ndarray:
        outputs = np.asarray(self.model.predict(inputs), np.float64)
        if outputs.size > len(outputs):
            raise KindError(name_of(self.model), MULTI_OUTPUT_REGRESSOR)
        return outputs

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray:
        return self.task.decide(scores)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        return read_estimator(self.model, FittedCandidates(inputs, np.ones((len(labels), 1)), members, labels))


@dataclass(frozen=True, eq=False)
class MultilabelPredictor(EstimatorPredictor):
    def outputs(self, inputs: Features) -> np.ndarray:
        outputs = (
            self.model.predict_proba(inputs) if self.kind == "probabilities" else self.model.decision_function(inputs)
        )
        if isinstance(outputs, list):  # one array [record, class] for each label
            # A booster that met only one of a label's values still gives two columns, and that value's is the first.
            by_label = zip(outputs, map(yes_or_no, self.model.classes_), strict=True)
            outputs = np.column_stack([chances[:, : len(said)] @ (said == 1) for chances, said in by_label])
        return np.asarray(outputs, np.float64)

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray:
        labels = np.asarray(densified(self.model.predict(inputs)))
        codes, values = pd.factorize(labels.ravel())
        if labels.shape != scores.shape or (yes_or_no(values) < 0).any():
            raise InputError(
                f"{name_of(self.model)} does not answer yes or no for each of several labels: it says "
                f"{listed(values, 3)}. Train it on 1 and 0, or give its outputs as --predictions."
            )
        return yes_or_no(values)[codes].reshape(labels.shape)

    def answers(self, inputs: Features) -> np.ndarray:
        return self.outputs(inputs) if self.kind == "probabilities" else super().answers(inputs)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        return read_multilabel(self.model, inputs, labels, members)
