"""Opening the model under audit, with its records in its own terms."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from privguard.bundle.bundle import Bundle, is_bundle, open_bundle
from privguard.bundle.private_folder import VALIDATION_SHARE, read_split
from privguard.data import Dataset, take_rows
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.data.identity import exact_twins
from privguard.data.identity import twins as find_twins
from privguard.errors import InputError, blame
from privguard.evaluation.subgroups import named_column
from privguard.evaluation.utility import Scoring
from privguard.experiment.recipes import pilot_within, plain_recipe
from privguard.experiment.setup import extraction_for
from privguard.experiment.workload import local_device
from privguard.game.given import split_units
from privguard.models.adoption import AuditedModel, load_sides
from privguard.models.factories import find_function
from privguard.models.formats import adopt_model, read_model
from privguard.paths import shareable
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings
from privguard.training.job import Corpus, Job
from privguard.training.recipe import RECIPE_OPTIONS, Recipe
from privguard.verdict.artifact import bundle_folder


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    model: AuditedModel
    bundle: Bundle | None = None
    canaries: dict[str, np.ndarray] = field(default_factory=dict)  # by kind; they follow the real records
    originals: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # of which they are changed copies

    @property
    def records(self) -> Dataset:
        return self.model.records

    @property
    def member(self) -> np.ndarray:
        return self.model.member

    @cached_property
    def twins(self) -> np.ndarray:
        return self._apart_from_canaries(find_twins(self.model.dataset))

    @cached_property
    def identical(self) -> np.ndarray:
        return self._apart_from_canaries(exact_twins(self.model.dataset)) if self.model.dataset.text else self.twins

    def _apart_from_canaries(self, twins: np.ndarray) -> np.ndarray:
        real = len(twins) - sum(rows.sum() for rows in self.canaries.values())
        return np.r_[twins[:real], np.arange(real, len(twins))]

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
        if self.bundle:
            return self.bundle.manifest.recipe
        learner, corpus = self.model.learner, self.corpus(settings)
        job = Job(np.flatnonzero(self.member), settings.seed)
        plain = plain_recipe(settings, learner, corpus, len(job.members))
        return learner.settled(corpus, plain, pilot_within(scoring, corpus, job, self.units))

    def validation(self, seed: int) -> np.ndarray:
        """A mask of the records on which the references stop early, if the target did."""
        stops_early = self.bundle is not None and self.bundle.manifest.recipe.reads_validation
        draws = np.random.default_rng([seed, 3]).random(self.units.max() + 1)[self.units]
        return draws < (VALIDATION_SHARE if stops_early else 0)

    def reference_recipe(
        self, settings: AuditSettings, scoring: Scoring, share: float, validation: np.ndarray
    ) -> Recipe:
        """For models that train on that `share` of the records that are not for `validation`."""
        recipe = self.recipe(settings, scoring)
        count, persons = (~validation).sum(), self.records.groups
        if recipe.privacy and recipe.privacy.unit == "person" and persons is not None:
            count = len(np.unique(persons))
        return recipe.for_references(round(share * count))

    def take(self, rows: np.ndarray) -> "Target":
        return replace(self, model=self.model.take(rows))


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
    elif path:
        found = read_model(path, settings.trust_pickle)
    if isinstance(found, Bundle):
        return _bundle_target(found, path, settings)
    model = adopt_model(found, settings, extraction)
    rows = np.flatnonzero(model.member)
    persons = rows if model.records.groups is None else model.records.groups[rows]
    with blame(f"{model.learner.name} cannot score these records"):
        learner = model.learner.matched(model.predictor, take_rows(model.inputs, rows), persons)
    return Target(learner.name, replace(model, learner=learner))


def _bundle_target(bundle: Bundle, path: Path | None, settings: AuditSettings) -> Target:
    manifest, task = bundle.manifest, bundle.predictor.task.name
    refused = [
        *RECIPE_OPTIONS,
        "augment",
        "classes",
        "tune",
        "max_tokens",
        "loss_on",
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
        columns = {"text": manifest.text, "prompt": manifest.prompt} if task == LANGUAGE_MODEL else {}
        records, member = load_sides(
            settings.model_copy(update={"task": task} | columns), task, bundle.sizing, manifest.label
        )
    model = bundle.adopted(records, member)
    model = replace(model, learner=replace(model.learner, train_fn=find_function(settings.train_fn, "train-fn")))
    return Target(shareable(manifest.model), model, bundle)
