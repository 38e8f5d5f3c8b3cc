"""One ONNX file that takes the raw columns. The other modules here need the onnx extra, so they are imported late."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset, Encoder, take_rows
from privguard.data.encoding.preprocessor import Layout
from privguard.defenses import Stack
from privguard.errors import ModelError, blame
from privguard.extras import require
from privguard.frameworks.cloning import configured
from privguard.models import Predictor
from privguard.models.formats.onnx_runtime import kind_of
from privguard.models.learners.estimator_inputs import trial_fit
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.learners.networks import NetworkLearner
from privguard.models.learners.random_trees import TreesLearner
from privguard.releasing.design import Design
from privguard.releasing.export.base import Exporter
from privguard.tasks import Boostable, Regression
from privguard.training.dp.trees import Trees
from privguard.training.recipe import EstimatorRecipe

if TYPE_CHECKING:
    from privguard.releasing.export.onnx.conversion import Conversion

_TRIED_RECORDS = 50
_MEAN_ERROR = 1e-3  # more than rounding leaves, even if it moves a few records across a split


@dataclass(frozen=True, eq=False)
class OnnxExporter(Exporter):
    name = "onnx"
    file = "model.onnx"

    def check(self, design: Design, stack: Stack) -> None:
        """A stand-in for the model is written and queried, since a converter may also go wrong without a word."""
        learner, encoder, preprocessor = design.learner, design.known.encoder, design.preprocessor
        if learner.origin:
            raise self.refusal("it starts from a pretrained model. Use --format huggingface")
        if not isinstance(learner, EstimatorLearner | NetworkLearner | TreesLearner):
            raise self.refusal(f"no converter knows the family of {learner.name}")
        if text := preprocessor.text or (encoder and encoder.text):
            raise self.refusal(f"ONNX cannot split the texts in '{text}' into words as the model does")
        _require_extra()
        from privguard.releasing.export.onnx.defenses import check_defenses

        check_defenses(stack)
        predictor = _stand_in(design, stack)
        if predictor is None:
            return
        conversion = self._conversion(predictor, encoder, preprocessor.layout, design.known.dataset.classes, Stack())
        rows = np.arange(min(_TRIED_RECORDS, len(design.corpus.labels)))
        records, task = design.known.dataset.take(rows), predictor.task
        with blame("--format onnx cannot hold this model, since a trial of it fails"):
            answers = conversion.answers(conversion.to_bytes(), records)
            if self.original is not None and task.has_likelihood:
                theirs = conversion.answers(self.original.graph.SerializeToString(), records)
                if kind_of(theirs, task) != "probabilities":
                    raise self.refusal("the original gives margins, and the new file would give probabilities")
            answers = task.answers(answers) if isinstance(task, Regression) else answers
            errors = np.abs(answers - predictor.answers(take_rows(design.corpus.features, rows)))
        if not errors.mean() < _MEAN_ERROR:
            raise self.refusal(f"in a trial, the converted {learner.name} answers otherwise. Use another format")

    def write(self, bundle: Bundle) -> dict[str, bytes]:
        return {self.file: self._of_bundle(bundle).to_bytes()}

    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        answers = self._of_bundle(bundle).answers(path.read_bytes(), records)
        return answers[:, 0] if bundle.manifest.label_scale else answers

    def _of_bundle(self, bundle: Bundle) -> "Conversion":
        manifest = bundle.manifest
        return self._conversion(bundle.predictor, manifest.encoder, manifest.layout, manifest.classes, bundle.stack)

    def _conversion(
        self, predictor: Predictor, encoder: Encoder | None, layout: Layout | None, classes: Sequence[str], stack: Stack
    ) -> "Conversion":
        _require_extra()
        from privguard.releasing.export.onnx.conversion import Conversion

        original = None if self.original is None else self.original.graph.graph
        return Conversion(predictor, encoder, layout, classes, stack, original)


def _require_extra() -> None:
    for library in ("onnx", "onnxruntime"):
        require(library, "Writing ONNX")


def _stand_in(design: Design, stack: Stack) -> Predictor | None:
    """An untrained model, or an estimator that is fitted on a few records. None if only real training can make one."""
    learner, corpus = design.learner, design.corpus
    if isinstance(learner, NetworkLearner):
        return learner.predictor(learner.make(), corpus.task)
    if isinstance(learner, TreesLearner):
        values = np.zeros((1, 2, corpus.task.require(Boostable).free_scores))
        return learner.predictor(Trees(np.zeros((1, 1), int), np.zeros((1, 1)), values, np.zeros(2)), corpus.task)
    if learner.train_fn:
        return None
    recipe = cast(EstimatorRecipe, stack.change_recipe(design.plain))
    estimator = configured(learner.sample, recipe.hyperparameters, 0)
    try:
        with blame("A few records are too few"), warnings.catch_warnings(action="ignore"):
            fitted = trial_fit(estimator, corpus.features, corpus.labels)
    except ModelError:
        return None
    return learner.predictor(fitted, corpus.task, np.unique(corpus.labels) if corpus.task.class_count else None)
