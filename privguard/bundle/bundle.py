"""A released model: weights, encoder, class names, recipe, output defense and privacy statement."""

import hashlib
import json
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Final, Literal

import numpy as np
import pandas as pd
import safetensors.numpy
import safetensors.torch
from pydantic import ValidationError

from privguard.attacks.membership.answers import softmax
from privguard.data import Encoder, Features, read_table
from privguard.data.arrays import as_images
from privguard.defenses import Stack, State, parse_defenses
from privguard.errors import InputError, blame, explain
from privguard.models import MODELS, Model, resolve_model
from privguard.models.columns import as_fitted
from privguard.models.loading import load_weights
from privguard.models.skops_file import load_skops
from privguard.report.schema import Node
from privguard.training.fleet import Trained
from privguard.training.recipe import Recipe
from privguard.verdict.artifact import bundle_folder, content_hash

FORMAT: Final = 1
MANIFEST, WEIGHTS, ESTIMATOR, DEFENSE = ("bundle.json", "weights.safetensors", "estimator.skops", "defense.safetensors")


class PrivacyStatement(Node):
    """`epsilon` is null for a model with no guarantee."""

    epsilon: float | None
    delta: float | None
    unit: Literal["record", "person"] | None
    text: str


class Manifest(Node):
    """bundle.json. It holds no seed, no hash of the data and no list of rows."""

    format: Literal[1]
    model: str
    hidden: int
    label: str | None
    classes: list[str]
    outputs: list[int]  # the class of each of the model's outputs
    encoder: Encoder | None  # null for a Pipeline, which encodes for itself
    recipe: Recipe
    defense: str
    privacy: PrivacyStatement
    versions: dict[str, str]
    files: dict[str, str] = {}  # SHA-256 by name


@dataclass(frozen=True, eq=False)
class Bundle:
    """Predicts on raw rows, with the output defense applied."""

    manifest: Manifest
    architecture: Model
    trained: Trained
    states: dict[str, State]

    @property
    def model(self) -> Any:
        """The plain torch module or estimator, with no encoder and no output defense."""
        return self.trained.model

    @property
    def classes(self) -> np.ndarray:
        """In the order of `predict_proba`'s columns; integers if they all are."""
        names = self.manifest.classes
        whole = all(name.removeprefix("-").isdecimal() and str(int(name)) == name for name in names)
        return np.array([int(name) for name in names] if whole else names)

    @property
    def stack(self) -> Stack:
        return parse_defenses([self.manifest.defense])[0]

    def encode(self, rows: Any) -> Features:
        """What `model` takes, from a DataFrame, a table's path, one dict or a list of them, or an array."""
        if isinstance(rows, str | PathLike):
            if self.manifest.encoder and self.manifest.encoder.image_shape:
                raise InputError(
                    "Give images as an array [record, height, width, channel], read as they were for training."
                )
            rows = read_table(Path(rows))
        elif isinstance(rows, dict | pd.Series):
            rows = pd.DataFrame([dict(rows)])
        elif isinstance(rows, list) and rows and isinstance(rows[0], dict):
            rows = pd.DataFrame(rows)
        encoder = self.manifest.encoder
        if encoder is None:
            return as_fitted(self.model, rows, from_file=False)
        if not isinstance(rows, pd.DataFrame):
            rows = np.asarray(rows)
            one_image = encoder.image_shape and rows.ndim < 4 and rows.size == np.prod(encoder.image_shape)
            rows = rows[None] if one_image and rows.shape[:1] != (1,) else rows
            rows = as_images(rows) if encoder.image_shape and rows.ndim > 2 else rows
        encoded = encoder.transform(rows)
        return encoded if self.architecture.is_network else encoded.reshape(len(encoded), -1)

    def predict_proba(self, rows: Any) -> np.ndarray:
        """Defended answers [record, class]."""
        features, classes = self.encode(rows), len(self.manifest.classes)
        if not len(features):
            return np.zeros((0, classes))
        return self.stack.answer(softmax(self.trained.logits(features, classes)), np.random.default_rng(), self.states)

    def predict(self, rows: Any) -> np.ndarray:
        """The class of each defended answer."""
        return self.classes[self.predict_proba(rows).argmax(axis=1)]

    def files(self) -> dict[str, bytes]:
        """The bundle's files by name, the manifest last."""
        if self.architecture.is_network:
            state = {name: value.cpu().contiguous().clone() for name, value in self.model.state_dict().items()}
            files = {WEIGHTS: safetensors.torch.save(state)}
        else:
            import skops.io  # slow to import

            files = {ESTIMATOR: skops.io.dumps(self.model, compression=8, compresslevel=1)}
        states = {
            f"{name}/{key}": np.ascontiguousarray(array)
            for name, own in self.states.items()
            for key, array in own.items()
        }
        files |= {DEFENSE: safetensors.numpy.save(states)} if states else {}
        hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
        return files | {MANIFEST: self.manifest.model_copy(update={"files": hashes}).model_dump_json(indent=1).encode()}


def is_bundle(path: Path) -> bool:
    return (bundle_folder(path) / MANIFEST).is_file()


def _read_manifest(file: Path) -> Manifest:
    with blame(f"Cannot read the bundle's {file}"):
        content = file.read_bytes()
        if json.loads(content)["format"] > FORMAT:
            raise InputError(f"{file} has a newer format than this privguard reads. Upgrade it.")
    try:
        return Manifest.model_validate_json(content)
    except ValidationError as error:
        raise InputError(f"{file} is not a valid bundle: {explain(error)}") from None


def load(path: str | PathLike[str], *, model: Any = None, trust_pickle: bool = False) -> Bundle:
    """Open a bundle that `train` wrote. It runs no code, so a custom network needs its factory as `model`."""
    folder = bundle_folder(Path(path))
    manifest = _read_manifest(folder / MANIFEST)
    for name in {WEIGHTS, ESTIMATOR, DEFENSE} & manifest.files.keys():
        if content_hash(folder / name) != manifest.files[name]:
            raise InputError(f"{folder / name} is not the file that this bundle was written with.")
    shape, classes = manifest.encoder.shape if manifest.encoder else (), len(manifest.classes)
    if ESTIMATOR in manifest.files:
        fitted = load_skops(folder / ESTIMATOR, trust_pickle)
        architecture = resolve_model(fitted, shape, classes)
    else:
        if model is None and manifest.model not in MODELS:
            raise InputError(
                f"This bundle's network comes from your own factory. Name it: --model {manifest.model}, "
                "or model= in Python."
            )
        architecture = resolve_model(model or manifest.model, shape, classes, manifest.hidden)
        fitted = load_weights(architecture.make(), safetensors.torch.load_file(folder / WEIGHTS), architecture.name)
    states: dict[str, dict[str, np.ndarray]] = {}
    for key, array in (safetensors.numpy.load_file(folder / DEFENSE) if DEFENSE in manifest.files else {}).items():
        states.setdefault(key.partition("/")[0], {})[key.partition("/")[2]] = array
    return Bundle(manifest, architecture, Trained(fitted, np.array(manifest.outputs)), dict(states))
