"""Taking in a model that the user trained, with the records in its terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from privguard.data import Dataset, Features
from privguard.data.intake import not_numbers
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.models.base import Learner, Predictor, Shape
from privguard.models.blueprint import Blueprint
from privguard.models.families import family_of
from privguard.tasks import task_of


@dataclass(frozen=True, eq=False)
class Adopted:
    predictor: Predictor
    learner: Learner  # makes the references
    dataset: Dataset  # as the model reads it, with its outputs in its order
    inputs: Features


def adopt(
    trained: Any, blueprint: Blueprint | None, dataset: Dataset, member: np.ndarray, output_names: Sequence[str]
) -> Adopted:
    """`blueprint` and `output_names` are the user's, if they gave any."""
    family = family_of(trained)
    if family is None:
        raise InputError(
            f"A {type(trained).__name__} is not an estimator, a torch module or a bundle. Use --predictions."
        )
    task = task_of(dataset)

    def like(shape: Shape) -> tuple[Learner, Any]:
        fresh = blueprint.learner(shape, len(output_names) or task.outputs) if blueprint else None
        return family.like(trained, fresh)

    intake = family.intake(lambda shape: like(shape)[1], dataset, task)
    if intake.encoded:
        raise InputError(
            "The model needs the numbers that it trained on, and these columns hold text, dates or gaps: "
            f"{listed(not_numbers(dataset.visible) or dataset.left_out)}."
        )
    inputs = intake.inputs(intake.dataset)
    learner, model = like(inputs.shape[1:])
    names = learner.output_names(model, inputs, task)
    read = replace(intake.dataset, notes=tuple(intake.notes()))
    dataset = task.aligned(read, member, names, output_names)
    predictor = learner.predictor(model, task_of(dataset), np.arange(len(names)))
    return Adopted(predictor, learner, dataset, inputs)
