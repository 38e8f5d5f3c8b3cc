"""From a dataset and `--model` to a learner and the inputs that it takes, alike for every command."""

from collections.abc import Callable
from dataclasses import replace

from privguard.data import Dataset, Encoder, Features
from privguard.data.intake import Intake
from privguard.data.load import check_encodable
from privguard.experiment.size_limits import check_room_to_encode
from privguard.models import Blueprint, Learner
from privguard.tasks import Task, task_of


def choose_intake(blueprint: Blueprint, dataset: Dataset, augment: bool, note: Callable[..., None]) -> Intake:
    """Augmentation works on images with their channels first, whatever form they were given in."""
    intake = blueprint.intake(replace(dataset, given=None) if augment else dataset, task_of(dataset))
    note(*intake.notes())
    if intake.encoded:
        check_encodable(dataset)
    if intake.encoded and not blueprint.built_in:
        note(f"{blueprint.name} cannot take this table as it is, so it gets the built-in models' encoding.")
    return intake


def learner_and_inputs(
    blueprint: Blueprint, intake: Intake, dataset: Dataset, encoder: Encoder | None, task: Task
) -> tuple[Learner, Features]:
    if form := intake.layout or encoder:
        check_room_to_encode(len(dataset), form.shape)
    inputs = intake.inputs(dataset, encoder)
    learner = blueprint.learner(inputs.shape[1:], task.outputs)
    return learner, learner.from_encoder(inputs) if intake.encoded else inputs
