"""The kinds of files that hold a trained model. A new one is one file, and one entry of `FORMATS`."""

from pathlib import Path
from typing import Any

from privguard.errors import InputError, blame
from privguard.frameworks.libraries import LIBRARIES
from privguard.models.adoption import AuditedModel, adopt
from privguard.models.formats.base import Format
from privguard.models.formats.boosters import BoosterFile
from privguard.models.formats.huggingface import HuggingFaceFolder
from privguard.models.formats.keras import Keras
from privguard.models.formats.onnx import Onnx
from privguard.models.formats.pickles import Pickle
from privguard.models.formats.random_trees import TreesFile
from privguard.models.formats.skops import Skops
from privguard.models.formats.weights import Weights
from privguard.models.original import Original
from privguard.models.pretrained.features import Extraction
from privguard.settings.audit import AuditSettings

FORMATS: list[Format] = [
    *map(BoosterFile, LIBRARIES),
    Keras(),
    HuggingFaceFolder(),
    Onnx(),
    TreesFile(),
    Weights(),
    Skops(),
    Pickle(),
]
"""The first that opens a file reads it."""

_HEAD_BYTES = 64


def read_model(path: Path, trusted: bool, by_name: bool = False) -> Any:
    """The trained model in a file or a folder. Unless it goes `by_name`, a file's first bytes may show its format."""
    with blame(f"Cannot open {path}"):
        return _format_of(path, by_name).read(path, trusted)


def read_original(path: Path, trusted: bool) -> Original:
    with blame(f"Cannot open {path}"):
        found = _format_of(path, by_name=False)
        return found.original(path, found.read(path, trusted))


def _format_of(path: Path, by_name: bool) -> Format:
    head = _head(path) if path.is_file() and not by_name else b""
    if found := next((one for one in FORMATS if path.exists() and one.opens(path, head)), None):
        return found
    if not path.is_file():
        raise InputError(f"Cannot find the model {path}. Give a model file, or a folder that privguard train wrote.")
    raise InputError(
        f"{path} is of no kind that privguard knows. Give a .skops file, a file of LightGBM, XGBoost or "
        "CatBoost, an .onnx file, torch weights or a pickle; or give the model's outputs as --predictions."
    )


def _head(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(_HEAD_BYTES)


def model_bytes(model: Any, name: str) -> bytes:
    """The content of a file of that name, whose suffix picks the format."""
    suffix = Path(name).suffix.lower()
    for one in FORMATS:
        if suffix in one.suffixes and (content := one.write(model, suffix)):
            return content
    possible = [suffix for one in FORMATS for suffix in one.suffixes if one.write(model, suffix)]
    raise InputError(
        f"The suffix of {name} names no format that a {type(model).__name__} can be saved in. "
        f"End it in {', '.join(possible)}."
    )


def adopt_model(model: Any, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
    """For what `read_model` gave, or a live object."""
    owner = next((one for one in FORMATS if one.owns(model)), None)
    return owner.adopt(model, settings, extraction) if owner else adopt(model, settings)
