"""Opening the model under audit, with its records in its own terms."""

from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from privguard.bundle.bundle import Bundle, is_bundle, open_bundle
from privguard.bundle.private_folder import read_split
from privguard.data import Dataset, load_split, take_rows
from privguard.data.identity import twins as find_twins
from privguard.data.readers.images import Sizing
from privguard.errors import InputError, blame
from privguard.evaluation.subgroups import named_column
from privguard.evaluation.utility import Scoring
from privguard.experiment.recipes import RECIPE_OPTIONS, pilot_within, plain_recipe
from privguard.experiment.setup import extraction_for
from privguard.experiment.workload import local_device
from privguard.game.given import split_units
from privguard.models import ModelSpec
from privguard.models.adoption import AuditedModel, adopt, adopt_fine_tuned, task_shown
from privguard.models.factories import find_function
from privguard.models.families import read_model
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.fine_tuned import is_fine_tuned, open_fine_tuned
from privguard.models.pretrained.tuning import is_pretrained
from privguard.paths import shareable
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings
from privguard.training.job import Corpus, Job
from privguard.training.recipe import Recipe
from privguard.training.user_function import UserFunction
from privguard.verdict.artifact import bundle_folder


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    model: AuditedModel
    records: Dataset  # as privguard reads them, for --by and the checks
    member: np.ndarray
    bundle: Bundle | None = None

    @cached_property
    def twins(self) -> np.ndarray:
        return find_twins(self.model.dataset)

    @cached_property
    def units(self) -> np.ndarray:
        return split_units(self.model.dataset, self.member, self.twins)

    def by(self, settings: AuditSettings) -> list[pd.Series]:
        return [named_column(self.records.features, column, "--by") for column in settings.by]

    def corpus(self, settings: AuditSettings) -> Corpus:
        model, nobody = self.model, np.zeros(0, int)
        device = local_device(settings)
        return Corpus(
            model.inputs, model.dataset.labels, model.predictor.task, nobody, device, groups=self.records.groups
        )

    def recipe(self, settings: AuditSettings, scoring: Scoring) -> Recipe:
        """That of a model which is no bundle."""
        learner, corpus = self.model.learner, self.corpus(settings)
        job = Job(np.flatnonzero(self.member), settings.seed)
        plain = plain_recipe(settings, learner, corpus, len(job.members))
        return learner.settled(corpus, plain, pilot_within(scoring, corpus, job, self.units))

    def take(self, rows: np.ndarray) -> "Target":
        model = replace(self.model, dataset=self.model.dataset.take(rows), inputs=take_rows(self.model.inputs, rows))
        return replace(self, model=model, records=self.records.take(rows), member=self.member[rows])


def open_target(settings: AuditSettings, progress: Progress) -> Target:
    found = settings.target
    if found is None:
        raise InputError(
            "Name the model to audit (target, in a config file), or give its saved outputs with --predictions."
        )
    path = Path(found) if isinstance(found, str | PathLike) else None
    extraction = extraction_for(settings, progress)
    if path and is_bundle(path):
        found = open_bundle(path, settings.model, settings.trust_pickle, extraction)
    elif path and is_fine_tuned(path):
        return _fine_tuned_target(path, settings, extraction)
    elif hasattr(found, "save_pretrained"):
        with TemporaryDirectory() as folder:
            found.save_pretrained(folder)
            return _fine_tuned_target(Path(folder), settings, extraction)
    elif path:
        found = read_model(path, settings.trust_pickle)
    return _bundle_target(found, path, settings) if isinstance(found, Bundle) else _model_target(found, settings)


def _train_fn(settings: AuditSettings) -> UserFunction | None:
    if train_fn := find_function(settings.train_fn, "train-fn"):
        settings.refuse(RECIPE_OPTIONS, "--train-fn trains the references")
    return train_fn


def _fine_tuned_target(folder: Path, settings: AuditSettings, extraction: Extraction) -> Target:
    train_fn = _train_fn(settings)
    tuned = open_fine_tuned(folder, settings.model, settings.tune, settings.max_tokens)
    task = settings.task or ("classification" if len(tuned.labels) > 1 else None)
    records, member = _records(settings, task, tuned.backbone.framing or False)
    model = adopt_fine_tuned(tuned, records, member, settings.classes, extraction)
    return Target(
        model.learner.name, replace(model, learner=replace(model.learner, train_fn=train_fn)), records, member
    )


def _model_target(trained: Any, settings: AuditSettings) -> Target:
    if is_pretrained(settings.model):
        raise InputError(f"With --model {settings.model}, audit the folder that save_pretrained wrote.")
    settings.refuse(["tune", "max_tokens"], "The model is not a fine-tuned folder")
    model_spec = None if settings.model is None else ModelSpec.of(settings.model, settings.hidden)
    train_fn = _train_fn(settings)
    records, member = _records(settings, settings.task or task_shown(trained, model_spec), shrink=False)
    dataset = replace(records, given=None) if settings.augment else records
    model = adopt(trained, model_spec, dataset, member, settings.classes, train_fn)
    rows = np.flatnonzero(member)
    persons = rows if records.groups is None else records.groups[rows]
    with blame(f"{model.learner.name} cannot score these records"):
        learner = model.learner.matched(model.predictor, take_rows(model.inputs, rows), persons)
    return Target(learner.name, replace(model, learner=learner), records, member)


def _bundle_target(bundle: Bundle, path: Path | None, settings: AuditSettings) -> Target:
    manifest, task = bundle.manifest, bundle.predictor.task.name
    refused = [
        *RECIPE_OPTIONS,
        "augment",
        "classes",
        "tune",
        "max_tokens",
        *([] if manifest.train_fn else ["train_fn"]),
    ]
    settings.refuse(refused, "A bundle's references follow its own recipe")
    settings.refuse(["later"], "A bundle is audited on the records that train held out")
    if manifest.train_fn and settings.train_fn is None:
        raise InputError("Your own function trained this bundle. Name it again with --train-fn, for the references.")
    if path and settings.members is None and settings.non_members is None:
        records, member = read_split(bundle_folder(path), task)
    elif settings.non_members is None:
        raise InputError("Give a bundle both --members and --non-members, or neither if its private/ folder is there.")
    else:
        records, member = _records(settings, task, bundle.sizing, manifest.label)
    model = bundle.adopted(records, member)
    model = replace(model, learner=replace(model.learner, train_fn=find_function(settings.train_fn, "train-fn")))
    return Target(shareable(manifest.model), model, records, member, bundle)


def _records(
    settings: AuditSettings, task: str | None, shrink: Sizing, label: str | None = None
) -> tuple[Dataset, np.ndarray]:
    if settings.members is None:
        raise InputError(
            "Give --members, the records that the model trained on, and --non-members, records that it did not."
        )
    reading: dict[str, Any] = settings.reading() | {"label": settings.label or label, "task": task}
    return load_split(settings.members, settings.non_members, shrink=shrink, **reading)
