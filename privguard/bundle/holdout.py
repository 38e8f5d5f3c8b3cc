"""Which records `train` trains on, and which it holds out for the audit."""

import numpy as np

from privguard.bundle.private_folder import VALIDATION_SHARE
from privguard.data import Dataset, units
from privguard.errors import InputError
from privguard.experiment.game import check_units
from privguard.settings.train import TrainSettings


def assign_roles(
    dataset: Dataset, private: bool, validates: bool, settings: TrainSettings, rng: np.random.Generator
) -> np.ndarray:
    """member, non-member, validation or unused [record], by a coin for each unit."""
    used = np.ones(len(dataset), bool)
    if settings.one_row_per_person:
        if dataset.groups is None:
            raise InputError("--one-row-per-person needs --group, the column that names the person.")
        used = np.isin(np.arange(len(dataset)), np.unique(dataset.groups, return_index=True)[1])
    elif private and dataset.groups is not None and np.bincount(dataset.groups).max() > 1:
        raise InputError(
            "dp-sgd protects one row, "
            f"and people have up to {np.bincount(dataset.groups).max()} rows by '{dataset.group}', "
            "so it gives no guarantee per person. Add --one-row-per-person, "
            f"or --drop {dataset.group} for a guarantee per row."
        )
    owners = units(dataset.take(np.flatnonzero(used)))
    check_units(owners)
    draws = np.full(len(dataset), np.inf)
    draws[used] = rng.random(owners.max() + 1)[owners]
    edges = [settings.holdout, settings.holdout + VALIDATION_SHARE * validates, 1]
    roles = np.array(["non-member", "validation", "member", "unused"])[np.searchsorted(edges, draws)]
    if not (roles == "non-member").any():
        raise InputError("No record was held out for the audit. Raise --holdout.")
    return roles
