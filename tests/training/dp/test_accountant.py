import math
from types import SimpleNamespace

import numpy as np
import pytest
from opacus.accountants import PRVAccountant, RDPAccountant
from scipy.stats import norm

from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.training.dp import accountant
from privguard.training.recipe import NetworkRecipe
from tests.training.helpers import (
    one_step,
)


def test_accounting_has_the_known_values():
    plan = accountant.plan_for_noise(2.15, 2048 / 60_000, 1160, 0.1, 1e-5)
    assert (plan.accountant, plan.epsilon) == ("prv", pytest.approx(2.377 + 0.01, abs=0.005))
    assert accountant.tpr_ceilings(plan, [0.01, 0.001]) == pytest.approx([0.04006, 0.00603], rel=0.02)


def test_a_full_batch_matches_the_gaussian_mechanisms_closed_form():
    plan = accountant.plan_for_noise(4, 1.0, 16, 1, 1e-5)
    assert accountant.gaussian_mu(plan.epsilon, 1e-5) == pytest.approx(1, rel=0.01)
    exact = norm.sf(norm.isf(0.01) - 1)
    assert exact <= accountant.tpr_ceilings(plan, [0.01])[0] <= 1.03 * exact


@pytest.mark.parametrize(("epsilon", "size"), [(0.05, 700), (1, 30), (8, 5000)])
def test_a_target_epsilon_is_spent_and_not_exceeded(epsilon, size):
    recipe = parse_defenses([f"dp-sgd:epsilon={epsilon}"])[0].change_recipe(
        NetworkRecipe(size=size, epochs=5, batch_size=9, lr=1)
    )
    plan = recipe.privacy
    assert plan.sample_rate * size == pytest.approx(recipe.batch_size)
    assert 0.97 * epsilon <= plan.epsilon <= epsilon
    oracle = PRVAccountant()
    oracle.history = [(plan.noise_multiplier, plan.sample_rate, plan.steps)]
    assert oracle.get_epsilon(plan.delta) <= plan.epsilon + 0.011


def test_low_noise_is_priced_by_the_accountant_that_can_answer():
    plan = accountant.plan_for_noise(0.1, 0.01, 100_000, 1, 1e-5)
    oracle = RDPAccountant()
    oracle.history = [(0.1, 0.01, 100_000)]
    assert (plan.accountant, plan.epsilon) == ("rdp", pytest.approx(oracle.get_epsilon(1e-5)))


@pytest.mark.parametrize("epsilon", [0, -1, math.inf, math.nan])
def test_a_meaningless_epsilon_is_refused(epsilon):
    with pytest.raises(InputError, match="epsilon"):
        parse_defenses([f"dp-sgd:epsilon={epsilon}"])
    with pytest.raises(InputError, match="epsilon"):
        accountant.plan_for_epsilon(epsilon, 0.1, 10, 1, 1e-5)


@pytest.mark.parametrize(
    ("noise", "rate", "steps", "delta"), [(0.7, 0.02, 300, 1e-6), (9, 0.3, 1, 1e-3), (2, 0.1, 90, 1e-10)]
)
def test_epsilon_is_opacuss_bound_or_just_above(noise, rate, steps, delta, monkeypatch):
    oracle = PRVAccountant()
    oracle.history = [(noise, rate, steps)]
    monkeypatch.setattr(np, "longdouble", np.float64)
    stated = accountant.plan_for_noise(noise, rate, steps, 1, delta).epsilon
    monkeypatch.setattr(np, "finfo", lambda kind: SimpleNamespace(eps=0))  # so that the oracle answers on any machine
    assert 0 <= stated - oracle.get_epsilon(delta) < 1e-3


@pytest.mark.parametrize("delta", [1e-2, 1e-7, 1e-11, 1e-13, 1e-18])
@pytest.mark.parametrize(("noise", "steps"), [(1, 1), (20, 400)])
def test_epsilon_is_never_below_the_gaussian_mechanisms(noise, steps, delta):
    epsilon = accountant.plan_for_noise(noise, 1.0, steps, 1, delta).epsilon
    assert 1 <= accountant.gaussian_mu(epsilon, delta) < 1.1


def test_a_fresh_plan_is_repriced_to_itself_without_accounting_again(monkeypatch):
    plan = accountant.plan_for_epsilon(2, 0.1, 50, 1.0, 1e-5)
    monkeypatch.delattr(accountant, "_profile")
    assert accountant.reprice(plan) == plan


@pytest.mark.parametrize("edit", [{"noise_multiplier": 1}, {"sample_rate": 0.2}, {"steps": 99}, {"delta": 1e-8}])
def test_an_edited_plan_is_repriced_from_its_own_values(edit):
    plan = accountant.plan_for_epsilon(2, 0.1, 50, 1.0, 1e-5)
    edited = accountant.reprice(plan.model_copy(update=edit))
    oracle = PRVAccountant()
    oracle.history = [(edited.noise_multiplier, edited.sample_rate, edited.steps)]
    assert edited.epsilon == pytest.approx(oracle.get_epsilon(edited.delta), rel=1e-3)
    assert edited.epsilon > edited.budget == 2


def test_a_plan_with_no_noise_has_no_price():
    with pytest.raises(InputError, match="noise_multiplier"):
        accountant.reprice(one_step().privacy.model_copy(update={"noise_multiplier": 0}))
