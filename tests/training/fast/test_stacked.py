import numpy as np
import pytest
import torch
from torch import nn

from privguard.defenses import parse_defenses
from privguard.training.fast.stacked import dense_layers
from privguard.training.job import Corpus, Job
from privguard.training.run.orders import one_thread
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


@pytest.mark.parametrize("source", ["logistic", "mlp", deep])
@pytest.mark.parametrize("spec", SPECS)
def test_it_agrees_with_the_general_trainer(source, spec, corpus):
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
        [nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)],
        [nn.Linear(4, 4), nn.Linear(4, 2)],
        [nn.Linear(4, 2, bias=False)],
        [nn.Linear(4, 2), nn.ReLU()],
        [nn.Linear(4, 1)],
        [nn.Linear(4, 4).requires_grad_(False), nn.ReLU(), nn.Linear(4, 2)],
        [shared := nn.Linear(4, 4), nn.ReLU(), shared],
    ],
)
def test_only_plain_perceptrons_are_stacked(layers):
    assert dense_layers(nn.Sequential(*layers), (4,)) is None


def test_a_perceptron_with_no_flatten_is_stacked_only_on_flat_records():
    model = learner_of(lambda: nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 2)), (2, 3), 4)
    assert len(dense_layers(model.sample, (3,))) == 2
    tokens = np.random.default_rng(0).normal(size=(130, 2, 3)).astype(np.float32)
    corpus = Corpus(tokens, np.arange(130) % 4, classes(4), np.arange(0), torch.device("cpu"))
    (together,) = model.fit_together(corpus, defended(DP), JOBS[:1], quiet)
    assert torch.equal(weights(together), weights(model.fit(corpus, defended(DP), JOBS[0], quiet)))
