"""Built-in models, and the user's own, behind one `Model`."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from sklearn.pipeline import Pipeline
from torch import nn

from privguard.errors import InputError, unknown
from privguard.models import architectures, estimators
from privguard.models.architectures import Shape
from privguard.models.factories import call_factory, import_object
from privguard.paths import shareable
from privguard.training.modules import seeded

Builder = Callable[[Shape, int, int], Any]

MODELS: dict[str, tuple[Builder, str]] = {
    "logistic": (architectures.logistic, "Multinomial logistic regression, in torch."),
    "mlp": (architectures.mlp, "One hidden ReLU layer of --hidden units."),
    "cnn": (architectures.cnn, "A small convolutional network for images."),
    "tanh-cnn": (architectures.tanh_cnn, "Tramèr and Boneh's network for DP-SGD on 28 x 28 images."),
    "resnet": (architectures.resnet, "ResNet-20 with GroupNorm, for images of about 32 x 32."),
    "forest": (lambda *_: estimators.forest(), "scikit-learn's random forest."),
    "boosting": (lambda *_: estimators.boosting(), "scikit-learn's histogram gradient boosting."),
}


@dataclass(frozen=True, eq=False)
class Model:
    """Makes untrained networks or estimators for records of one shape."""

    name: str
    make: Callable[[], Any]
    sample: Any  # one that is never trained, to look at
    source: Any = None  # the user's factory, whose code is part of the cache's key
    train_fn: Callable[..., Any] | None = None  # the user's own training, in place of a recipe
    class_values: tuple[Any, ...] | None = None  # an estimator's own names for the classes, if it needs them

    @property
    def is_network(self) -> bool:
        return isinstance(self.sample, nn.Module)

    @property
    def is_convolutional(self) -> bool:
        return self.is_network and any(isinstance(part, nn.Conv2d) for part in self.sample.modules())

    @property
    def takes_raw_columns(self) -> bool:
        return isinstance(self.sample, Pipeline)


def resolve_model(source: Any, shape: Shape, classes: int, hidden: int = 128) -> Model:
    """`source` is a built-in name, `module:factory`, `file.py:factory`, a factory, or an estimator."""
    if isinstance(source, nn.Module):
        raise InputError("Pass a function that builds the module, not the module: each model needs fresh weights.")
    if isinstance(source, str) and ":" not in source:
        if source.lower() not in MODELS and Path(source).is_file():
            raise InputError(
                f"{source} is a file. Audit a trained model with privguard audit, or name a factory as file.py:name."
            )
        if source.lower() not in MODELS:
            raise unknown("model", source, [*MODELS, "file.py:factory"])
        return _model(source.lower(), lambda: MODELS[source.lower()][0](shape, classes, hidden))
    found = import_object(source) if isinstance(source, str) else source
    name = shareable(source) if isinstance(source, str) else getattr(found, "__name__", type(found).__name__)
    if hasattr(found, "fit") and not isinstance(found, type):
        return _model(name, lambda: found)
    if not callable(found):
        raise InputError(f"{name} is neither a factory nor an estimator.")
    # A factory may hand out one shared backbone each time, which would carry members from model to model.
    return _model(name, lambda: deepcopy(call_factory(found, name, shape, classes)), found)


def _model(name: str, make: Callable[[], Any], source: Any = None) -> Model:
    with seeded(0, torch.device("cpu")):
        sample = make()
    if not isinstance(sample, nn.Module):
        if not hasattr(sample, "fit"):
            raise InputError(f"{name} gave a {type(sample).__name__}, not a torch module or an estimator.")
        estimators.check_classifier(sample)
    return Model(name, make, sample, source)
