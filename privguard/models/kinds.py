"""Refusing a model that is neither a classifier nor a regressor of one number. It could look safe when it is not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection._search import BaseSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from privguard.data import Dataset, Features, match_names
from privguard.data.dataset import densified
from privguard.data.kinds import MULTI_OUTPUT_REGRESSOR, MULTICLASS_OUTPUTS, KindError
from privguard.frameworks.cloning import Estimator, boosters
from privguard.tasks import task_of
from privguard.training.modules import in_precision
from privguard.training.pieces import pieces

_AUTOENCODER = "an autoencoder"
_LEAST_USED = 0.95  # the share of its members for which a classifier picks a class that some member has


def check_estimator(estimator: Estimator) -> None:
    """Fitted or not, by its tags and its objective."""
    final = _final(estimator)
    if kind := _estimator_kind(final):
        raise KindError(type(final).__name__, kind)
    for _, library, part in boosters(estimator):
        library.check_kind(part)


def _final(estimator: Estimator) -> Estimator:
    """The part whose answers it gives."""
    if isinstance(estimator, Pipeline):
        steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
        return _final(steps[-1]) if steps else estimator
    if isinstance(estimator, FrozenEstimator | BaseSearchCV):
        return _final(getattr(estimator, "best_estimator_", estimator.estimator))
    return estimator


def _estimator_kind(estimator: Estimator) -> str | None:
    tags = get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None
    tagged = tags.estimator_type if tags else None
    if tags and tagged == "regressor":
        return None if tags.target_tags.single_output else MULTI_OUTPUT_REGRESSOR
    if tagged not in (None, "classifier"):
        return f"{'an' if tagged[0] in 'aeiou' else 'a'} {tagged.replace('_', ' ')}"
    if tagged or hasattr(estimator, "predict"):
        by_output = getattr(estimator, "classes_", None)
        has_many = isinstance(by_output, list) and any(np.size(classes) > 2 for classes in by_output)
        return MULTICLASS_OUTPUTS if has_many else None
    if hasattr(estimator, "fit_transform"):
        return "a transformer, which predicts nothing"
    return "a density estimator" if hasattr(estimator, "score_samples") else "a model that predicts nothing"


def check_module(module: torch.nn.Module, records: torch.Tensor) -> None:
    """By what it returns for a few records."""
    name = type(module).__name__
    _, batch = next(pieces(records, len(records), pads=False))
    with torch.no_grad():
        outputs = module.eval()(in_precision(batch, module))
    if not isinstance(outputs, torch.Tensor):
        remedy = "If it is one of those, wrap it so that it returns the scores alone."
        raise KindError(name, f"a module that returns a {type(outputs).__name__}", remedy)
    if outputs.shape[:1] == batch.shape[:1]:
        check_shape(name, outputs.shape[1:], batch.shape[1:])


def check_shape(name: str, answer: Sequence[Any], record: Sequence[Any]) -> None:
    """A record's scores lie along one axis. An ONNX file may leave a size unknown."""
    if sum(size not in (1, None) for size in answer) > 1:
        kind = _AUTOENCODER if answer == record else "a network that scores each pixel or token, as in segmentation"
        raise KindError(f"{name}, whose answer to a record has shape {tuple(answer)},", f"taken for {kind}")


def check_spare_outputs(name: str, scores: np.ndarray, inputs: Features, dataset: Dataset, member: np.ndarray) -> None:
    """For a model that does not say what its outputs are. Only a classifier may have more than the labels need."""
    task, width = task_of(dataset), scores.shape[1]
    if width <= task.outputs:
        return
    is_as_wide = width == np.prod(inputs.shape[1:])
    rebuilds = is_as_wide and _rebuilds(scores, inputs)
    if task.class_count and not rebuilds and _ignores_spare_outputs(scores[member], dataset, member):
        return
    raise KindError(
        f"{name}, which gives a record {width} numbers where the labels call for {task.outputs},",
        f"taken for {_AUTOENCODER if is_as_wide else f'an embedding network or {MULTI_OUTPUT_REGRESSOR}'}",
        "If it is a classifier of one label, give --task classification and list its classes with --classes. "
        "If it has several labels, give one --label for each.",
    )


def _rebuilds(scores: np.ndarray, inputs: Features) -> bool:
    """Whether its outputs are nearer to the records than the mean record is."""
    records = np.asarray(densified(inputs)).reshape(scores.shape)
    return records.dtype.kind == "f" and bool(np.square(scores - records).mean() < records.var(axis=0).mean())


def _ignores_spare_outputs(scores: np.ndarray, dataset: Dataset, member: np.ndarray) -> bool:
    """Whether the members' labels are the numbers of its outputs, and it hardly ever picks another."""
    places = match_names(np.array(dataset.classes)[np.unique(dataset.labels[member])], range(scores.shape[1]))
    return None not in places and bool(np.isin(scores.argmax(axis=1), np.array(places)).mean() >= _LEAST_USED)
