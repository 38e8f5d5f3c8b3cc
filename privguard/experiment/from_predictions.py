"""Evidence from saved outputs."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from privguard.attacks.membership.answers import log_probabilities
from privguard.data import Dataset, row_hashes, units
from privguard.data.columns import person_numbers
from privguard.data.predictions import Outputs, Predictions, read_predictions
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.experiment import checks, preparing
from privguard.experiment.grading import Evidence, check_sides, named_column
from privguard.experiment.suite import Service, Suite
from privguard.settings.audit import AuditSettings


def _logits(outputs: Outputs) -> list[np.ndarray]:
    if outputs.kind == "probabilities":
        return [log_probabilities(own) if np.isfinite(own).all() else own for own in outputs.values]
    # The log of a zero is a fair thing to have saved.
    return [
        log_probabilities(np.exp(own - own.max(axis=1, keepdims=True))) if np.isneginf(own).any() else own
        for own in outputs.values
    ]


def _pairs(member: np.ndarray) -> np.ndarray:
    """A number for each reference, shared by two whose training sets do not overlap."""
    pair = np.arange(len(member))
    for first, second in zip(*np.triu_indices(len(member), 1), strict=True):
        alone = (pair == pair[first]).sum() == (pair == pair[second]).sum() == 1
        if alone and not (member[first] & member[second]).any():
            pair[second] = pair[first]
    return pair


def _twins(saved: Predictions) -> np.ndarray:
    """The file has no features, so records count as identical when their labels and all models' outputs are."""
    hashes = saved.labels.astype(np.uint64)
    for values in (*saved.target.values, *(saved.references.values if saved.references else ())):
        hashes = hashes * np.uint64(1_000_003) + row_hashes(values.astype(np.float32))
    return pd.factorize(hashes)[0]


def from_predictions(settings: AuditSettings, path: Path) -> Evidence:
    """A model given beside the predictions is only hashed, so that the gate can tie the report to it."""
    if settings.members is not None or settings.non_members is not None:
        raise InputError("--predictions says who is a member. Leave out --members and --non-members.")
    if settings.target is not None and not (
        isinstance(settings.target, str | PathLike) and Path(settings.target).exists()
    ):
        raise InputError(f"Cannot find the model file {settings.target}, which the predictions are said to come from.")
    saved = read_predictions(path, settings.header, settings.decimal)
    member, coins = (saved.target.member[0], saved.references.member if saved.references else saved.target.member[:0])
    check_sides(member)
    groups = None if settings.group is None else person_numbers(named_column(saved.extras, settings.group, "--group"))
    dataset = Dataset(path.name, saved.target.values[0], saved.labels, saved.classes, groups=groups)
    preparing.check_answers(len(coins) + 1, dataset)
    pair, twins = _pairs(coins), _twins(saved)
    suite = Suite.choose(settings.attack, Stack(), coins, pair)
    if suite.probes:
        raise InputError("That attack puts its own queries to the model, so it cannot run on saved predictions.")
    # Many records with equal outputs are a model's coarseness, and not copies of one record.
    copies = np.where((np.bincount(twins)[twins] <= 4) & bool(len(coins)), twins, len(twins) + np.arange(len(twins)))
    owners = units(replace(dataset, features=copies[:, None]))
    target, *references = (
        Service({"logits": logits}, Stack(), {}, 0)
        for outputs in (saved.target, saved.references)
        if outputs
        for logits in _logits(outputs)
    )
    return Evidence(
        name=Path(settings.target).name if settings.target else "saved predictions",
        dataset=dataset,
        member=member,
        units=owners,
        target=target,
        references=references,
        reference_member=coins,
        pair=pair,
        suite=suite,
        checks=[
            checks.shared_records(twins, member),
            checks.same_distribution(lambda rows: np.zeros((len(rows), 1)), saved.labels, member, owners),
        ],
        by=[named_column(saved.extras, column, "--by") for column in settings.by],
    )
