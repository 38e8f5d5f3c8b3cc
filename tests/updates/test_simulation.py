from copy import deepcopy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from privguard.tasks import Classification
from privguard.training.compression import Compression
from privguard.training.job import Corpus, Job
from privguard.training.modules import seeded
from privguard.training.recipe import NetworkRecipe, PrivacyPlan
from privguard.updates import dense
from privguard.updates.simulation import Updater

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


class Wrapped(nn.Module):
    """The same network, which the dense path does not recognise."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x)


def setting(device, size, **changes):
    rng, device = np.random.default_rng(0), torch.device(device)
    corpus = Corpus(
        rng.normal(size=(80, 30)).astype(np.float32),
        rng.integers(4, size=80),
        Classification(tuple("abcd")),
        np.arange(0),
        device,
    )
    with seeded(0, device):
        layers = nn.Linear(30, 16), nn.ReLU(), nn.Dropout(0), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 4)
    plain = NetworkRecipe(size=size, epochs=1, batch_size=64, lr=0.2, optimizer="sgd", momentum=0.0)
    jobs = [Job(rng.choice(80, size, replace=False), seed) for seed in range(4)]
    return Updater(corpus, plain.but(**changes)), nn.Sequential(*layers).to(device), jobs


def answers(updater, base, jobs):
    own = np.stack([job.members[:2] for job in jobs])
    return np.concatenate(list(updater.answers(base, jobs, updater.corpus.x[:9], own)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size, epochs, optimizer", [(1, 1, "sgd"), (10, 3, "sgd"), (40, 2, "sgd"), (10, 2, "adam")])
def test_equals_copying_the_model_for_each_update(device, size, epochs, optimizer):
    updater, base, jobs = setting(device, size, epochs=epochs, optimizer=optimizer, lr=0.05, weight_decay=0.1)
    x, y, untouched = updater.corpus.x, updater.corpus.y, deepcopy(base)
    for job, fast in zip(jobs, answers(updater, base, jobs), strict=True):
        model = deepcopy(untouched)
        step = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer](model.parameters(), 0.05, weight_decay=0.1)
        for _ in range(epochs):
            step.zero_grad()
            functional.cross_entropy(model(x[job.members]), y[job.members]).backward()
            step.step()
        queries = torch.cat([x[:9], x[job.members[:2]]])
        np.testing.assert_allclose(fast, model(queries).detach().cpu(), atol=2e-5)
        assert (model(queries) - untouched(queries)).abs().max() > 1e-3
    assert all(map(torch.equal, base.parameters(), untouched.parameters()))


def private(rate, steps):
    return PrivacyPlan(
        sample_rate=rate, steps=steps, noise_multiplier=0.5, clip=0.3, delta=1e-5, epsilon=9, accountant="rdp"
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"batch_size": 4, "epochs": 2, "label_smoothing": 0.2},
        {"dropout": 0.5, "batch_size": 4},
        {"target_loss": 5.0, "epochs": 2},
        {"privacy": private(1.0, 1)},
        {"privacy": private(0.15, 6), "epochs": 2, "weight_decay": 0.1},
    ],
    ids=["batches", "dropout", "relaxloss", "dp-sgd", "poisson"],
)
def test_equals_the_general_trainer_and_opacus(changes):
    updater, base, jobs = setting("cpu", 11, **changes)
    fast = answers(updater, base, jobs)
    np.testing.assert_allclose(fast, answers(updater, Wrapped(base), jobs), atol=2e-5)
    assert np.abs(fast - answers(*setting("cpu", 11))).max() > 1e-3


def test_holds_a_bounded_number_of_updates_at_once(monkeypatch):
    updater, base, jobs = setting("cpu", 10)
    whole = answers(updater, base, jobs * 25)
    monkeypatch.setitem(dense._VALUES, "cpu", 10_000)
    parts = list(updater.answers(base, jobs * 25, updater.corpus.x[:9], np.zeros((100, 0), int)))
    assert max(map(len, parts)) <= 10
    np.testing.assert_allclose(np.concatenate(parts), whole[:, :9], atol=1e-6)


def test_an_update_function_may_work_in_place_or_return_a_model():
    def in_place(model, x, y):
        step = torch.optim.SGD(model.parameters(), 0.2)
        functional.cross_entropy(model(x), y).backward()
        step.step()

    def returning(model, x, y):
        in_place(model := deepcopy(model), x, y)
        return model

    updater, base, jobs = setting("cpu", 10)
    for function in (in_place, returning):
        theirs = answers(Updater(updater.corpus, updater.recipe, function), base, jobs)
        np.testing.assert_allclose(theirs, answers(updater, base, jobs), atol=2e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("compression", [None, {"clip": 0.05, "noise": 0.01}, {"keep": 0.2}, {"bits": 3}])
def test_the_change_of_the_weights_is_that_of_the_model_that_answers(compression, device):
    updater, base, jobs = setting(device, 5, compression=compression and Compression(**compression))
    [changes], [general] = (updater.changes(model, jobs) for model in (base, Wrapped(base)))
    for at, served in enumerate(answers(updater, base, jobs)):
        weights = {name: weight + changes[name][at] for name, weight in base.named_parameters()}
        rebuilt = torch.func.functional_call(base, weights, updater.corpus.x[:9])
        np.testing.assert_allclose(served[:9], rebuilt.detach().cpu(), atol=2e-5)
    for name, change in changes.items():
        np.testing.assert_allclose(change.cpu(), general[f"inner.{name}"].cpu(), atol=2e-6)
