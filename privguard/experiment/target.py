"""Opening the model under audit, with its records in its own terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from privguard.bundle.bundle import Bundle, is_bundle, load
from privguard.bundle.private_folder import read_split
from privguard.data import Dataset, load_split, take_rows
from privguard.data.images import LONGEST_SIDE
from privguard.errors import InputError
from privguard.experiment.recipes import RECIPE_OPTIONS
from privguard.models import Blueprint
from privguard.models.adoption import Adopted, adopt
from privguard.models.factories import find_function
from privguard.models.families import read_model
from privguard.paths import shareable
from privguard.settings.audit import AuditSettings
from privguard.verdict.artifact import bundle_folder


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    model: Adopted
    records: Dataset  # as privguard reads them, for --by and the checks
    member: np.ndarray
    bundle: Bundle | None = None

    def take(self, rows: np.ndarray) -> "Target":
        model = replace(self.model, dataset=self.model.dataset.take(rows), inputs=take_rows(self.model.inputs, rows))
        return replace(self, model=model, records=self.records.take(rows), member=self.member[rows])


def open_target(settings: AuditSettings) -> Target:
    found = settings.target
    if found is None:
        raise InputError(
            "Name the model to audit (target, in a config file), or give its saved outputs with --predictions."
        )
    path = Path(found) if isinstance(found, str | PathLike) else None
    if path and is_bundle(path):
        found = load(path, model=settings.model, trust_pickle=settings.trust_pickle)
    elif path:
        found = read_model(path, settings.trust_pickle)
    return _bundle_target(found, path, settings) if isinstance(found, Bundle) else _model_target(found, settings)


def _model_target(trained: Any, settings: AuditSettings) -> Target:
    records, member = _records(settings, shrink=False)
    blueprint = None if settings.model is None else Blueprint.of(settings.model, settings.hidden)
    model = adopt(
        trained, blueprint, replace(records, given=None) if settings.augment else records, member, settings.classes
    )
    if train_fn := find_function(settings.train_fn, "train-fn"):
        _refuse(settings, RECIPE_OPTIONS, "--train-fn trains the references")
        model = replace(model, learner=replace(model.learner, train_fn=train_fn))
    return Target(model.learner.name, model, records, member)


def _bundle_target(bundle: Bundle, path: Path | None, settings: AuditSettings) -> Target:
    _refuse(
        settings, [*RECIPE_OPTIONS, "augment", "train_fn", "classes"], "A bundle's references follow its own recipe"
    )
    if path and settings.members is None and settings.non_members is None:
        records, member = read_split(bundle_folder(path))
    else:
        records, member = _records(settings, _took_shrunk_photos(bundle), bundle.manifest.label)
    return Target(shareable(bundle.manifest.model), bundle.adopted(records, member), records, member, bundle)


def _took_shrunk_photos(bundle: Bundle) -> bool:
    encoder = bundle.manifest.encoder
    return encoder is not None and max(encoder.shape) <= LONGEST_SIDE


def _refuse(settings: AuditSettings, options: Sequence[str], why: str) -> None:
    if given := sorted(settings.model_fields_set.intersection(options)):
        raise InputError(f"{why}, so --{given[0].replace('_', '-')} does not apply.")


def _records(settings: AuditSettings, shrink: bool, label: str | None = None) -> tuple[Dataset, np.ndarray]:
    if settings.members is None or settings.non_members is None:
        raise InputError(
            "Give --members, the records that the model trained on, and --non-members, records that it did not."
        )
    reading: dict[str, Any] = settings.reading() | {"label": settings.label or label}
    return load_split(settings.members, settings.non_members, shrink=shrink, **reading)
