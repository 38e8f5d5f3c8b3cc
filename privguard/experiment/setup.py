"""From a dataset and `--model` to a learner and the inputs that it takes, alike for every command."""

from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar

from privguard.bundle.bundle import is_bundle, load
from privguard.bundle.manifest import MANIFEST, read_manifest
from privguard.data import Dataset, Encoder, Features, load_dataset
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.load import check_encodable
from privguard.errors import InputError
from privguard.experiment.size_limits import check_room_to_encode
from privguard.experiment.workload import cache_of, local_device
from privguard.models import Learner, ModelSpec, built_in_models
from privguard.models.factories import find_function
from privguard.models.formats import read_original
from privguard.models.language.tuning import LanguageSpec
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.model_spec import is_pretrained
from privguard.models.original import Original, OriginalEstimator
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import PretrainedSpec, Tuning
from privguard.progress import Progress
from privguard.settings.gated import GatedSettings
from privguard.settings.run import AttackSettings
from privguard.tasks import Task, task_of
from privguard.training.recipe import RECIPE_OPTIONS
from privguard.verdict.artifact import bundle_folder

Gated = TypeVar("Gated", bound=GatedSettings)


def extraction_for(settings: AttackSettings, progress: Progress) -> Extraction:
    return Extraction(local_device(settings), cache_of(settings), progress, remembers=True)


def with_original(settings: Gated, note: Callable[..., None]) -> Gated:
    """If `--model` names a trained model's file, that is opened, and its options become the defaults."""
    model = getattr(settings, "model", None)
    is_name = isinstance(model, str) and (model.lower() in built_in_models() or not Path(model).exists())
    if is_name or isinstance(model, Original) or not isinstance(model, str | PathLike):
        return settings
    path = Path(model)
    original = _of_bundle(path, settings) if is_bundle(path) else read_original(path, settings.trust_pickle)
    if original.lost and not settings.train_fn:
        note(f"{original.name} does not show {original.lost}, so its recipe is guessed.")
    implied = {name: value for name, value in original.options.items() if name not in settings.model_fields_set}
    return settings.model_copy(update=implied | {"model": original})


def _of_bundle(path: Path, settings: GatedSettings) -> Original:
    """Its defense is not carried over, but for the settings that its estimator has."""
    manifest = read_manifest(bundle_folder(path) / MANIFEST)
    if origin := manifest.backbone:
        return Original(path, origin.name, None, options={"tune": origin.tune, "max_tokens": origin.max_tokens})
    if manifest.model in built_in_models():
        return Original(path, manifest.model, None, options={"hidden": manifest.hidden})
    if manifest.family != EstimatorLearner.family or manifest.encoder:
        raise InputError(f"{path} was made by your own factory. Give that as --model: {manifest.model}.")
    return OriginalEstimator.of(path, load(path, trust_pickle=settings.trust_pickle).model)


def choose_model_spec(model: Any, settings: AttackSettings, progress: Progress) -> ModelSpec:
    if settings.task == LANGUAGE_MODEL:
        return LanguageSpec.of_settings(model, settings, extraction_for(settings, progress))
    model = model.model if isinstance(model, Original) else model
    settings.refuse(["loss_on"], "The task is not language-model")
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


def original_of(settings: AttackSettings) -> Original | None:
    """After `with_original`."""
    model = getattr(settings, "model", None)
    return model if isinstance(model, Original) else None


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
