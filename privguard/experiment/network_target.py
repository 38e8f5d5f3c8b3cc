"""A torch module, or its weights and its factory, as the target."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from privguard.data import Dataset
from privguard.data.names import listed
from privguard.data.values import is_text
from privguard.errors import InputError, ModelError, blame
from privguard.experiment.target import Target, with_numbered_classes
from privguard.models import Model, resolve_model
from privguard.models.loading import load_weights, reinitialised
from privguard.settings.audit import AuditSettings
from privguard.training.fleet import Trained
from privguard.training.modules import query

Found = nn.Module | Mapping[str, Any]


def _layouts(dataset: Dataset) -> Iterator[np.ndarray]:
    """The ways in which the module may take these records, the likeliest first. Only bytes are scaled."""
    features = dataset.features
    if isinstance(features, pd.DataFrame):
        for table in (features, features.drop(columns=list(dataset.left_out))):
            odd = [name for name, column in table.items() if is_text(column) or column.isna().any()]
            if not odd and table.shape[1]:
                yield table.to_numpy()
        if odd:
            raise InputError(
                "A torch module needs the numbers that it trained on, and these columns hold text or gaps: "
                f"{listed(odd)}."
            )
    elif dataset.is_images:
        images = features / np.float32(255) if features.dtype == np.uint8 else features
        yield images
        yield images[:, 0] if images.shape[1] == 1 else images.transpose(0, 2, 3, 1)
    else:
        yield features


def _open(found: Found, settings: AuditSettings, inputs: np.ndarray, classes: int) -> tuple[Model, nn.Module]:
    if isinstance(found, nn.Module) and settings.model is None:
        model = resolve_model(lambda: reinitialised(found), inputs.shape[1:], classes)
        return replace(model, name=type(found).__name__, source=None), deepcopy(found)
    if settings.model is None:
        raise InputError(
            "These are weights alone. Name the function that builds their module: --model file.py:factory."
        )
    model = resolve_model(settings.model, inputs.shape[1:], classes, settings.hidden)
    if not model.is_network:
        raise InputError(f"{model.name} does not build a torch module.")
    return model, deepcopy(found) if isinstance(found, nn.Module) else load_weights(model.make(), found, model.name)


def _inherited(model: Model, module: nn.Module) -> list[str]:
    """The weights that references share with the target, as with a pretrained backbone. The last one never is."""
    own = {name: weight.float().cpu() for name, weight in module.named_parameters() if weight.ndim > 1}
    shared = [
        name
        for name, weight in model.sample.named_parameters()
        if name in own and torch.equal(weight.float(), own[name])
    ]
    if own and list(own)[-1] in shared and model.sample.get_parameter(list(own)[-1]).requires_grad:
        raise InputError(
            f"{model.name} returns the target's own trained weights, "
            "so every reference would already know the members. "
            "Name a factory that builds the module as it was before training."
        )
    return shared


def network_target(found: Found, settings: AuditSettings, dataset: Dataset, member: np.ndarray) -> Target:
    failures = []
    for layout in _layouts(dataset):
        try:
            model, module = _open(found, settings, layout, len(settings.classes or dataset.classes))
            indices = layout.dtype.kind in "iu" and any(isinstance(part, nn.Embedding) for part in module.modules())
            inputs = np.ascontiguousarray(layout, np.int64 if indices else np.float32)
            with blame(f"{model.name} cannot take records of shape {inputs.shape[1:]}"):
                outputs = query(module, inputs[:2]).shape[1]
            break
        except ModelError as error:
            failures.append(error)
    else:
        raise failures[0]
    if shared := _inherited(model, module):
        note = (
            "References share these weights with the target, which is sound only if no member shaped them: "
            f"{listed(shared)}"
        )
        dataset = replace(dataset, notes=(*dataset.notes, note))
    dataset = with_numbered_classes(dataset, member, outputs, settings.classes)
    if len(dataset.classes) > outputs:
        raise InputError(f"{model.name} has no output for the classes {listed(dataset.classes[outputs:])}.")
    return Target(model.name, Trained(module, np.arange(outputs)), dataset, member, inputs, model)
