"""From a dataset and `--model` to a learner and the inputs that it takes, alike for every command."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from privguard.data import Dataset, Encoder, Features, load_dataset
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.load import check_encodable
from privguard.errors import InputError
from privguard.experiment.size_limits import check_room_to_encode
from privguard.experiment.workload import cache_of, local_device
from privguard.models import Learner, ModelSpec
from privguard.models.factories import find_function
from privguard.models.model_spec import is_pretrained
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import PretrainedSpec, Tuning
from privguard.progress import Progress
from privguard.settings.run import AttackSettings
from privguard.tasks import Task, task_of
from privguard.training.recipe import RECIPE_OPTIONS


def extraction_for(settings: AttackSettings, progress: Progress) -> Extraction:
    return Extraction(local_device(settings), cache_of(settings), progress, remembers=True)


def choose_model_spec(model: Any, settings: AttackSettings, progress: Progress) -> ModelSpec:
    if not is_pretrained(model):
        settings.refuse(["tune", "max_tokens"], "The model is not a pretrained hf:NAME or timm:NAME")
        return ModelSpec.of(model, settings.hidden)
    if settings.augment and settings.tune in (None, "head"):
        raise InputError("With --tune head the backbone sees each image once. Leave --augment out, or --tune lora.")
    tuning = Tuning.of(model, settings.tune or "head", settings.max_tokens, extraction_for(settings, progress))
    return PretrainedSpec.of_tuning(tuning)


def load_records(settings: AttackSettings, data: Any, y: Any, model_spec: ModelSpec, **subset: Any) -> Dataset:
    reading: dict[str, Any] = settings.reading() | {"task": settings.task or model_spec.task_name()}
    return load_dataset(data, y, own_model=not model_spec.built_in, framing=model_spec.framing, **reading, **subset)


def with_user_function(learner: Learner, settings: AttackSettings) -> Learner:
    train_fn = find_function(settings.train_fn, "train-fn")
    if train_fn is None:
        return learner
    settings.refuse(RECIPE_OPTIONS, "--train-fn does the training")
    return replace(learner, train_fn=train_fn)


def choose_preprocessor(
    model_spec: ModelSpec, dataset: Dataset, augment: bool, note: Callable[..., None]
) -> Preprocessor:
    """Augmentation works on images with their channels first, whatever form they were given in."""
    preprocessor = model_spec.preprocessor(replace(dataset, given=None) if augment else dataset, task_of(dataset))
    note(*preprocessor.notes())
    if preprocessor.encoded:
        check_encodable(dataset)
    if preprocessor.encoded and not model_spec.built_in:
        note(f"{model_spec.name} cannot take this table as it is, so it gets the built-in models' encoding.")
    return preprocessor


def learner_and_inputs(
    model_spec: ModelSpec, preprocessor: Preprocessor, dataset: Dataset, encoder: Encoder | None, task: Task
) -> tuple[Learner, Features]:
    if form := preprocessor.layout or encoder:
        check_room_to_encode(len(dataset), form.shape)
    inputs = preprocessor.inputs(dataset, encoder)
    learner = model_spec.learner(inputs.shape[1:], task.outputs).for_task(task)
    return learner, learner.from_encoder(inputs) if preprocessor.encoded else inputs
