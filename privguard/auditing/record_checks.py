"""Tests of an audit's records. Each guards against a fault that would make a leaky model look safe, or the reverse.

Each needs both a clear size and a small tail, so that an ordinary random split trips none.
"""

from collections.abc import Mapping

import numpy as np
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from privguard.data import Dataset
from privguard.data.encoding.sketch import MOST_RECORDS, as_numbers, sample
from privguard.data.names import listed
from privguard.evaluation.observations import Observations
from privguard.game.game import Game
from privguard.queries import Plain
from privguard.report.schema import Check
from privguard.stats.leakage import Trials
from privguard.stats.proportions import clopper_pearson

SAME_DISTRIBUTION = "same distribution"
SHARED_PEOPLE = "people in both sets"
TAIL = 0.0005


def shared_records(twins: np.ndarray, member: np.ndarray) -> Check:
    """Data with repeats has twins on both sides by chance, as often as one member has a twin among the others."""
    counts = np.bincount(twins[member], minlength=twins.max() + 1)
    shared = int((counts[twins[~member]] > 0).sum())
    outsiders = int((~member).sum())
    natural = clopper_pearson(int((counts[twins[member]] > 1).sum()), int(member.sum()), TAIL)[1]
    passed = clopper_pearson(shared, outsiders, TAIL)[0] <= natural * 1.25
    detail = f"{shared:,} of {outsiders:,} non-members are identical to a member."
    if not shared:
        detail = "No record is in both sets."
    elif passed:
        detail += " Repeats within the data explain that."
    else:
        detail += " That is more than repeats within the data explain. Split the data so that no record is in both."
    return Check(name="records in both sets", passed=passed, detail=detail)


def shared_people(groups: np.ndarray, member: np.ndarray) -> Check:
    shared = len(np.intersect1d(groups[member], groups[~member]))
    detail = "No person is in both sets."
    if shared:
        detail = (
            f"{shared:,} people have rows in both sets. Split by person or, for a split by time, add --later. "
            "Without --non-members, the recipe is audited on a split by person."
        )
    return Check(name=SHARED_PEOPLE, passed=not shared, detail=detail)


def known_values(unfamiliar: Mapping[str, int]) -> Check:
    """`unfamiliar` counts, by column, the members with a value that the model's encoders never saw."""
    detail = "No encoder of the model is given a member's value that it does not know."
    if unfamiliar:
        columns = listed(f"{column} ({count:,})" for column, count in unfamiliar.items())
        detail = (
            f"The model's encoders never saw some members' values, in: {columns}. So it is not being shown what it "
            "trained on. Give --members exactly as they were for training."
        )
    return Check(name="members known to the model", passed=not unfamiliar, detail=detail)


def all_rows_given(seen: float, members: int, game: Game, observations: Observations) -> list[Check]:
    """From the `rows_seen` of a model and of its references. Copies of a few people hide in every average."""
    theirs = np.array([observations.replies[at][Plain()]["rows"] for at in game.references])
    if not (seen and len(theirs) and theirs.all()):
        return []
    usual = theirs / game.member[game.references].sum(axis=1)
    excess = seen / members / usual.mean()
    passed = excess <= 1.02 + 4 * usual.std() / usual.mean() + 2 / np.sqrt(seen)
    detail = "Its file shows no more training rows than there are members."
    if not passed:
        detail = (
            f"Its file shows {excess:.2f} times as many training rows, or as much weight, as --members explains. Give "
            "all of its rows, with any copies, or repeat its weights and resampling in --train-fn."
        )
    return [Check(name="all training rows given", passed=bool(passed), detail=detail)]


def same_distribution(dataset: Dataset, member: np.ndarray, units: np.ndarray) -> Check:
    """An attack with no model: can the records alone tell the two sets apart?"""
    rows = np.union1d(sample(member, MOST_RECORDS // 2), sample(~member, MOST_RECORDS // 2))
    table = np.asarray(np.column_stack([as_numbers(dataset.take(rows)), dataset.labels[rows]]))
    truth = member[rows]
    half = (np.random.default_rng(0).random(units.max() + 1) < 0.5)[units[rows]]
    scores = np.zeros(len(rows))
    for side in (half, ~half):
        if truth[side].any() and not truth[side].all() and not side.all():
            trees = HistGradientBoostingClassifier(
                max_iter=30, max_leaf_nodes=8, learning_rate=0.2, early_stopping=False, random_state=0
            )
            with threadpool_limits(1, "openmp"):
                margins = trees.fit(table[side], truth[side]).decision_function(table[~side])
            scores[~side] = rankdata(margins) / (len(margins) + 1)
    auc = Trials(scores[None], truth[None], units[rows]).auc(TAIL)
    passed = auc.low <= 0.52
    detail = f"With no model, the records alone tell members from non-members with AUC {auc.value:.3f}"
    if passed:
        detail += ", which is near chance."
    else:
        detail += ". The attacks would measure that difference. Draw both sets from one source at random."
    return Check(name=SAME_DISTRIBUTION, passed=passed, detail=detail)
