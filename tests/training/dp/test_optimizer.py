"""One test for each way in which DP-SGD through Opacus can silently lose its guarantee."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant, RDPAccountant
from scipy.stats import norm
from torch import nn

from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.models import resolve_model
from privguard.training.batches import epochs
from privguard.training.dp import accountant
from privguard.training.fleet import build_network, rehearse, train_one, train_together
from privguard.training.job import Job
from privguard.training.recipe import PrivacyPlan, Recipe

SHAPE = (2, 6, 6)


def one_step(noise=1.0, clip=0.01, rate=1.0, steps=1, **changes):
    """Plain SGD in which the weights move by exactly the noisy sum."""
    plan = PrivacyPlan(
        sample_rate=rate, steps=steps, noise_multiplier=noise, clip=clip, delta=1e-5, epsilon=1, accountant="prv"
    )
    return Recipe(size=1, epochs=1, batch_size=1, lr=rate, optimizer="sgd", momentum=0, privacy=plan, **changes)


def flat(module):
    return torch.cat([p.detach().reshape(-1) for p in module.parameters()]).cpu()


def trained(source, corpus, recipe, members, fast=False, seed=0):
    model, job = resolve_model(source, SHAPE, corpus.classes, 8), Job(np.array(members, dtype=int), seed)
    if fast:
        return train_together(model, corpus, recipe, [job], lambda _: None)[0].model
    return train_one(model, corpus, recipe, job, lambda _: None).model


def column_head():
    return nn.Sequential(nn.Flatten(), nn.Linear(72, 5), nn.ReLU(inplace=True), nn.Linear(5, 1))


def flat_head():
    return nn.Sequential(column_head(), nn.Flatten(0))


PATHS = [
    ("mlp", True),
    ("mlp", False),
    ("cnn", True),
    ("cnn", False),
    ("resnet", True),
    (column_head, True),
    (flat_head, True),
]


@pytest.mark.parametrize(("source", "fast"), PATHS)
def test_one_more_record_moves_the_sum_by_the_clip_norm_at_most(source, fast, corpus):
    corpus = replace(
        corpus, labels=(np.arange(160) % 7 == 0).astype(int), classes=2
    )  # unbalanced, so a weighted mean would show
    without, extended = (
        flat(trained(source, corpus, one_step(label_smoothing=0.1), range(count), fast)) for count in (21, 22)
    )
    assert (extended - without).norm().item() == pytest.approx(0.01, rel=0.01)


def test_an_augmented_record_is_clipped_once(corpus):
    without, extended = (flat(trained("cnn", corpus, one_step(augment=True), members)) for members in ([], [5]))
    assert (extended - without).norm().item() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(("source", "fast"), PATHS[:4])
def test_non_members_have_no_influence(source, fast, corpus):
    recipe, poisoned = one_step(rate=0.3, steps=6), corpus.features.copy()
    poisoned[40:] = 9
    a, b = (flat(trained(source, own, recipe, range(40), fast)) for own in (corpus, replace(corpus, features=poisoned)))
    assert torch.equal(a, b)


@pytest.mark.parametrize(("source", "fast"), PATHS[:4])
@pytest.mark.parametrize("seed", [0, None])
def test_an_empty_batch_is_a_noisy_counted_step(source, fast, seed, corpus, monkeypatch):
    monkeypatch.setattr(Job, "torch_seed", lambda self, purpose: 0)
    recipe = one_step(noise=2, clip=0.5, rate=0.5, steps=9)
    start = flat(build_network(resolve_model(source, SHAPE, 3, 8), recipe, Job(np.arange(0), 0), corpus.device))
    assert (flat(trained(source, corpus, recipe, [], fast, seed)) - start).std().item() == pytest.approx(3, rel=0.12)


def test_weight_decay_is_not_clipped_away(corpus):
    plain, decayed = (
        flat(trained("mlp", corpus, one_step(noise=1e-9, clip=1e-9, weight_decay=decay), range(9)))
        for decay in (0, 0.25)
    )
    torch.testing.assert_close(decayed, 0.75 * plain)


def test_batches_are_poisson_at_the_plans_rate_and_no_step_is_lost():
    recipe = one_step(rate=0.13, steps=1003).but(epochs=7)
    batches = [rows for epoch in epochs(recipe, Job(np.arange(100, 300), 0)) for rows in epoch]
    taken = np.array([np.isin(np.arange(100, 300), rows) for rows in batches])
    assert len(batches) == 1003
    assert taken.sum() == sum(map(len, batches))
    assert taken.mean() == pytest.approx(0.13, rel=0.02)
    assert taken.sum(axis=1).var() == pytest.approx(200 * 0.13 * 0.87, rel=0.15)
    assert taken.sum(axis=0).var() == pytest.approx(1003 * 0.13 * 0.87, rel=0.3)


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
        Recipe(size=size, epochs=5, batch_size=9, lr=1)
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


class Centred(nn.Module):
    def forward(self, x):
        return x - x.mean(dim=0)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(72))

    def forward(self, x):
        self.seen += x.detach().sum(dim=0) * self.training
        return x


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (lambda: nn.BatchNorm1d(72), "layer '1' .BatchNorm1d"),
        (lambda: nn.BatchNorm1d(72).requires_grad_(False), "even frozen"),
        (Centred, "rest of its batch"),
        (Remembers, "its '1.seen' records"),
    ],
)
def test_layers_that_mix_or_store_records_are_refused_by_name(layer, named, corpus):
    model = resolve_model(lambda: nn.Sequential(nn.Flatten(), layer(), nn.Linear(72, 3)), SHAPE, 3)
    with pytest.raises(InputError, match=named):
        rehearse(model, corpus, one_step())


def test_the_trained_module_is_plain_and_keeps_no_gradients(corpus):
    module = trained("cnn", corpus, one_step(), range(9))
    assert module.state_dict().keys() == resolve_model("cnn", SHAPE, 3, 8).sample.state_dict().keys()
    for parameter in module.parameters():
        assert parameter.grad is None
        assert not hasattr(parameter, "grad_sample") and not hasattr(parameter, "summed_grad")
    assert not any(part._forward_hooks or part._backward_hooks for part in module.modules())


def test_a_released_models_noise_and_batches_owe_nothing_to_any_seed(corpus, monkeypatch):
    monkeypatch.setattr(Job, "torch_seed", lambda self, purpose: 0)
    first, second = (flat(trained("mlp", corpus, one_step(clip=1), [], seed=None)) for _ in range(2))
    assert (first - second).std().item() == pytest.approx(math.sqrt(2), rel=0.15)
    first, second = (next(epochs(one_step(rate=0.5), Job(np.arange(200), None)))[0] for _ in range(2))
    assert set(first) != set(second)


def test_relaxloss_is_refused_under_dp_because_it_couples_records():
    with pytest.raises(InputError, match="guarantee"):
        parse_defenses(["relaxloss+dp-sgd:noise_multiplier=1"])[0].change_recipe(
            Recipe(size=99, epochs=1, batch_size=9, lr=1)
        )
