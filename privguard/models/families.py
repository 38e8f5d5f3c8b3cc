"""The families of models. A new one is one file, and one entry here."""

from pathlib import Path
from typing import Any

import joblib

from privguard.errors import InputError, blame
from privguard.frameworks.libraries import LIBRARIES
from privguard.models.base import Builder, Learner
from privguard.models.formats.onnx import OnnxModel
from privguard.models.formats.pickles import is_pickle, untrusted_pickle
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.learners.networks import NetworkLearner
from privguard.models.learners.random_trees import TreesLearner

FAMILIES: list[type[Learner]] = [NetworkLearner, EstimatorLearner, TreesLearner]
_HEAD_BYTES = 64


def built_in_models() -> dict[str, tuple[Builder, str]]:
    """By name, with a line of help."""
    return {name: entry for family in FAMILIES for name, entry in family.built_in.items()}


def family_of(model: Any) -> type[Learner] | None:
    return next((family for family in FAMILIES if family.accepts(model)), None)


def read_model(path: Path, trusted: bool) -> Any:
    """The trained model in a file. A booster's own file is known by its first bytes, whatever its name."""
    if not path.is_file():
        raise InputError(f"Cannot find the model {path}. Give a model file, or a folder that privguard train wrote.")
    with blame(f"Cannot open {path}"):
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        for library in LIBRARIES:
            if library.wrote(head):
                return library.read(path)
        if path.suffix.lower() == ".onnx":
            return OnnxModel(path)
        for family in FAMILIES:
            if family.opens(path):
                return family.read(path, trusted)
        if not is_pickle(path, head):
            raise InputError(
                f"{path} is of no kind that privguard knows. Give a .skops file, a file of LightGBM, XGBoost or "
                "CatBoost, an .onnx file, torch weights or a pickle; or give the model's outputs as --predictions."
            )
        if not trusted:
            raise untrusted_pickle(path)
        return joblib.load(path)
