"""Taking in a model that the user trained, with the records in its terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor

from privguard.data import Dataset, Features
from privguard.data.encoding.preprocessor import Preprocessor, input_columns, not_numbers
from privguard.data.names import listed, match_names
from privguard.errors import InputError, blame
from privguard.frameworks.cloning import blank
from privguard.models.base import Learner, Predictor, Shape
from privguard.models.families import family_of
from privguard.models.formats.onnx import OnnxModel, OnnxPredictor, kind_of, likely_codings
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.model_spec import ModelSpec
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.fine_tuned import FineTuned
from privguard.models.pretrained.folder import beside_the_weights
from privguard.models.pretrained.references import references_of
from privguard.report.schema import Check
from privguard.tasks import task_of
from privguard.training.job import Corpus, Job, choose_device
from privguard.training.user_function import UserFunction

_SAME_ANSWERS = 2e-3  # the mean difference that float32 and an optimizer's tolerance leave


@dataclass(frozen=True, eq=False)
class AuditedModel:
    predictor: Predictor
    learner: Learner  # makes the references
    dataset: Dataset  # as the model reads it, with its outputs in its order
    inputs: Features
    columns: Sequence[str] = ()  # for each of the inputs' columns, the table's column that it comes from
    beside: str | None = None  # what else its file holds
    checks: Sequence[Check] = ()


def _family(trained: Any) -> type[Learner]:
    family = family_of(trained)
    if family is None:
        raise InputError(
            f"A {type(trained).__name__} is not an estimator, a torch module or a bundle. Use --predictions."
        )
    return family


def task_shown(trained: Any, model_spec: ModelSpec | None) -> str | None:
    """The task's name, if the model shows it."""
    if not isinstance(trained, OnnxModel):
        return _family(trained).task_name(trained)
    return "classification" if trained.classifies else model_spec.task_name() if model_spec else None


def adopt(
    trained: Any,
    model_spec: ModelSpec | None,
    dataset: Dataset,
    member: np.ndarray,
    output_names: Sequence[str],
    train_fn: UserFunction | None = None,
) -> AuditedModel:
    """`model_spec`, `output_names` and `train_fn` are the user's, if they gave any."""
    if isinstance(trained, OnnxModel):
        return _adopt_onnx(trained, model_spec, dataset, member, output_names, train_fn)
    family = _family(trained)
    task = task_of(dataset)

    def like(shape: Shape) -> tuple[Learner, Any]:
        fresh = model_spec.learner(shape, len(output_names) or task.outputs) if model_spec else None
        return family.like(trained, fresh)

    preprocessor = family.preprocessor(lambda shape: like(shape)[1], dataset, task)
    inputs = _inputs(preprocessor)
    learner, model = like(inputs.shape[1:])
    learner.check_task(task)
    if learner.lost_recipe and not train_fn:
        raise _no_recipe(f"This {learner.name} does not show {learner.lost_recipe}")
    names = learner.output_names(model, inputs, task)
    dataset = task.aligned(
        replace(preprocessor.dataset, notes=tuple(preprocessor.notes())), member, names, output_names
    )
    predictor = learner.predictor(model, task_of(dataset), np.arange(len(names)))
    columns = input_columns(inputs, preprocessor.layout)
    beside = family.beside_the_model(trained, model)
    return AuditedModel(predictor, replace(learner, train_fn=train_fn), dataset, inputs, columns, beside)


def adopt_fine_tuned(
    tuned: FineTuned, dataset: Dataset, member: np.ndarray, output_names: Sequence[str], extraction: Extraction
) -> AuditedModel:
    preprocessor, learner, model = references_of(tuned, dataset, extraction)
    names = tuned.labels if dataset.is_continuous else _class_names(tuned.labels, dataset, member)
    dataset = replace(preprocessor.dataset, notes=tuple(preprocessor.notes()))
    dataset = task_of(dataset).aligned(dataset, member, names, output_names)
    predictor = learner.predictor(model, task_of(dataset), np.arange(len(names)))
    beside = beside_the_weights(tuned, dataset.take(np.flatnonzero(member)))
    return AuditedModel(
        predictor, learner, dataset, preprocessor.inputs(dataset), beside=beside, checks=[tuned.check()]
    )


def _class_names(own: list[Any], dataset: Dataset, member: np.ndarray) -> list[Any]:
    """The model's `own`, or their numbers if the records have those. One output stands for two classes."""
    labels = np.array(dataset.classes)[np.unique(dataset.labels[member])]
    numbers = list(range(max(len(own), 2)))
    has_numbers = None in match_names(labels, own) and None not in match_names(labels, numbers)
    return numbers if has_numbers or len(own) == 1 else own


def _inputs(preprocessor: Preprocessor) -> Features:
    if preprocessor.encoded:
        raise InputError(
            "The model needs the numbers that it trained on, and these columns hold text, dates or gaps: "
            f"{listed(not_numbers(preprocessor.dataset.visible) or preprocessor.dataset.left_out)}."
        )
    return preprocessor.inputs(preprocessor.dataset)


def _no_recipe(why: str) -> InputError:
    return InputError(
        f"{why}, and the references must be trained as it was. Give --model file.py:factory, which returns the "
        "untrained model, or --train-fn file.py:train, which is called as train(model, X, y) and returns a fitted one."
    )


def _adopt_onnx(
    exported: OnnxModel,
    model_spec: ModelSpec | None,
    dataset: Dataset,
    member: np.ndarray,
    output_names: Sequence[str],
    train_fn: UserFunction | None,
) -> AuditedModel:
    """It is given the inputs that its references take."""
    if model_spec is None and train_fn is None:
        raise _no_recipe("An ONNX file does not show how its model was trained")
    task = task_of(dataset)
    design = model_spec or ModelSpec.of(DummyRegressor() if dataset.is_continuous else DummyClassifier())
    preprocessor = replace(design, built_in=False).preprocessor(dataset, task)
    inputs = _inputs(preprocessor)
    with blame(f"{exported.name} cannot take these records"):
        tried = [(coding, exported.outputs(inputs, coding)) for coding in likely_codings(inputs, member)]
    kind = "logits" if dataset.is_continuous else kind_of(tried[0][1].to_numpy())
    names = tried[0][1].columns.tolist()
    names = [0, 1] if len(names) == 1 and not dataset.is_continuous else names
    dataset = task.aligned(
        replace(preprocessor.dataset, notes=tuple(preprocessor.notes())), member, names, output_names
    )
    task, columns = task_of(dataset), np.arange(len(names))

    def fit(outputs: pd.DataFrame) -> float:
        scores = task.scores(outputs.to_numpy(np.float64), kind, columns)
        return float(task.signal(scores, dataset.labels)[member].mean())

    coding, _ = max(tried, key=lambda pair: fit(pair[1]))
    predictor = OnnxPredictor(exported, task, columns, kind, coding)
    if exported.classifies and not dataset.is_continuous:
        predictor = predictor.led_by_labels(inputs, [names] if output_names else [dataset.classes, names])
    learner = replace(design.learner(inputs.shape[1:], task.outputs), name=exported.name, train_fn=train_fn)
    learner.check_task(task)
    corpus = Corpus(inputs, dataset.labels, task, np.zeros(0, int), choose_device("cpu"), groups=dataset.groups)
    if isinstance(learner, EstimatorLearner) and (model_spec is None or learner.is_linear()):
        learner, predictor = _with_twin(learner, predictor, corpus, member)
    return AuditedModel(predictor, learner, dataset, inputs, input_columns(inputs, preprocessor.layout))


def _with_twin(
    learner: Learner, predictor: OnnxPredictor, corpus: Corpus, member: np.ndarray
) -> tuple[Learner, OnnxPredictor]:
    """Training once on the members shows what a function makes, and gives a linear model's weights again."""
    recipe = learner.recipe(int(member.sum()), corpus)
    twin = learner.fit(corpus, recipe, Job(np.flatnonzero(member), seed=0), lambda _: None)
    if isinstance(twin.model, DummyClassifier | DummyRegressor):
        raise InputError("With no --model, --train-fn must make an estimator of its own, fit it, and return it.")
    learner = replace(learner, sample=blank(twin.model))
    ours, theirs = (corpus.task.exact_answers(one.scores(corpus.features), one.kind) for one in (twin, predictor))
    is_same = learner.is_linear() and np.abs(ours - theirs).mean() < _SAME_ANSWERS
    return learner, replace(predictor, twin=twin) if is_same else predictor
