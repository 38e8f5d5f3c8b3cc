import numpy as np
import pytest
import torch
from torch import nn

from privguard.inspection.equations.coins import solve
from privguard.inspection.sums import modules
from privguard.stats.roc import Roc
from privguard.tasks import Classification

TASK = Classification(tuple("abc"))


def records(count, shape=(40,)):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, *shape)).astype(np.float32), rng.integers(3, size=count)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_a_records_terms_are_the_gradient_of_its_log_odds(device, monkeypatch):
    monkeypatch.setattr(modules, "network_equations", lambda layers, signal, share: layers)
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 5), nn.ReLU(inplace=True), nn.Linear(5, 3))
    x, y = records(6, (1, 4, 4))
    (layers,) = modules.read_module(module.to(device), TASK, x, y, 0.5).parts
    for record in range(6):
        logits = module.cpu()(torch.from_numpy(x[record : record + 1]))[0]
        odds = logits[y[record]] - logits[np.arange(3) != y[record]].logsumexp(0)
        expected = torch.autograd.grad(odds, [module[2].weight, module[4].weight, *module[0].parameters()])
        expected = [*expected[:2], torch.cat([part.flatten() for part in expected[2:]])[None]]
        for (inputs, errors, _), gradient in zip(layers, expected, strict=True):
            np.testing.assert_allclose(np.outer(errors[record], inputs[record]), gradient, atol=1e-3)


@pytest.mark.parametrize("convolutional", [False, True])
def test_the_weights_give_members_away_and_say_nothing_of_other_records(convolutional):
    x, y = records(900)
    torch.manual_seed(0)
    first = (
        nn.Sequential(nn.Unflatten(1, (1, 40)), nn.Conv1d(1, 32, 40), nn.Flatten())
        if convolutional
        else nn.Linear(40, 32)
    )
    module = nn.Sequential(first, nn.Tanh(), nn.Linear(32, 3))
    optimizer = torch.optim.Adam(module.parameters(), 0.01, weight_decay=0.03)
    for _ in range(200):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(torch.from_numpy(x[:300])), torch.from_numpy(y[:300])).backward()
        optimizer.step()
    first_half = np.arange(600) < 300
    found, unrelated = (
        solve(modules.read_module(module, TASK, x[rows], y[rows], 0.5).parts[0])
        for rows in (slice(600), slice(300, 900))
    )
    assert Roc.of(found.refined, first_half).auc > 0.75
    assert Roc.of(unrelated.refined, first_half).auc == pytest.approx(0.5, abs=0.07)


def test_weights_that_are_too_many_to_read_are_named(monkeypatch):
    monkeypatch.setattr(modules, "_MOST_GRADIENTS", 10)
    module = nn.Sequential(nn.Conv2d(1, 3, 4), nn.Flatten(), nn.Linear(3, 3))
    reading = modules.read_module(module, TASK, *records(6, (1, 4, 4)), 0.5)
    assert reading.parts and "51 weights" in reading.unread


def test_weights_that_no_record_reaches_change_nothing(monkeypatch):
    monkeypatch.setattr(modules, "_BLOCK", 40)
    torch.manual_seed(0)
    large = nn.Sequential(nn.Embedding(50, 4), nn.Flatten(), nn.Linear(12, 3))
    small = nn.Sequential(nn.Embedding.from_pretrained(large[0].weight[:10], freeze=False), *large[1:])
    tokens, labels = np.random.default_rng(0).integers(10, size=(60, 3)), records(60)[1]
    ours, theirs = (solve(modules.read_module(one, TASK, tokens, labels, 0.5).parts[0]) for one in (large, small))
    np.testing.assert_allclose(ours.gaussian, theirs.gaussian, atol=1e-4)
