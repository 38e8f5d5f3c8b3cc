"""A released model: weights, encoder, class names, recipe, output defense and privacy statement."""

import hashlib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from privguard.bundle.manifest import MANIFEST, Manifest, read_manifest
from privguard.bundle.rows import read_rows
from privguard.data import Dataset, Features, match_names
from privguard.data.conversations import with_texts
from privguard.data.dataset import LANGUAGE_MODEL, MULTILABEL, REGRESSION
from privguard.data.encoding.preprocessor import Preprocessor, input_columns
from privguard.data.names import listed, typed_names
from privguard.data.readers.images import Sizing
from privguard.data.texts import with_text
from privguard.defenses import Stack, State, parse_defenses
from privguard.errors import InputError
from privguard.models import LEARNERS, Learner, ModelSpec, Predictor, built_in_models
from privguard.models.adoption import AuditedModel
from privguard.models.formats import model_bytes, read_model
from privguard.models.language.tuning import LanguageSpec
from privguard.models.learners import family_named
from privguard.models.model_spec import is_pretrained
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import PretrainedSpec, Tuning
from privguard.tasks import TASKS, Served, Task, make_task
from privguard.training.job import choose_device
from privguard.verdict.artifact import bundle_folder, content_hash
from privguard.verdict.findings import Verdict

DEFENSE = "defense.safetensors"


def bundle_files() -> list[str]:
    """The names that a bundle's files can have."""
    return [MANIFEST, DEFENSE, *dict.fromkeys(family.bundle_file for family in LEARNERS)]


@dataclass(frozen=True, eq=False)
class Bundle:
    """Predicts on raw rows, with the output defense applied."""

    manifest: Manifest
    learner: Learner
    predictor: Predictor
    states: Mapping[str, State]
    verdict: Verdict | None = None  # the gate's, if `train` was given limits
    tuning: Tuning | None = None  # of its pretrained model
    language: LanguageSpec | None = None  # if it is a language model
    export: Mapping[str, bytes] = field(default_factory=dict)  # by path under export/, when it has just been trained

    @property
    def model(self) -> Any:
        """The plain torch module or estimator, with no encoder and no output defense. A language model can generate."""
        return self.predictor.model.model if self.language else self.predictor.model

    @property
    def classes(self) -> np.ndarray:
        """In the order of `predict_proba`'s columns; integers if they all are."""
        return typed_names(self.manifest.classes)

    @property
    def stack(self) -> Stack:
        return parse_defenses([self.manifest.defense])[0]

    @property
    def sizing(self) -> Sizing:
        """How photos were read for its training."""
        if self.tuning:
            return self.tuning.backbone.framing or False
        return self.manifest.image_form or False

    def _read(self, rows: Any) -> Dataset:
        """Training took a stray word among numbers for missing, so a batch of only such rows is answered too."""
        if self.language:
            raise InputError("This bundle is a language model. Call its model.generate, or load its export with PEFT.")
        dataset = read_rows(rows, self.manifest, self.tuning.backbone.framing if self.tuning else None)
        for unread in self._unread(dataset):
            warnings.warn(f"{unread} Such cells count as missing.", stacklevel=3)
        if self.manifest.task == MULTILABEL:  # a booster is checked against the number of labels
            return replace(dataset, labels=np.zeros((len(dataset), len(self.manifest.classes)), np.int64))
        return dataset

    def _unread(self, dataset: Dataset) -> list[str]:
        encoder = self.manifest.encoder
        if encoder is None or dataset.is_sparse or not len(dataset):
            return []
        return encoder.unread(dataset.as_written().features)

    def _take_in(self, dataset: Dataset) -> tuple[Dataset, Features]:
        """The dataset as the model reads it, and the model's inputs."""
        manifest = self.manifest
        if self.language and manifest.text:
            dataset = with_texts(replace(dataset, task=LANGUAGE_MODEL), manifest.text, manifest.prompt)
            return dataset, self.language.inputs(dataset, dataset.features)
        if self.tuning:
            preprocessor = self.tuning.preprocessor(
                with_text(dataset, manifest.text, alone=True) if manifest.text else dataset
            )
            return replace(preprocessor.dataset, notes=tuple(preprocessor.notes())), preprocessor.inputs(
                preprocessor.dataset, manifest.encoder
            )
        if manifest.encoder and manifest.encoder.text:
            dataset = with_text(dataset, manifest.encoder.text, alone=len(manifest.encoder.columns) == 1)
        if manifest.encoder is None and manifest.layout is None:
            preprocessor = self.learner.preprocessor(
                lambda _: self.model, self._texts_alone(dataset), self.predictor.task
            )
            return preprocessor.dataset, preprocessor.inputs(preprocessor.dataset)
        whole = replace(dataset.as_written() if manifest.encoder else dataset, left_out=())
        inputs = Preprocessor(whole, layout=manifest.layout).inputs(whole, manifest.encoder)
        return dataset, inputs if manifest.layout else self.learner.from_encoder(inputs)

    def _texts_alone(self, dataset: Dataset) -> Dataset:
        if self.manifest.text is None or not dataset.is_table:
            return dataset
        [place] = match_names([self.manifest.text], dataset.features.columns)
        if place is None:
            raise InputError(f"The data lacks the column that the model reads: {self.manifest.text}.")
        cells = None if dataset.cells is None else dataset.cells.iloc[:, [place]]
        return replace(dataset, features=dataset.features.iloc[:, [place]], cells=cells, left_out=(), text=None)

    def encode(self, rows: Any) -> Features:
        """What `model` takes, from a DataFrame, a table's path, dicts, an array, texts or image files."""
        return self._take_in(self._read(rows))[1]

    def adopted(self, records: Dataset, member: np.ndarray) -> AuditedModel:
        """The bundle as the target of an audit on these records."""
        classes = self.manifest.classes
        dataset = self.predictor.task.aligned(records, member, classes, ())
        if unknown := dataset.classes[len(classes) :]:
            raise InputError(f"The bundle does not know the classes {listed(unknown)}.")
        if unread := self._unread(dataset):
            raise InputError(unread[0])
        dataset, inputs = self._take_in(dataset)
        columns = input_columns(inputs, self.manifest.layout, self.manifest.encoder)
        return AuditedModel(self.predictor, self.learner, records, member, dataset, inputs, columns)

    def _answers(self, dataset: Dataset) -> np.ndarray:
        task = self.predictor.task
        if not len(dataset):
            return np.zeros((0, task.outputs))
        inputs = self._take_in(dataset)[1]
        if not self.stack.outputs:
            return self.predictor.answers(inputs)
        return self.stack.answer(task.answers(self.predictor.scores(inputs)), np.random.default_rng(), self.states)

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Defended answers [record, class], or the chance of each of several labels [record, label]."""
        if self.manifest.label_scale:
            raise InputError("This bundle predicts numbers, and has no probabilities. Call predict.")
        return self._answers(self._read(rows))

    def predict(self, rows: Any) -> np.ndarray:
        """The model's own decisions or, behind an output defense, those of the defended answers.

        Of several labels, they are 0 or 1 [record, label].
        """
        dataset, task = self._read(rows), self.predictor.task
        if not len(dataset):
            decisions = task.decide(np.zeros((0, task.outputs)))
        elif self.stack.outputs:
            decisions = task.require(Served).decide_from(self._answers(dataset))
        else:
            inputs = self._take_in(dataset)[1]
            decisions = self.predictor.decisions(inputs, self.predictor.scores(inputs))
        return self.classes[decisions] if task.class_count else decisions

    def files(self) -> dict[str, bytes]:
        """The bundle's files by name, the manifest last."""
        files = {self.learner.bundle_file: model_bytes(self.predictor.stored, self.learner.bundle_file)}
        arrays = {
            f"{name}/{key}": np.ascontiguousarray(array)
            for name, state in self.states.items()
            for key, array in state.items()
        }
        if arrays:
            files[DEFENSE] = safetensors.numpy.save(arrays)
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return files | {MANIFEST: self.manifest.model_copy(update={"files": hashes}).model_dump_json(indent=1).encode()}


def is_bundle(path: Path) -> bool:
    return (bundle_folder(path) / MANIFEST).is_file()


def load(path: str | PathLike[str], *, model: Any = None, trust_pickle: bool = False, device: str = "cpu") -> Bundle:
    """Open a bundle that `train` or `release` wrote. No code in it is run.

    Args:
        path: The bundle's folder, or the folder that holds it.
        model: For a network of your own, its factory. A pretrained backbone comes from the hub, at the revision that
            the bundle names, unless this is `"hf:FOLDER"`.
        trust_pickle: Open an estimator that has classes of your own, which can run code.
        device: Where a network predicts: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.

    Returns:
        The bundle, whose `predict` and `predict_proba` take raw rows.

    Example:
        >>> privguard.load("release/bundle").predict("test.csv")
    """
    place = choose_device(device)
    bundle = open_bundle(Path(path), model, trust_pickle, Extraction(place))
    return replace(bundle, predictor=bundle.predictor.on(place))


def open_bundle(path: Path, model: Any, trust_pickle: bool, extraction: Extraction) -> Bundle:
    folder = bundle_folder(path)
    manifest = read_manifest(folder / MANIFEST)
    for name in manifest.files.keys() & bundle_files():
        if content_hash(folder / name) != manifest.files[name]:
            raise InputError(f"{folder / name} is not the file that this bundle was written with.")
    family = family_named(manifest.family)
    if family.bundle_file not in manifest.files:
        raise InputError(f"{folder / MANIFEST} does not list the model's file.")
    task = _task(manifest)
    model_spec = _model_spec(manifest, model, extraction, trust_pickle) if family.needs_factory else None
    fresh = model_spec.learner(manifest.shape, task.outputs).following(manifest.recipe) if model_spec else None
    family = type(fresh) if isinstance(fresh, family) else family
    stored = read_model(folder / family.bundle_file, trust_pickle, by_name=True)
    learner, trained = family.like(stored, fresh)
    states = _read_states(folder / DEFENSE) if DEFENSE in manifest.files else {}
    predictor = learner.predictor(trained, task, np.array(manifest.outputs))
    tuning = model_spec.tuning if isinstance(model_spec, PretrainedSpec) else None
    language = model_spec if isinstance(model_spec, LanguageSpec) else None
    return Bundle(manifest, learner, predictor, states, tuning=tuning, language=language)


def _task(manifest: Manifest) -> Task:
    if manifest.task not in (*TASKS, REGRESSION):
        raise InputError(f"The bundle is for {manifest.task}, which this privguard does not know. Upgrade it.")
    scale = (manifest.label_scale.center, manifest.label_scale.spread) if manifest.label_scale else None
    is_ours = manifest.backbone is not None or manifest.model in built_in_models()
    return make_task(manifest.task, tuple(manifest.classes), scale, standardised=is_ours and not manifest.train_fn)


def _model_spec(manifest: Manifest, model: Any, extraction: Extraction, trusted: bool) -> ModelSpec:
    if origin := manifest.backbone:
        if model is not None and not is_pretrained(model):
            raise InputError(f"This bundle starts from {origin.name}. Give that, its folder, or no model at all.")
        if origin.form:
            return LanguageSpec.of_origin(model, origin, extraction, trusted)
        tuning = Tuning.of(model or origin.name, origin.tune, origin.max_tokens, extraction, origin.revision)
        return PretrainedSpec.of_tuning(tuning)
    if model is None and manifest.model not in built_in_models():
        raise InputError(
            f"This bundle's network comes from your own factory. Name it: --model {manifest.model}, "
            "or model= in Python."
        )
    return ModelSpec.of(model or manifest.model, manifest.hidden)


def _read_states(file: Path) -> dict[str, dict[str, np.ndarray]]:
    states: dict[str, dict[str, np.ndarray]] = {}
    for stored_as, array in safetensors.numpy.load_file(file).items():
        defense, _, key = stored_as.partition("/")
        states.setdefault(defense, {})[key] = array
    return states
