"""Which records `train` trains on, and which it holds out for the audit."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from privguard.bundle.private_folder import VALIDATION_SHARE
from privguard.data import Dataset, units
from privguard.data.columns import is_named_like_id, is_named_like_person
from privguard.data.copies import Twins
from privguard.data.dataset import CLASSIFICATION
from privguard.data.encoding.declared import Declared
from privguard.data.encoding.encoder import as_table
from privguard.data.identity import check_units
from privguard.data.names import listed
from privguard.data.readers.images import ImageForm, read_images
from privguard.errors import InputError
from privguard.settings.policy import Policy
from privguard.settings.train import TrainSettings
from privguard.stats.estimate import non_members_needed
from privguard.training.recipe import PrivacyPlan
from privguard.verdict.guarantee import ceiling_can_decide

_THUMBNAIL = ImageForm((32, 32), colour=True)
_ENOUGH_HELD_OUT = 1000  # records, to test a guarantee and to give a utility figure
_LEAST_HOLDOUT = 0.01


def public_view(dataset: Dataset, with_ids: bool) -> Dataset:
    """The records with nothing that one of them decides: as written, and with columns left out by name alone."""
    if not isinstance(dataset.features, pd.DataFrame):
        return dataset
    if dataset.is_language:  # its columns were chosen by name
        return replace(dataset, text=None)
    left_out = [name for name in dataset.features if name == dataset.group or (is_named_like_id(name) and not with_ids)]
    if len(left_out) == dataset.features.shape[1]:
        raise InputError(f"Every column is named like an identifier: {listed(left_out)}. Rename those that are not.")
    return replace(dataset.as_written(), left_out=tuple(left_out), text=None)


def as_thumbnails(dataset: Dataset, files: Sequence[Path]) -> Dataset:
    """A folder's images in a fixed form, so that none of them decides which others are twins."""
    return replace(dataset, features=read_images(files, _THUMBNAIL))


def drops_copies(settings: TrainSettings) -> bool:
    return settings.one_row_per_person and settings.group is None


def _check_persons(dataset: Dataset, settings: TrainSettings) -> None:
    if dataset.groups is None or (settings.group is None and dataset.group in dataset.dropped):
        return
    most = np.bincount(dataset.groups).max()
    # Without --group the column was guessed from its repeats, so one person could decide whether there is one.
    if settings.group is None or (most > 1 and not (settings.one_row_per_person or settings.samples_persons)):
        one_row = "" if dataset.is_language else " with --one-row-per-person"
        raise InputError(
            f"An epsilon protects one row, and people have up to {most} rows by '{dataset.group}', "
            f"so it gives no guarantee per person. Give --group {dataset.group}{one_row}, "
            f"or --drop {dataset.group} and no --group for a guarantee per row."
        )


def _check_copies(dataset: Dataset, settings: TrainSettings) -> None:
    twins = Twins(dataset)
    label = twins.copied_class()
    if label is None:
        return
    sizes = twins.sizes[twins.labels == label]
    # Copies may differ in these columns, which --one-row-per-person cannot tell by their names.
    fresh = [name for name in dataset.left_out if as_table(dataset.features)[name].nunique() > len(twins.sizes)]
    ids = [name for name in fresh if not is_named_like_id(name)]
    remedy = "Use --one-row-per-person"
    if settings.group is not None:
        remedy += " without --group"
    if ids:
        remedy += f", and --drop {listed(ids)},"
    part = f"the class '{dataset.classes[label]}'" if dataset.task == CLASSIFICATION else "the data"
    raise InputError(
        f"An epsilon protects one row, and {part} has {sizes.sum():,} rows but only "
        f"{len(sizes):,} different ones. Chance does not explain that: they look like copies, as oversampling leaves "
        f"them, so there is no guarantee per person. {remedy} to keep the first of each set of copies. "
        "If identical rows are different people, write distinct_people = true in a --schema-file."
    )


def first_rows(dataset: Dataset) -> np.ndarray:
    """Of each person or, where there are none, of each set of twins."""
    persons = units(dataset) if dataset.groups is None else dataset.groups
    return np.sort(np.unique(persons, return_index=True)[1])


def without_guessed_persons(dataset: Dataset, settings: TrainSettings) -> Dataset:
    """Any other dropped id is taken for persons by its cells, which must not decide a private model's hold-out."""
    title = dataset.group
    if settings.group is None and title and title in dataset.dropped and not is_named_like_person(title):
        return replace(dataset, group=None, groups=None)
    return dataset


def _dropped_persons(dataset: Dataset) -> np.ndarray | None:
    """[record]. Under a guarantee per row, a dropped id's name alone decides that its persons are held out whole.

    Twins are not joined to them, since one row could then join two persons.
    """
    if not any(map(is_named_like_person, dataset.dropped)):
        return None
    return np.arange(len(dataset)) if dataset.groups is None else dataset.groups


def guarantee_may_decide(policy: Policy) -> bool:
    """Whether every limit is one that a guarantee can meet with no measurement."""
    return ceiling_can_decide(policy) and not (
        policy.max_gain or policy.max_extraction or policy.min_accuracy or policy.min_utility is not None
    )


def _guarantee_decides(plan: PrivacyPlan, policy: Policy | None) -> bool:
    """With no limits given, a plan that was asked for a ceiling is taken to be judged by it."""
    from privguard.training.dp.accountant import tpr_ceilings  # Opacus is slow to import

    if policy is None:
        return plan.ceiling is not None
    [ceiling] = tpr_ceilings(plan, [policy.fpr])
    return guarantee_may_decide(policy) and ceiling <= min(policy.max_tpr or 1, policy.max_exposed_tpr or 1)


def private_holdout(plan: PrivacyPlan, records: float, settings: TrainSettings) -> float:
    """The share to hold out. It is small if neither the encoder nor the gate needs more. `records` is a noisy count."""
    if not plan.encoder_mu or "holdout" in settings.model_fields_set or not _guarantee_decides(plan, settings.limits()):
        return settings.holdout
    enough = max(_ENOUGH_HELD_OUT, 1.2 * non_members_needed(settings.headline_fpr))
    return min(max(enough / max(records, 1), _LEAST_HOLDOUT), settings.holdout)


def draw_coins(
    dataset: Dataset, private: bool, settings: TrainSettings, declared: Declared, rng: np.random.Generator
) -> np.ndarray:
    """[record]: one number from 0 to 1 for each unit, and infinity for a record that is not used."""
    if declared.distinct_people and drops_copies(settings):
        raise InputError("With distinct_people in the schema, --one-row-per-person needs --group to name the person.")
    if private:
        _check_persons(dataset, settings)
    compared = public_view(dataset, with_ids=False) if private else dataset
    is_per_row = private and settings.group is None
    compared = replace(compared, groups=None) if is_per_row else compared
    used = first_rows(compared) if settings.one_row_per_person else np.arange(len(dataset))
    if private and not declared.distinct_people:
        _check_copies(dataset.take(first_rows(compared) if settings.samples_persons else used), settings)
    owners = units(compared.take(used))
    check_units(owners, None if is_per_row else dataset.group)
    persons = _dropped_persons(dataset) if is_per_row else dataset.groups if settings.samples_persons else None
    if private and persons is not None:
        owners = pd.factorize(persons[used])[0]
        check_units(owners, dataset.group)
    draws = np.full(len(dataset), np.inf)
    draws[used] = rng.random(owners.max() + 1)[owners]
    return draws


def roles_of(draws: np.ndarray, holdout: float, validates: bool = False) -> np.ndarray:
    """member, non-member, validation or unused [record]"""
    edges = [holdout, holdout + (VALIDATION_SHARE if validates else 0), 1]
    roles = np.array(["non-member", "validation", "member", "unused"])[np.searchsorted(edges, draws)]
    if not (roles == "non-member").any():
        raise InputError("No record was held out for the audit. Raise --holdout.")
    return roles


def assign_roles(
    dataset: Dataset,
    private: bool,
    validates: bool,
    settings: TrainSettings,
    declared: Declared,
    rng: np.random.Generator,
) -> np.ndarray:
    return roles_of(draw_coins(dataset, private, settings, declared, rng), settings.holdout, validates)
