import pytest
import torch
from torch.nn import functional

from privguard.training.batches import epochs
from privguard.training.optimizers import make_optimizer
from tests.training.helpers import JOBS, PLAIN, learner_of, quiet, weights


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_general_trainer_agrees_with_a_plain_loop(optimizer, corpus):
    model, recipe = (
        learner_of("mlp", (2, 6, 6), 3),
        PLAIN.but(optimizer=optimizer, weight_decay=0.01, label_smoothing=0.2),
    )
    module = model.build(recipe, JOBS[0], corpus.device)
    stepper = make_optimizer(module.parameters(), recipe)
    for rows in (rows for epoch in epochs(recipe, JOBS[0]) for rows in epoch):
        stepper.zero_grad()
        functional.cross_entropy(module(corpus.x[rows]), corpus.y[rows], label_smoothing=0.2).backward()
        stepper.step()
    torch.testing.assert_close(weights(model.fit(corpus, recipe, JOBS[0], quiet)), weights(module), atol=1e-4, rtol=0)
