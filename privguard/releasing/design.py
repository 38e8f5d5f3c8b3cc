"""All of a bundle but its weights. Under a guarantee, it is designed on made-up records and sees no real one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from privguard.bundle.statistics import Statistics
from privguard.data import Dataset
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.errors import InputError
from privguard.experiment.recipes import plain_recipe
from privguard.experiment.setup import choose_preprocessor, learner_and_inputs, with_user_function
from privguard.experiment.size_limits import check_room_to_encode
from privguard.models import Learner, ModelSpec
from privguard.settings.train import TrainSettings
from privguard.tasks import task_of
from privguard.training.job import Corpus, choose_device
from privguard.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Design:
    known: Statistics
    preprocessor: Preprocessor
    learner: Learner
    corpus: Corpus  # of the records in `known`
    plain: Recipe

    @classmethod
    def of(
        cls, known: Statistics, preprocessor: Preprocessor, model_spec: ModelSpec, settings: TrainSettings
    ) -> "Design":
        dataset = known.dataset
        task = known.task(standardised=model_spec.is_ours and not settings.train_fn)
        learner, inputs = learner_and_inputs(model_spec, preprocessor, dataset, known.encoder, task)
        learner = with_user_function(learner, settings)
        device = choose_device(settings.device)
        corpus = Corpus(inputs, dataset.labels, task, np.zeros(0, int), device, groups=dataset.groups)
        return cls(known, preprocessor, learner, corpus, plain_recipe(settings, learner, corpus, known.size))

    def corpus_of(self, dataset: Dataset) -> Corpus:
        """Other records, each encoded by itself."""
        preprocessor, encoder = self.preprocessor, self.known.encoder
        if form := preprocessor.layout or encoder:
            check_room_to_encode(len(dataset), form.shape)
        inputs = preprocessor.inputs(dataset, encoder)
        if preprocessor.layout and preprocessor.layout.dtype == "int64":
            measured = preprocessor.layout.model_copy(update={"dtype": "float64"})
            if (replace(preprocessor, layout=measured).inputs(dataset, encoder) % 1).any():
                raise InputError(f"{self.learner.name} takes only whole numbers, and some records have fractions.")
        inputs = self.learner.from_encoder(inputs) if preprocessor.encoded else inputs
        return replace(self.corpus, features=inputs, labels=dataset.labels, groups=dataset.groups)


def private_design(
    public: Statistics, model_spec: ModelSpec, settings: TrainSettings, note: Callable[..., None]
) -> Design:
    """`public` comes from `Statistics.without_records`."""
    dataset = public.dataset
    unscaled = public.encoder.unscaled() if public.encoder else None
    if model_spec.is_ours or dataset.is_images:
        preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, lambda *_: None)
    elif not dataset.is_table:
        preprocessor = _of_numbers(model_spec, dataset, dataset.features.shape[1])
    elif unscaled:  # a table that the private reading finds to be all numbers reaches the user's model as those
        preprocessor = replace(_of_numbers(model_spec, dataset, len(unscaled.columns)), encoded=True)
        public = replace(public, encoder=unscaled)
    else:
        preprocessor = Preprocessor(dataset, encoded=True)
    if preprocessor.layout:
        note(*preprocessor.notes())
    return Design.of(public, preprocessor, model_spec, settings)


def _of_numbers(model_spec: ModelSpec, dataset: Dataset, width: int) -> Preprocessor:
    """Floats if the module takes them, and else integers. One record can change the type of an array or a column."""
    floats, integers = (replace(dataset, features=np.ones((len(dataset), width), kind)) for kind in (float, int))
    with suppress(InputError):
        return model_spec.preprocessor(floats, task_of(dataset))
    return model_spec.preprocessor(integers, task_of(dataset))
