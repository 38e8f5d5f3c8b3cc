"""Attacking an ONNX file of trees, and its references as if they were in ONNX too."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from privguard.data import Features
from privguard.data.dataset import densified
from privguard.frameworks.ensembles.onnx import OnnxTrees
from privguard.frameworks.stages import fed_steps
from privguard.inspection.equations.split_points import SplitPoints, Unread
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.split_points import NumericTable, read_split_points, tree_split_points
from privguard.inspection.sums.onnx import read_as_exported, read_onnx
from privguard.inspection.sums.records import FittedCandidates
from privguard.models.base import Predictor
from privguard.models.formats.onnx_graph import ensemble_node, held
from privguard.models.formats.onnx_runtime import OnnxPredictor
from privguard.models.learners.estimator_predictors import ClassifierPredictor, RegressorPredictor
from privguard.models.learners.estimators import EstimatorLearner
from privguard.tasks import Task


def candidates(predictor: Predictor, inputs: Features, labels: np.ndarray, members: int) -> FittedCandidates:
    if not predictor.task.class_count:
        return FittedCandidates(inputs, np.ones((len(labels), 1)), members, labels)
    return FittedCandidates(inputs, (labels[:, None] == predictor.columns).astype(np.float64), members)


@dataclass(frozen=True, eq=False, kw_only=True)
class OnnxTreesPredictor(OnnxPredictor):
    """Its `twin` is the recipe, fitted on the members. The attacks take the file's own trees, and never the twin's."""

    twin: Predictor
    trees: OnnxTrees
    exact_columns: tuple[int, ...] = ()  # those of the trees' inputs that the twin's earlier steps give too
    unread: str | None = None

    def features(self, inputs: Features) -> np.ndarray:
        """[record, column], as the trees see them.

        The graph's arithmetic loses digits, which moves members off their thresholds. The twin's steps keep those.
        """
        features = self.model.tree_inputs(inputs, self.codings)
        if columns := list(self.exact_columns):
            is_known = ~np.isnan(features[:, columns])  # XGBoost takes a sparse matrix's zeros for gaps
            features[:, columns] = np.where(is_known, self.twins_features(inputs)[:, columns], np.nan)
        return features

    def twins_features(self, inputs: Features) -> np.ndarray:
        *_, (_, seen) = fed_steps(self.twin.model, inputs)
        return np.asarray(densified(NumericTable(seen).matrix))

    def contents(self) -> Iterator[tuple[str, Any]]:
        return held(self.model.graph, ensemble_node(self.model.graph))

    def views(self, inputs: Features) -> Iterator[Features]:
        yield inputs
        yield self.features(inputs)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        records = candidates(self.twin, inputs, labels, members)
        return StoredSums(unread=self.unread) + read_onnx(self.trees, self.features(inputs), self.twin.model, records)

    def split_points(self, inputs: Features, members: int) -> Iterator[SplitPoints | Unread]:
        yield from tree_split_points(self.trees, NumericTable(self.features(inputs)), members)
        *steps, _ = fed_steps(self.twin.model, inputs)
        for step, seen in steps:
            yield from read_split_points(step, seen, members)


class _AsExported(Predictor):
    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        return read_as_exported(self.model, candidates(self, inputs, labels, members))


class _ExportedClassifier(_AsExported, ClassifierPredictor):
    pass


class _ExportedRegressor(_AsExported, RegressorPredictor):
    pass


class ExportedLearner(EstimatorLearner):
    """The joint attack gets only its models' leaves' values, as it does from an ONNX file."""

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        return (_ExportedClassifier if task.class_count else _ExportedRegressor)(model, task, columns)
