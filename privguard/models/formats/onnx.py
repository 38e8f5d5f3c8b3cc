"""ONNX files. They can be queried, and hold no recipe, so `--model` or `--train-fn` makes the references."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor

from privguard.data import Dataset, Features, take_rows
from privguard.data.dataset import CLASSIFICATION, MULTILABEL
from privguard.data.encoding.preprocessor import Preprocessor, input_columns
from privguard.errors import InputError, blame
from privguard.frameworks.cloning import blank, boosters
from privguard.frameworks.ensembles.onnx import OnnxTrees
from privguard.models.adoption import (
    AuditedModel,
    as_trained_on,
    given_model_spec,
    given_train_fn,
    in_its_terms,
    load_sides,
    no_recipe,
    own_inputs,
)
from privguard.models.formats.base import Format
from privguard.models.formats.onnx_original import OriginalOnnx
from privguard.models.formats.onnx_recipe import Members, with_trees_read
from privguard.models.formats.onnx_runtime import OnnxModel, OnnxPredictor, kind_of, likely_codings
from privguard.models.kinds import check_spare_outputs
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.model_spec import ModelSpec
from privguard.models.original import Original
from privguard.models.pretrained.features import Extraction
from privguard.settings.audit import AuditSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus, Job, choose_device
from privguard.training.recipe import Rounds

_SAME_ANSWERS = 2e-3  # the mean difference that float32 and an optimizer's tolerance leave


class Onnx(Format):
    def opens(self, path: Path, head: bytes) -> bool:
        return path.suffix.lower() == ".onnx"

    def read(self, path: Path, trusted: bool) -> OnnxModel:
        return OnnxModel(path)

    def original(self, path: Path, trained: OnnxModel) -> Original:
        estimator = trained.likely_estimator()
        lost = "how it was trained, nor any monotone constraints or class weights"
        return OriginalOnnx(path, "mlp" if estimator is None else estimator, "onnx", trained, lost=lost)

    def owns(self, model: Any) -> bool:
        return isinstance(model, OnnxModel)

    def adopt(self, model: OnnxModel, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
        """It is given the inputs that its references take."""
        given, train_fn = given_model_spec(settings), given_train_fn(settings)
        if given is None and train_fn is None:
            raise no_recipe("An ONNX file does not show how its model was trained")
        shown = CLASSIFICATION if model.classifies else given.task_name() if given else None
        records, member = load_sides(settings, shown, shrink=False)
        model_spec = given or ModelSpec.of(DummyRegressor() if records.is_continuous else DummyClassifier())
        preprocessor = replace(model_spec, built_in=False).preprocessor(
            as_trained_on(records, settings), task_of(records)
        )
        inputs = own_inputs(preprocessor)
        dataset, predictor = _predictor(model, preprocessor, inputs, member, settings)
        task = predictor.task
        learner = model_spec.learner(inputs.shape[1:], task.outputs)
        learner = replace(learner, name=model.name, train_fn=train_fn).for_task(task)
        if isinstance(learner, EstimatorLearner) and (
            given is None or learner.is_linear() or _has_trees(learner, predictor)
        ):
            corpus = Corpus(inputs, dataset.labels, task, np.zeros(0, int), choose_device("cpu"), groups=dataset.groups)
            learner, predictor = _with_twin(learner, predictor, corpus, member)
        columns = input_columns(inputs, preprocessor.layout)
        return AuditedModel(predictor, learner, records, member, dataset, inputs, columns)


def _predictor(
    model: OnnxModel, preprocessor: Preprocessor, inputs: Features, member: np.ndarray, settings: AuditSettings
) -> tuple[Dataset, OnnxPredictor]:
    """The records in its terms, and the reading of its inputs and outputs that fits the members best."""
    has_classes = preprocessor.dataset.task == CLASSIFICATION
    with blame(f"{model.name} cannot take these records"):
        tried = [(coding, model.outputs(inputs, coding)) for coding in likely_codings(inputs, member)]
    if not (model.classifies or settings.classes):
        check_spare_outputs(model.name, tried[0][1].to_numpy(), inputs, preprocessor.dataset, member)
    names = tried[0][1].columns.tolist()
    names = [0, 1] if len(names) == 1 and has_classes else names
    dataset = in_its_terms(preprocessor, member, names, settings)
    task, columns = task_of(dataset), np.arange(len(names))
    kind = kind_of(tried[0][1].to_numpy(), task)

    def fit(outputs: pd.DataFrame) -> float:
        scores = task.scores(outputs.to_numpy(np.float64), kind, columns)
        return float(task.signal(scores, dataset.labels)[member].mean())

    coding, _ = max(tried, key=lambda pair: fit(pair[1]))
    predictor = OnnxPredictor(model, task, columns, kind, coding)
    if model.classifies and has_classes:
        predictor = predictor.led_by_labels(inputs, [names] if settings.classes else [dataset.classes, names])
    return dataset, predictor


def _has_trees(learner: EstimatorLearner, predictor: OnnxPredictor) -> bool:
    """Whether the recipe and the file both do, in a form that can be read."""
    return learner.has_trees() and predictor.task.name != MULTILABEL and bool(predictor.model.tree_attributes)


def _with_twin(
    learner: EstimatorLearner, predictor: OnnxPredictor, corpus: Corpus, member: np.ndarray
) -> tuple[EstimatorLearner, OnnxPredictor]:
    """Training once on the members shows what a function makes, a linear model's weights, and how trees are grown."""
    rows = np.flatnonzero(member)
    if _has_trees(learner, predictor) and any(kind.stops_early(part) for _, kind, part in boosters(learner.sample)):
        rounds = OnnxTrees(predictor.model.tree_attributes).rounds
        learner = replace(learner, rounds=Rounds(stored=rounds, used=rounds))
    twin = learner.fit(corpus, learner.recipe(len(rows), corpus), Job(rows, seed=0), lambda _: None)
    if isinstance(twin.model, DummyClassifier | DummyRegressor):
        raise InputError("With no --model, --train-fn must make an estimator of its own, fit it, and return it.")
    if isinstance(learner.sample, DummyClassifier | DummyRegressor) or learner.is_linear():
        learner = replace(learner, sample=blank(twin.model))
    if _has_trees(learner, predictor):
        persons = rows if corpus.groups is None else corpus.groups[rows]
        members = Members(take_rows(corpus.features, rows), corpus.labels[rows], persons)
        return with_trees_read(learner, predictor, twin, members)
    ours, theirs = (one.answers(corpus.features) for one in (twin, predictor))
    is_same = learner.is_linear() and np.abs(ours - theirs).mean() < _SAME_ANSWERS
    return learner, replace(predictor, twin=twin) if is_same else predictor
