"""Guarantees add up over the releases that a bundle names."""

import numpy as np
import pandas as pd
import pytest
from opacus.accountants import PRVAccountant
from sklearn.linear_model import LogisticRegression

import privguard
from privguard.bundle.manifest import EarlierRelease
from privguard.bundle.series import composed_guarantee, distinct
from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.stats.f_dp import gaussian_epsilon
from privguard.training.dp.accountant import plan_for_noise, plan_mu, tpr_ceilings
from privguard.training.dp.composition import Composed
from privguard.training.recipe import NetworkRecipe, TreesRecipe

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(size=(2000, 3)), columns=list("abc"))
TABLE["y"] = (TABLE["a"] + 0.3 * RNG.logistic(size=2000) > 0).astype(int)
QUIET = {"label": "y", "public_classes": True, "progress": False, "no_cache": True}


@pytest.mark.parametrize("noise, rate, steps", [(1.0, 0.02, 300), (4.0, 0.125, 160)])
@pytest.mark.filterwarnings("ignore:Optimal order")
def test_composition_bounds_what_opacus_finds_for_all_the_steps_in_a_row(noise, rate, steps):
    composed = Composed.of([plan_mu(plan_for_noise(noise, rate, steps, 1, 1e-5))] * 10, 1e-5)
    accountant = PRVAccountant()
    accountant.history = [(noise, rate, 10 * steps)]
    exact = accountant.get_epsilon(1e-5)
    assert exact <= composed.epsilon < (1.1 if noise > 1 else 1.6) * exact
    assert composed.ceiling(0.01) >= tpr_ceilings(plan_for_noise(noise, rate, 10 * steps, 1, 1e-5), [0.01])[0]


@pytest.mark.parametrize("defense, recipe", [("dp-sgd", NetworkRecipe), ("dp-trees", TreesRecipe)])
def test_so_many_releases_just_use_up_their_budget(defense, recipe):
    def together(budget):
        [stack] = parse_defenses([f"{defense}:{budget}:releases=10"])
        return Composed.of([plan_mu(stack.change_recipe(recipe(size=5000)).privacy)] * 10, 1e-5)

    assert 2.85 < together("epsilon=3").epsilon <= 3
    assert 0.09 < together("tpr=10%").ceiling(0.01) <= 0.1


def release(name, **fields):
    return EarlierRelease(sha256=name, **{"epsilon": 3, "delta": 1e-5, "mu": 0.72, "unit": "record"} | fields)


def test_ten_releases_at_epsilon_three_do_not_read_as_three():
    claim = composed_guarantee([release(str(week)) for week in range(10)], [0.01])
    assert claim.epsilon == pytest.approx(gaussian_epsilon(0.72 * 10**0.5, 1e-5), rel=0.005)
    assert claim.epsilon > 11 and claim.ceiling["0.01"] > 0.47


@pytest.mark.parametrize("other", [EarlierRelease(sha256="b"), release("b", unit="person")])
def test_a_series_has_no_guarantee_unless_all_have_one_for_the_same_unit(other):
    assert composed_guarantee([other, release("a")], [0.01]) is None


def test_a_release_counts_once_however_it_is_named():
    named = [EarlierRelease(sha256="export"), release("a", export="export"), release("a", export="export")]
    assert len(distinct(named)) == 1
    assert len(distinct([EarlierRelease(sha256=None)] * 2)) == 2


def test_the_gate_holds_a_chain_of_bundles_to_their_sum(tmp_path):
    def week(number, **limits):
        previous = tmp_path / str(number - 1) if number > 1 else None
        options = {"defense": "dp-trees:epsilon=2:releases=2", "previous": previous, "out": tmp_path / str(number)}
        return privguard.train(TABLE, **QUIET | options | limits)

    week(1)
    assert week(2, max_epsilon=2, max_tpr="10%").verdict.basis == "proved"
    third = week(3)
    assert len(third.manifest.previous) == 2
    assert third.manifest.privacy.text.startswith("Together with the 2 releases before it, its epsilon is 2.5")
    report = privguard.audit(tmp_path / "3", models=0, attack="loss", progress=False, no_cache=True)
    assert report.series.alone.epsilon < 1.4 < 2.5 < report.point().epsilon
    verdict = privguard.gate(report, max_epsilon=2, max_tpr="3%")
    assert "over 3 releases" in str(verdict) and verdict.outcome == "fail"
    assert "Audit it again with --previous" in str(verdict)
    with pytest.raises(InputError, match="would replace the previous release"):
        week(3, previous=tmp_path / "3")


def test_a_private_release_can_follow_one_of_another_kind_with_no_guarantee():
    old = LogisticRegression().fit(TABLE[list("abc")], TABLE["y"])
    options = {"previous": old, "previous_members": TABLE, "max_epsilon": 8}
    verdict = privguard.train(TABLE, defense="dp-trees:epsilon=2", **QUIET | options).verdict
    assert verdict.outcome == "fail" and "together they have none" in str(verdict)
