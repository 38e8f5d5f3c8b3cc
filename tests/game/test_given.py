"""Twins are treated alike on both sides, and neither raise false alarms nor hide a leak."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import privguard
from privguard.data import load_split
from privguard.data.identity import twins
from privguard.game.given import given_game
from tests.builders import objections


def coarse(rows, singles, seed=0):
    """Records of a few common kinds, and a share of `singles` that are unique and have random labels."""
    rng = np.random.default_rng(seed)
    x = rng.geometric(0.6, (rows, 3)).astype(float)
    y = (x[:, 0] + rng.logistic(size=rows) > 2).astype(int)
    single = rng.random(rows) < singles
    x[single] += rng.random((single.sum(), 3))
    y[single] = rng.integers(2, size=single.sum())
    return x, y


def audit(model, x, y, members, **options):
    model.fit(x[:members], y[:members])
    return privguard.audit(model, (x[:members], y[:members]), (x[members:], y[members:]), progress=False, **options)


@pytest.mark.parametrize("singles", [0, 0.3, 0.8])
def test_which_records_are_graded_does_not_depend_on_which_side_is_which(singles):
    x, y = coarse(2000, singles)
    dataset, member = load_split((x[:1000], y[:1000]), (x[1000:], y[1000:]))
    none = np.zeros((0, 2000), bool)
    first, swapped = (given_game(dataset, side, twins(dataset), none, np.arange(0), 0) for side in (member, ~member))
    assert (first.typical == swapped.typical).all()


@pytest.mark.parametrize("singles", [0, 0.3, 0.8])
def test_a_safe_model_passes_with_its_true_accuracy_however_many_twins_there_are(singles):
    x, y = coarse(6000, singles)
    model = LogisticRegression()
    report = audit(model, x, y, 4000, attack=["lira", "rmia", "joint"])
    assert report.point().accuracy.value == pytest.approx(model.score(x[4000:], y[4000:]))
    verdict = privguard.gate(report, max_tpr="10%")
    assert verdict.passed, str(verdict)


@pytest.mark.parametrize(("rows", "singles"), [(6000, 0.2), (1500, 0.3), (3000, 0.8)])
def test_twins_do_not_hide_the_records_that_a_model_memorises(rows, singles):
    model = ExtraTreesClassifier(15, random_state=0)
    report = audit(model, *coarse(rows, singles), 2 * rows // 3, models=8, attack="lira")
    assert objections(privguard.gate(report, max_tpr="10%"))["TPR at 1% FPR, typical records"] == "fail"


def test_an_id_that_the_model_drops_does_not_hide_records_that_are_in_both_sets(people):
    table = people(900)
    table = pd.concat([table, table[:200]]).assign(ticket=np.arange(1100.0) / 7)
    columns = make_column_transformer(("passthrough", ["age", "savings"]))
    model = make_pipeline(columns, ExtraTreesClassifier(5, random_state=0))
    model.fit(table[:600].drop(columns="income"), table.income[:600])
    for others, faults in [(table[600:900], []), (table[600:], ["records in both sets"])]:
        report = privguard.audit(model, table[:600], others, label="income", models=4, attack="lira", progress=False)
        assert [check.name for check in report.checks if not check.passed] == faults
