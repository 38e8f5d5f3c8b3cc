"""What a training step asks of a GPU, counted on the pretend one. A wait leaves a real one idle."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn

from privguard.errors import InputError
from privguard.training.dp.optimizer import private_steps
from privguard.training.job import Corpus, Job
from tests import pretend_gpu
from tests.training.helpers import PLAIN, classes, learner_of, one_step, quiet

pytestmark = pytest.mark.cuda
SHAPE = (1, 8, 8)


@pytest.fixture(autouse=True)
def _only_pretended(request):
    if not request.config.pluginmanager.has_plugin("tests.pretend_gpu"):
        pytest.skip("only the pretend GPU counts")


def each_step(source, networks=1, private=False, **changes):
    """From two runs of one epoch, which differ by four steps."""
    images = np.random.default_rng(0).random((64, *SHAPE), np.float32)
    corpus = Corpus(images, np.arange(64) % 2, classes(2), np.arange(0), torch.device("cuda"))
    learner, jobs = learner_of(source, SHAPE, 2, 8), [Job(np.arange(64), seed) for seed in range(networks)]
    assert corpus.x.is_cuda and corpus.y.is_cuda
    runs = []
    for steps in (4, 8):
        recipe = one_step(rate=0.5, steps=steps) if private else PLAIN.but(epochs=1)
        pretend_gpu.counts.clear()
        learner.fit_together(corpus, recipe.but(size=64, batch_size=64 // steps, **changes), jobs, quiet)
        runs.append(Counter(pretend_gpu.counts))
    return {kind: (runs[1][kind] - runs[0][kind]) / 4 for kind in ("operations", "waits")}


@pytest.mark.parametrize("changes", [{}, {"dropout": 0.5}, {"private": True}, {"target_loss": 1.0}])
@pytest.mark.parametrize(("source", "most"), [("mlp", 70), ("cnn", 140)])
def test_a_stacks_step_has_no_wait_and_does_not_grow_with_the_stack(source, most, changes):
    few, many = (each_step(source, networks, **changes) for networks in (2, 12))
    assert few == many
    assert many["waits"] == 0 and 10 < many["operations"] < most


@pytest.mark.parametrize("changes", [{"augment": True}, {"augment": True, "private": True}])
def test_a_step_with_augmentation_has_no_wait(changes):
    step = each_step("cnn", **changes)
    assert step["waits"] == 0 < step["operations"]


def test_a_private_step_on_any_module_has_no_wait():
    def deep(layers):
        hidden = [layer for _ in range(layers) for layer in (nn.Linear(64, 64), nn.PReLU())]
        return lambda: nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 2))

    assert [each_step(deep(layers), private=True)["waits"] for layers in (1, 6)] == [0, 0]


def test_a_write_in_one_step_is_refused_though_the_next_step_undoes_it():
    class Blinks(nn.Linear):
        def __init__(self):
            super().__init__(2, 2)
            self.register_buffer("state", torch.zeros(1))

        def forward(self, x):
            self.state.copy_(1 - self.state)
            return super().forward(x)

    module, recipe = Blinks().to("cuda"), one_step(rate=0.5, steps=2)
    x = torch.ones(1, 2, device="cuda")
    stepper = private_steps(module, recipe, recipe.privacy, Job(np.arange(2), 0))
    with pytest.raises(InputError, match="'state' records the data"), stepper as step:
        for _ in range(2):
            step(x, x, lambda outputs, _: outputs.sum())
    assert module.state.item() == 0
