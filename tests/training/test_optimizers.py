from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from privguard.training.optimizers import Optimizer, make_optimizer
from tests.training.helpers import JOBS, PLAIN, learner_of, quiet


@pytest.mark.parametrize(
    "changes", [{}, {"optimizer": "adamw"}, {"optimizer": "sgd"}, {"optimizer": "sgd", "momentum": 0}]
)
def test_a_divided_step_is_torchs_step_on_the_divided_gradient(changes):
    recipe = PLAIN.but(weight_decay=0.1, **changes)
    ours, theirs = ([nn.Parameter(torch.linspace(-1, 2, size)) for size in (37, 3)] for _ in range(2))
    optimizer = Optimizer(ours, recipe)
    oracle = make_optimizer(theirs, recipe)
    for step in range(5):
        for parameters, divisor in ((ours, 1), (theirs, 7)):
            parameters[0].grad = (parameters[0].detach() + step).sin() / divisor
            parameters[1].grad = parameters[1].detach().cos() / divisor if step % 2 else None
        optimizer.step(7)
        oracle.step()
    torch.testing.assert_close(ours, theirs)


def test_the_linear_schedule_rises_for_a_tenth_of_the_steps_and_then_falls_to_nothing():
    weight = nn.Parameter(torch.zeros(1))
    optimizer = Optimizer([weight], PLAIN.but(epochs=5, lr=1, optimizer="sgd", momentum=0, schedule="linear"))
    places = [0.0]
    for _ in range(20):
        weight.grad = -torch.ones(1)
        optimizer.step()
        places.append(weight.item())
    np.testing.assert_allclose(np.diff(places), [0.5, 1, *np.arange(18, 0, -1) / 18], atol=1e-5)


def test_early_stopping_keeps_the_epoch_with_the_lowest_validation_loss(corpus):
    model, recipe = learner_of("mlp", (2, 6, 6), 3), PLAIN.but(lr=0.01)
    corpus = replace(corpus, labels=np.roll(corpus.labels, 1))  # nothing to learn, so it soon overfits

    def loss(recipe):
        module = model.fit(corpus, recipe, JOBS[0], quiet).model
        return functional.cross_entropy(module(corpus.x[130:]), corpus.y[130:]).item()

    losses = [loss(recipe.but(epochs=count)) for count in range(1, 9)]
    assert np.argmin(losses) < 7
    assert loss(recipe.but(epochs=8, patience=8)) == pytest.approx(min(losses), rel=1e-4)
