"""From what the user named to a `Target`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
from torch import nn

from privguard.bundle.bundle import Bundle, is_bundle, load
from privguard.bundle.private_folder import read_split
from privguard.data import Dataset, load_split
from privguard.data.names import listed
from privguard.errors import InputError
from privguard.experiment.estimator_target import estimator_target
from privguard.experiment.network_target import network_target
from privguard.experiment.target import Target, with_classes
from privguard.models.estimators import check_classifier
from privguard.models.factories import import_object
from privguard.models.loading import load_model_file
from privguard.paths import shareable
from privguard.settings.audit import AuditSettings
from privguard.verdict.artifact import bundle_folder

_RECIPE = ("epochs", "batch_size", "lr", "optimizer", "weight_decay")


def open_target(settings: AuditSettings) -> Target:
    found, path = settings.target, None
    if found is None:
        raise InputError(
            "Name the model to audit (target, in a config file), or give its saved outputs with --predictions."
        )
    if isinstance(found, str | PathLike):
        path, trusted = Path(found), settings.trust_pickle
        found = (
            load(path, model=settings.model, trust_pickle=trusted)
            if is_bundle(path)
            else load_model_file(path, trusted)
        )
    if isinstance(found, Bundle):
        _refuse(settings, [*_RECIPE, "augment", "train_fn", "classes"], "A bundle's references follow its own recipe")
        if path and settings.members is None and settings.non_members is None:
            return _bundle_target(found, *read_split(bundle_folder(path)))
        return _bundle_target(found, *_records(settings, found.manifest.label))
    if isinstance(found, nn.Module | Mapping):
        target = network_target(found, settings, *_records(settings))
    elif hasattr(found, "fit"):
        check_classifier(found)
        _refuse(settings, [*_RECIPE, "augment", "model"], "An estimator's references are its clones")
        target = estimator_target(
            found, *_records(settings), settings.classes, isinstance(settings.members, str | PathLike)
        )
    else:
        raise InputError(
            f"A {type(found).__name__} is not an estimator, a torch module or a bundle. Use --predictions."
        )
    if settings.train_fn is None:
        return target
    _refuse(settings, _RECIPE, "--train-fn trains the references")
    train_fn = import_object(settings.train_fn) if isinstance(settings.train_fn, str) else settings.train_fn
    return replace(target, model=replace(target.model, train_fn=train_fn))


def _refuse(settings: AuditSettings, options: Sequence[str], why: str) -> None:
    if given := sorted(settings.model_fields_set.intersection(options)):
        raise InputError(f"{why}, so --{given[0].replace('_', '-')} does not apply.")


def _records(settings: AuditSettings, label: str | None = None) -> tuple[Dataset, np.ndarray]:
    if settings.members is None or settings.non_members is None:
        raise InputError(
            "Give --members, the records that the model trained on, and --non-members, records that it did not."
        )
    reading = settings.reading()
    reading["label"] = settings.label or label
    return load_split(settings.members, settings.non_members, **reading)


def _bundle_target(bundle: Bundle, dataset: Dataset, member: np.ndarray) -> Target:
    manifest = bundle.manifest
    dataset = with_classes(dataset, member, manifest.classes)
    if unknown := dataset.classes[len(manifest.classes) :]:
        raise InputError(f"The bundle does not know the classes {listed(unknown)}.")
    return Target(
        shareable(manifest.model),
        bundle.trained,
        dataset,
        member,
        bundle.encode(dataset.features),
        bundle.architecture,
        recipe=manifest.recipe,
        stack=bundle.stack,
        states=bundle.states,
        privacy=manifest.privacy,
    )
