"""One test for each way in which DP-SGD can silently lose its guarantee."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.training.batches import epochs
from privguard.training.job import Job
from privguard.training.recipe import NetworkRecipe
from tests.training.helpers import (
    SHAPE,
    classes,
    learner_of,
    one_step,
    trained,
    weights,
)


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
        corpus, labels=(np.arange(160) % 7 == 0).astype(int), task=classes(2)
    )  # unbalanced, so a weighted mean would show
    without, extended = (
        weights(trained(source, corpus, one_step(label_smoothing=0.1), range(count), fast)) for count in (21, 22)
    )
    assert (extended - without).norm().item() == pytest.approx(0.01, rel=0.01)


def test_an_augmented_record_is_clipped_once(corpus):
    without, extended = (weights(trained("cnn", corpus, one_step(augment=True), members)) for members in ([], [5]))
    assert (extended - without).norm().item() == pytest.approx(0.01, rel=0.01)


@pytest.mark.parametrize(("source", "fast"), PATHS[:4])
def test_non_members_have_no_influence(source, fast, corpus):
    recipe, poisoned = one_step(rate=0.3, steps=6), corpus.features.copy()
    poisoned[40:] = 9
    a, b = (
        weights(trained(source, records, recipe, range(40), fast))
        for records in (corpus, replace(corpus, features=poisoned))
    )
    assert torch.equal(a, b)


@pytest.mark.parametrize(("source", "fast"), PATHS[:4])
@pytest.mark.parametrize("seed", [0, None])
def test_an_empty_batch_is_a_noisy_counted_step(source, fast, seed, corpus, monkeypatch):
    monkeypatch.setattr(Job, "torch_seed", lambda self, purpose: 0)
    recipe = one_step(noise=2, clip=0.5, rate=0.5, steps=9)
    start = weights(learner_of(source, SHAPE, 3, 8).build(recipe, Job(np.arange(0), 0), corpus.device))
    assert (weights(trained(source, corpus, recipe, [], fast, seed)) - start).std().item() == pytest.approx(3, rel=0.12)


def test_weight_decay_is_not_clipped_away(corpus):
    plain, decayed = (
        weights(trained("mlp", corpus, one_step(noise=1e-9, clip=1e-9, weight_decay=decay), range(9)))
        for decay in (0, 0.25)
    )
    torch.testing.assert_close(decayed, 0.75 * plain)


def test_a_batch_taken_in_parts_is_one_step(corpus, monkeypatch):
    whole = weights(trained("mlp", corpus, one_step(), range(20)))
    monkeypatch.setattr("privguard.training.dp.optimizer._PER_RECORD_VALUES", 2000)
    torch.testing.assert_close(weights(trained("mlp", corpus, one_step(), range(20))), whole)


def test_the_trained_module_is_plain_and_keeps_no_gradients(corpus):
    module = trained("cnn", corpus, one_step(), range(9))
    assert module.state_dict().keys() == learner_of("cnn", SHAPE, 3, 8).sample.state_dict().keys()
    for parameter in module.parameters():
        assert parameter.grad is None
        assert not hasattr(parameter, "grad_sample") and not hasattr(parameter, "summed_grad")
    assert not any(part._forward_hooks or part._backward_hooks for part in module.modules())


def test_a_released_models_noise_and_batches_owe_nothing_to_any_seed(corpus, monkeypatch):
    monkeypatch.setattr(Job, "torch_seed", lambda self, purpose: 0)
    first, second = (weights(trained("mlp", corpus, one_step(clip=1), [], seed=None)) for _ in range(2))
    assert (first - second).std().item() == pytest.approx(math.sqrt(2), rel=0.15)
    first, second = (next(epochs(one_step(rate=0.5), Job(np.arange(200), None)))[0] for _ in range(2))
    assert set(first) != set(second)


def test_relaxloss_is_refused_under_dp_because_it_couples_records():
    with pytest.raises(InputError, match="guarantee"):
        parse_defenses(["relaxloss+dp-sgd:noise_multiplier=1"])[0].change_recipe(
            NetworkRecipe(size=99, epochs=1, batch_size=9, lr=1)
        )
