"""Taking in a model that the user trained, with the records in its terms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privguard.data import Dataset, Features, load_split, take_rows
from privguard.data.columns import Labels
from privguard.data.encoding.preprocessor import Preprocessor, input_columns, not_numbers
from privguard.data.names import listed
from privguard.data.readers.images import Sizing
from privguard.errors import InputError
from privguard.models.base import Learner, Predictor, Shape
from privguard.models.factories import find_function
from privguard.models.kinds import check_spare_outputs
from privguard.models.learners import family_of
from privguard.models.model_spec import ModelSpec, is_pretrained
from privguard.report.schema import Check
from privguard.settings.audit import AuditSettings
from privguard.tasks import task_of
from privguard.training.recipe import RECIPE_OPTIONS
from privguard.training.user_function import UserFunction


@dataclass(frozen=True, eq=False)
class AuditedModel:
    predictor: Predictor
    learner: Learner  # makes the references
    records: Dataset  # as privguard reads them, for --by and the checks
    member: np.ndarray
    dataset: Dataset  # as the model reads it, with its outputs in its order
    inputs: Features
    columns: Sequence[str] = ()  # for each of the inputs' columns, the table's column that it comes from
    beside: str | None = None  # what else its file holds
    checks: Sequence[Check] = ()  # that need no records

    def take(self, rows: np.ndarray) -> "AuditedModel":
        records, dataset = self.records.take(rows), self.dataset.take(rows)
        inputs = take_rows(self.inputs, rows)
        return replace(self, records=records, member=self.member[rows], dataset=dataset, inputs=inputs)


class Sides(ABC):
    """Given as the members, it stands for the non-members too, and reads both itself."""

    @abstractmethod
    def load(self, shrink: Sizing, reading: dict[str, Any]) -> tuple[Dataset, np.ndarray]:
        """As `load_split` does."""


def adopt(trained: Any, settings: AuditSettings) -> AuditedModel:
    """For a model of one of the families, whose learner makes references like it."""
    family = family_of(trained)
    if family is None:
        raise InputError(
            f"A {type(trained).__name__} is not an estimator, a torch module or a bundle. Use --predictions."
        )
    shown = family.task_name(trained)
    model_spec, train_fn = given_model_spec(settings), given_train_fn(settings)
    records, member = load_sides(settings, shown, shrink=False)
    task = task_of(records)

    def like(shape: Shape) -> tuple[Learner, Any]:
        fresh = model_spec.learner(shape, len(settings.classes) or task.outputs) if model_spec else None
        return family.like(trained, fresh)

    preprocessor = family.preprocessor(lambda shape: like(shape)[1], as_trained_on(records, settings), task)
    inputs = own_inputs(preprocessor)
    learner, model = like(inputs.shape[1:])
    learner = replace(learner.for_task(task), train_fn=train_fn)
    if learner.lost_recipe and not train_fn:
        raise no_recipe(f"This {learner.name} does not show {learner.lost_recipe}")
    unaligned = learner.predictor(model, task)
    names = unaligned.output_names(inputs)
    if shown is None and len(names) > task.outputs and not settings.classes:
        check_spare_outputs(learner.name, unaligned.scores(inputs), inputs, records, member)
    dataset = in_its_terms(preprocessor, member, names, settings)
    predictor = learner.predictor(model, task_of(dataset), np.arange(len(names)))
    return AuditedModel(
        predictor, learner, records, member, dataset, inputs, input_columns(inputs, preprocessor.layout)
    )


def given_model_spec(settings: AuditSettings) -> ModelSpec | None:
    """`--model`, beside a model that was not fine-tuned."""
    if is_pretrained(settings.model):
        raise InputError(f"With --model {settings.model}, audit the folder that save_pretrained wrote.")
    settings.refuse(["tune", "max_tokens"], "The model is not a fine-tuned folder")
    return None if settings.model is None else ModelSpec.of(settings.model, settings.hidden)


def given_train_fn(settings: AuditSettings) -> UserFunction | None:
    if train_fn := find_function(settings.train_fn, "train-fn"):
        settings.refuse(RECIPE_OPTIONS, "--train-fn trains the references")
    return train_fn


def load_sides(
    settings: AuditSettings, task: str | None, shrink: Sizing, label: Labels = None
) -> tuple[Dataset, np.ndarray]:
    """The members and the non-members, and a mask of the members. The user's options win over `task` and `label`."""
    if settings.members is None:
        raise InputError(
            "Give --members, the records that the model trained on, and --non-members, records that it did not."
        )
    reading: dict[str, Any] = settings.reading() | {"label": settings.label or label, "task": settings.task or task}
    if isinstance(settings.members, Sides):
        return settings.members.load(shrink, reading)
    return load_split(settings.members, settings.non_members, shrink=shrink, **reading)


def as_trained_on(records: Dataset, settings: AuditSettings) -> Dataset:
    """Augmentation works on images with their channels first, whatever form they were given in."""
    return replace(records, given=None) if settings.augment else records


def in_its_terms(
    preprocessor: Preprocessor, member: np.ndarray, names: Sequence[Any], settings: AuditSettings
) -> Dataset:
    """The records as the model reads them, with their labels in the order of its outputs, which it calls `names`."""
    dataset = replace(preprocessor.dataset, notes=tuple(preprocessor.notes()))
    return task_of(dataset).aligned(dataset, member, names, settings.classes)


def own_inputs(preprocessor: Preprocessor) -> Features:
    if preprocessor.encoded:
        raise InputError(
            "The model needs the numbers that it trained on, and these columns hold text, dates or gaps: "
            f"{listed(not_numbers(preprocessor.dataset.visible) or preprocessor.dataset.left_out)}."
        )
    return preprocessor.inputs(preprocessor.dataset)


def no_recipe(why: str) -> InputError:
    return InputError(
        f"{why}, and the references must be trained as it was. Give --model file.py:factory, which returns the "
        "untrained model, or --train-fn file.py:train, which is called as train(model, X, y) and returns a fitted one."
    )
