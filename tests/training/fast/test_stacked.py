import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from privguard.defenses import parse_defenses
from privguard.training.fast.steps import chain_steps
from privguard.training.job import Corpus, Job
from privguard.training.run.cores import one_thread
from tests.training.helpers import (
    DP,
    JOBS,
    PLAIN,
    SPECS,
    assert_fast_path_agrees,
    classes,
    defended,
    learner_of,
    quiet,
    weights,
)


def deep(num_classes):
    return nn.Sequential(
        nn.Flatten(), nn.Linear(72, 9), nn.ReLU(), nn.Linear(9, 7), nn.ReLU(), nn.Dropout(0), nn.Linear(7, num_classes)
    )


class Own(nn.Module):
    """Its layers are declared in another order than they are used in."""

    def __init__(self, num_classes):
        super().__init__()
        self.out = nn.Linear(7, num_classes)
        self.norm = nn.LayerNorm(9)
        self.drop = nn.Dropout(0.2)
        self.first, self.second = nn.Linear(72, 9), nn.Linear(9, 7)

    def forward(self, x):
        x = self.drop(torch.tanh(self.norm(self.first(x.view(x.size(0), -1) * 2))))
        x = functional.leaky_relu(self.second(x), 0.3, inplace=True)
        return functional.log_softmax(self.out(functional.gelu(x)), dim=1)


class OwnConvolutions(nn.Module):
    """Nothing in it is square, and its first image has one channel."""

    def __init__(self, num_classes):
        super().__init__()
        self.first, self.second = nn.Conv2d(1, 3, (3, 2), (2, 1), (1, 0)), nn.Conv2d(3, 4, (2, 3), (1, 2), (0, 2))
        self.out = nn.Linear(16, num_classes)

    def forward(self, x):
        x = functional.avg_pool2d(self.first(x.reshape(len(x), 1, 12, 6)).tanh(), 2, 1)
        return self.out(functional.max_pool2d(functional.gelu(self.second(x)), 2, ceil_mode=True).flatten(1))


class Changed(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.change = change
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 2)

    def forward(self, x):
        return self.last(self.change(self, self.first(x)))


def counting(self, x):
    self.calls = getattr(self, "calls", 0) + 1
    return x if self.calls < 5 else -x


@pytest.mark.parametrize("source", ["logistic", "mlp", deep, Own, OwnConvolutions])
@pytest.mark.parametrize("spec", SPECS)
def test_it_agrees_with_the_general_trainer(source, spec, corpus):
    if source is OwnConvolutions and ("dropout" in spec or corpus.device.type == "cpu"):
        pytest.skip("it has no dropout layer, and on a CPU it trains by itself")
    assert_fast_path_agrees(source, spec, corpus)


@pytest.mark.parametrize("spec", ["none", DP, "dropout"])
@pytest.mark.parametrize(("hidden", "batch_size"), [(13, 16), (128, 64), (128, 300)])
def test_a_model_is_the_same_to_the_bit_whatever_it_is_stacked_with(spec, hidden, batch_size, corpus):
    if corpus.device.type == "cuda":
        pytest.skip("cuBLAS picks its kernels by the size of the stack")
    model = learner_of("mlp", (2, 6, 6), 3, hidden)
    plain = PLAIN.but(size=600, batch_size=batch_size, epochs=2)
    recipe = parse_defenses([spec.replace("=16", f"={batch_size}")])[0].change_recipe(plain)
    jobs = [Job(np.arange(count) % 130, count) for count in (500, 610, 700)]
    with one_thread():
        for job, stacked in zip(jobs, model.fit_together(corpus, recipe, jobs, quiet), strict=True):
            assert torch.equal(weights(model.fit_together(corpus, recipe, [job], quiet)[0]), weights(stacked))


@pytest.mark.parametrize(
    "layers",
    [
        [nn.Linear(4, 4), nn.Softmax(dim=0), nn.Linear(4, 2)],
        [nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2)],
        [nn.Linear(4, 4), nn.PReLU(), nn.Linear(4, 2)],
        [Changed(lambda _, x: x + x.relu())],
        [Changed(lambda _, x: x - x.mean())],
        [Changed(lambda _, x: x.detach())],
        [Changed(lambda _, x: x if x.sum() > 0 else x * 2)],
        [Changed(lambda _, x: x + torch.randn_like(x))],
        [Changed(lambda _, x: x.view(4, -1).view(-1, 4))],
        [Changed(counting)],
        [nn.Linear(4, 1), nn.Flatten(0)],
        [nn.Linear(4, 2, bias=False)],
        [nn.Linear(4, 2), nn.ReLU()],
        [nn.Linear(4, 1)],
        [nn.Linear(4, 4).requires_grad_(False), nn.ReLU(), nn.Linear(4, 2)],
        [shared := nn.Linear(4, 4), nn.ReLU(), shared],
    ],
)
def test_only_dense_chains_are_stacked(layers):
    assert chain_steps(nn.Sequential(*layers), (4,)) is None


def test_a_perceptron_with_no_flatten_is_stacked_only_on_flat_records():
    model = learner_of(lambda: nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2)), (2, 3), 4)
    assert len(chain_steps(model.sample, (3,))) == 3
    tokens = np.random.default_rng(0).normal(size=(130, 2, 3)).astype(np.float32)
    corpus = Corpus(tokens, np.arange(130) % 4, classes(4), np.arange(0), torch.device("cpu"))
    (together,) = model.fit_together(corpus, defended(DP), JOBS[:1], quiet)
    assert torch.equal(weights(together), weights(model.fit(corpus, defended(DP), JOBS[0], quiet)))


@pytest.mark.parametrize(
    "options", [{"dilation": 2}, {"groups": 2}, {"padding": "same"}, {"padding_mode": "reflect"}, {"bias": False}]
)
def test_only_plain_convolutions_are_stacked(options):
    def chain(**options):
        return nn.Sequential(nn.Conv2d(2, 2, 3, **options), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2))

    assert chain_steps(chain(), (2, 6, 6))
    assert chain_steps(chain(**options), (2, 6, 6)) is None
    assert chain_steps(chain(), (2, 60, 60)) is None


def test_watching_a_module_leaves_the_global_generator_alone():
    module = Changed(lambda _, x: x + torch.randn_like(x))
    before = torch.get_rng_state()
    assert chain_steps(module, (4,)) is None
    assert torch.equal(torch.get_rng_state(), before)
