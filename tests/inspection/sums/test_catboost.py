import numpy as np
import pytest

from privguard.frameworks.ensembles import ensemble_of
from privguard.inspection.equations.coins import solve
from privguard.inspection.equations.misfit import misfits, sketch
from privguard.inspection.equations.split_points import log_ratios
from privguard.inspection.split_points import read_split_points
from privguard.models.trees.strip import stripped
from privguard.stats.roc import Roc
from tests.catboost_models import COUNT, MEMBER, READ, TABLES, WITH_TABLES, fitted, records, sums_of


def tpr(equations):
    return Roc.of(solve(equations).refined, MEMBER).tpr(0.01)


def residuals(equations, member):
    return equations.sums - equations.terms.apply(member[:, None].astype(float))[:, 0]


@pytest.mark.parametrize(("classes", "settings"), (READ | TABLES).values(), ids=READ | TABLES)
def test_the_equations_hold_for_the_members_and_for_no_others(classes, settings):
    x, y = records(classes)
    sums = sums_of(fitted(x, y, **settings), x, y)
    (equations,) = sums.parts
    assert np.abs(residuals(equations, MEMBER)).max() < 1e-3
    assert not misfits(sketch(equations, MEMBER.sum())[None], MEMBER)
    assert misfits(sketch(equations, MEMBER.sum())[None], np.roll(MEMBER, 1))
    assert ("one_hot_max_size" in (sums.unread or "")) if "one_hot_max_size" in settings else sums.unread is None


@pytest.mark.parametrize("name", ["binary", "ten steps", "three classes", "regression", "tables"])
def test_it_finds_the_members_and_nothing_in_a_model_of_other_records(name):
    classes, settings = (READ | TABLES)[name]
    x, y = records(classes, towns=200)
    assert tpr(sums_of(fitted(x, y, 60, **settings), x, y).parts[0]) > 0.8
    assert tpr(sums_of(fitted(*records(classes, seed=1, towns=200), **settings), x, y).parts[0]) < 0.06


@pytest.mark.parametrize("name", READ)
def test_a_stripped_model_is_read_with_about_the_noise_that_it_has(name):
    classes, settings = READ[name]
    x, y = records(classes)
    sums = sums_of(stripped(fitted(x, y, 50, **settings)), x, y)
    (equations,) = sums.parts
    claimed = equations.noise * equations.terms.squared_norms().sum() / len(equations.sums)
    assert 0.2 < np.mean(residuals(equations, MEMBER) ** 2) / claimed < 3
    assert sums.unread is None
    assert tpr(equations) > 0.3


def test_a_table_gives_away_the_label_of_a_category_that_one_person_has():
    x, y = records(towns=300)
    ensemble = ensemble_of(fitted(x, y, **WITH_TABLES))
    is_town = [{"cat_feature_index": 0, "combination_element": "cat_feature_value"}]
    tables = ensemble.tables(x)
    table, keys = next(found for found in tables if found[0].elements == is_town and found[0].kind == "Borders")
    counts = dict(zip(table.keys, table.counts.tolist(), strict=True))
    alone = np.flatnonzero(~x["town"].duplicated(keep=False))
    assert len(alone) > 30
    for at in alone:
        assert counts.get(keys[at]) == ([1 - y[at], y[at]] if MEMBER[at] else None)


def test_a_split_on_a_category_that_one_person_has_names_that_person():
    x, y = records()
    x["town"] = [f"person {number}" for number in range(COUNT)]
    model = fitted(x[["town"]], y, one_hot_max_size=COUNT, cat_features=["town"], l2_leaf_reg=1e6)
    found = read_split_points(stripped(model), x[["town"]], MEMBER.sum())
    named = sum(log_ratios(points, COUNT, 0.5) for points in found) > 3
    assert named.sum() > 20 and MEMBER[named].all()


@pytest.mark.parametrize(
    ("classes", "settings", "reason"),
    [
        (2, {"leaf_estimation_method": "Gradient"}, "leaf_estimation_method=Newton"),
        (2, {"langevin": True}, "langevin=False and model_shrink_rate=0"),
        (2, {"monotone_constraints": {"a": 1}}, "monotone"),
        (3, {"leaf_estimation_iterations": 2}, "leaf_estimation_iterations=1"),
        (3, {"loss_function": "MultiClassOneVsAll"}, "the losses"),
        (0, {"loss_function": "MAE"}, "the losses"),
        (2, {"custom_metric": ["Recall", "Precision"]}, "privguard strip"),
    ],
)
def test_what_cannot_be_read_is_named_and_the_counts_still_hold(classes, settings, reason):
    x, y = records(classes)
    sums = sums_of(fitted(x, y, **settings), x, y)
    assert reason in sums.unread
    assert np.abs(residuals(sums.parts[0], MEMBER)).max() < 1e-3


def test_a_model_of_texts_is_unread_but_its_borders_are_attacked():
    x, y = records()
    x["town"] += " in the north"
    model = fitted(x, y, cat_features=["code", "owner"], text_features=["town"])
    assert "texts" in sums_of(model, x, y).unread
    assert any(points.in_answers for points in read_split_points(model, x, MEMBER.sum()))
