"""Evidence from saved outputs."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from privguard.auditing import record_checks
from privguard.auditing.evidence import Evidence
from privguard.data import Dataset, row_hashes
from privguard.data.columns import person_numbers
from privguard.data.dataset import CLASSIFICATION, MULTILABEL, REGRESSION
from privguard.data.identity import label_bits
from privguard.data.readers.predictions import Predictions, read_predictions
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.evaluation.observations import Observations
from privguard.evaluation.subgroups import named_column, subgroups
from privguard.evaluation.suite import Suite
from privguard.evaluation.utility import Scoring
from privguard.experiment.size_limits import check_answers
from privguard.game.given import check_sides, given_game
from privguard.models.saved import SavedPredictor
from privguard.queries import Candidates, Plain, Replies
from privguard.settings.audit import AuditSettings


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
    hashes = label_bits(saved.labels)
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
    if isinstance(settings.label, list) or settings.task == MULTILABEL:
        raise InputError("Saved predictions hold one label for each record. To audit several, give the model itself.")
    settings.refuse(
        ["secret", "later", "previous", "previous_members"], "Saved predictions cannot be queried or trained again"
    )
    saved = read_predictions(path, settings.header, settings.decimal)
    member = saved.target.member[0]
    coins = saved.references.member if saved.references else saved.target.member[:0]
    check_sides(member)
    check_answers(len(coins) + 1, len(member), saved.target.values.shape[2])
    groups = None if settings.group is None else person_numbers(named_column(saved.extras, settings.group, "--group"))
    task = CLASSIFICATION if saved.classes else REGRESSION
    dataset = Dataset(path.name, saved.target.values[0], saved.labels, saved.classes, task=task, groups=groups)
    twins = _twins(saved)
    game = given_game(dataset, member, twins, coins, _pairs(coins), settings.seed)
    suite = Suite.choose(settings.attack, Stack(), game, learner=None, held=["answers"])

    predictors = SavedPredictor.each_of(saved.target, game.task)
    if saved.references:
        predictors += SavedPredictor.each_of(saved.references, game.task)
    records = Candidates(slice(None), saved.labels, int(member.sum()))
    replies: list[Replies] = [{Plain(): Plain().ask(model, records)} for model in predictors]
    labels_alone = replace(dataset, features=np.zeros((len(member), 1)))
    checks = [
        record_checks.shared_records(twins, member),
        record_checks.same_distribution(labels_alone, member, game.units),
    ]
    if groups is not None:
        checks.append(record_checks.shared_people(groups, member))
    by = [named_column(saved.extras, column, "--by") for column in settings.by]
    return Evidence(
        name=Path(settings.target).name if settings.target else "saved predictions",
        game=game,
        observations=Observations(replies),
        stack=Stack(),
        suite=suite,
        scoring=Scoring.choose(game.task, saved.labels, settings.metric, list(map(subgroups, by))),
        checks=checks,
        has_file=settings.target is not None,
        by=by,
    )
