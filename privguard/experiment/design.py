"""All of a bundle but its weights. Under a guarantee, it is designed on made-up records and sees no real one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from privguard.bundle.statistics import Statistics
from privguard.data import Dataset
from privguard.data.intake import Intake
from privguard.errors import InputError
from privguard.experiment.recipes import plain_recipe
from privguard.experiment.setup import choose_intake, learner_and_inputs, with_user_function
from privguard.experiment.size_limits import check_room_to_encode
from privguard.models import Blueprint, Learner
from privguard.settings.train import TrainSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus, choose_device
from privguard.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Design:
    known: Statistics
    intake: Intake
    learner: Learner
    corpus: Corpus  # of the records in `known`
    plain: Recipe

    @classmethod
    def of(cls, known: Statistics, intake: Intake, blueprint: Blueprint, settings: TrainSettings) -> "Design":
        dataset = known.dataset
        task = known.task(standardised=blueprint.is_ours and not settings.train_fn)
        learner, inputs = learner_and_inputs(blueprint, intake, dataset, known.encoder, task)
        learner = with_user_function(learner, settings)
        device = choose_device(settings.device)
        corpus = Corpus(inputs, dataset.labels, task, np.zeros(0, int), device, groups=dataset.groups)
        return cls(known, intake, learner, corpus, plain_recipe(settings, learner, corpus, known.size))

    def corpus_of(self, dataset: Dataset) -> Corpus:
        """Other records, each encoded by itself."""
        intake, encoder = self.intake, self.known.encoder
        if form := intake.layout or encoder:
            check_room_to_encode(len(dataset), form.shape)
        inputs = intake.inputs(dataset, encoder)
        if intake.layout and intake.layout.dtype == "int64":
            measured = intake.layout.model_copy(update={"dtype": "float64"})
            if (replace(intake, layout=measured).inputs(dataset, encoder) % 1).any():
                raise InputError(f"{self.learner.name} takes only whole numbers, and some records have fractions.")
        inputs = self.learner.from_encoder(inputs) if intake.encoded else inputs
        return replace(self.corpus, features=inputs, labels=dataset.labels, groups=dataset.groups)


def private_design(
    public: Statistics, blueprint: Blueprint, settings: TrainSettings, note: Callable[..., None]
) -> Design:
    """`public` comes from `Statistics.without_records`."""
    dataset = public.dataset
    unscaled = public.encoder.unscaled() if public.encoder else None
    if blueprint.is_ours or dataset.is_images:
        intake = choose_intake(blueprint, dataset, settings.augment, lambda *_: None)
    elif not dataset.is_table:
        intake = _of_numbers(blueprint, dataset, dataset.features.shape[1])
    elif unscaled:  # a table that the private reading finds to be all numbers reaches the user's model as those
        intake = replace(_of_numbers(blueprint, dataset, len(unscaled.columns)), encoded=True)
        public = replace(public, encoder=unscaled)
    else:
        intake = Intake(dataset, encoded=True)
    if intake.layout:
        note(*intake.notes())
    return Design.of(public, intake, blueprint, settings)


def _of_numbers(blueprint: Blueprint, dataset: Dataset, width: int) -> Intake:
    """Floats if the module takes them, and else integers. One record can change the type of an array or a column."""
    floats, integers = (replace(dataset, features=np.ones((len(dataset), width), kind)) for kind in (float, int))
    with suppress(InputError):
        return blueprint.intake(floats, task_of(dataset))
    return blueprint.intake(integers, task_of(dataset))
