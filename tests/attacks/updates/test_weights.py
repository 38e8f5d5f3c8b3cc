"""Reading single updates, which a plain loop makes of a network with random weights."""

from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.nn import functional

from privguard.attacks.updates.base import is_recovered, matched
from privguard.attacks.updates.evidence import Attacker, Clues, Contents, Delta, Kernel, Records, Seen, Shadows
from privguard.attacks.updates.inversion import Inversion
from privguard.attacks.updates.joint import joint_clues
from privguard.attacks.updates.view import View
from privguard.attacks.updates.weights.reading import read_records, read_suspects
from privguard.tasks import Classification
from privguard.training.modules import seeded

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
PIXELS, LABELS = load_digits(return_X_y=True)


def dense():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 64), nn.ReLU(inplace=True), nn.Linear(64, 10))


def convolutional():
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.Tanh(), nn.Flatten(), nn.Linear(288, 10))


def pooled():
    return nn.Sequential(nn.Conv2d(1, 8, 5), nn.Tanh(), nn.Conv2d(8, 4, 4), nn.Flatten(), nn.Linear(4, 10))


def with_no_dense_layer():
    return nn.Sequential(nn.Conv2d(1, 8, 3), nn.Tanh(), nn.Conv2d(8, 10, 6), nn.Flatten())


class Game:
    """Each update takes the first `size` of its suspects."""

    def __init__(self, make, size, device="cpu", updates=6, pixels=PIXELS):
        self.x = torch.tensor(pixels / 16, device=device).float().view(-1, 1, 8, 8)
        self.y = torch.tensor(LABELS, device=device)
        with seeded(0, torch.device(device)):
            base = make().to(device)
        self.view = View(base, Classification(tuple("0123456789")), self.x[-500:], size)
        self.rows = np.random.default_rng(0).permutation(1200)[: updates * 2 * size].reshape(updates, -1)
        self.members = self.rows[:, :size]
        self.is_member = np.tile(np.arange(2 * size) < size, updates)
        self.updated = [self.update(deepcopy(base), rows) for rows in self.members]
        self.changes = {
            name: torch.stack([model.get_parameter(name) - weight for model in self.updated]).detach()
            for name, weight in base.named_parameters()
        }

    def update(self, model, rows):
        functional.cross_entropy(model(self.x[rows]), self.y[rows]).backward()
        torch.optim.SGD(model.parameters(), 0.01).step()
        return model

    def read(self):
        with torch.no_grad():
            return read_records(self.view, self.changes, 80, torch.Generator(self.x.device).manual_seed(0))


NOISE = np.random.default_rng(0).random(PIXELS.shape)
BATCHES = {"no zeros": 16 * NOISE, "many zeros": 64 * (NOISE - 0.75).clip(min=0)}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", BATCHES)
def test_a_whole_batch_comes_back_though_no_unit_has_one_record_alone(kind, device):
    game = Game(dense, 8, device, pixels=BATCHES[kind])
    real, strangers = game.x[game.members].flatten(2), game.x[-500:].flatten(1)
    records = game.read()["records"]
    assert is_recovered(matched(records, real), real, strangers).float().mean() > 0.9
    assert is_recovered(matched(records.roll(1, 0), real), real, strangers).float().mean() < 0.1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [1, 3])
def test_a_dense_first_layer_gives_records_whole_with_their_labels(size, device):
    game = Game(dense, size, device)
    found = game.read()
    is_whole = torch.cdist(game.x[game.members].flatten(2), found["records"]).amin(dim=2) < 0.01
    assert is_whole.float().mean() > 0.85
    counts = functional.one_hot(game.y[game.members], 10).sum(dim=1)
    assert (found["classes"][..., 0] == counts)[is_whole.all(dim=1)].all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("make", [convolutional, pooled, with_no_dense_layer])
def test_a_record_is_recovered_from_any_module(make, device):
    game = Game(make, 1, device)
    found, real, strangers = game.read(), game.x[game.members].flatten(2), game.x[-500:].flatten(1)
    assert is_recovered(found["records"], real, strangers).all()
    assert is_recovered(found["records"].roll(1, 0), real, strangers).sum() <= 1
    assert torch.equal(found["classes"][..., 1].argmax(dim=1), game.y[game.members[:, 0]])


@pytest.mark.parametrize("make", [dense, convolutional])
def test_members_lie_in_the_span_of_a_layers_change(make):
    game = Game(make, 4)
    outside = read_suspects(game.view, game.changes, game.x[game.rows], game.y[game.rows])[..., 1].flatten()
    assert outside[game.is_member].max() < -8 < outside[~game.is_member].min()


def test_the_joint_solve_names_members_whose_own_losses_do_not():
    game = Game(dense, 30)
    with torch.no_grad():
        before = torch.stack([game.view.module(game.x[rows]).log_softmax(1) for rows in game.rows])
        after = [model(game.x[rows]).log_softmax(1) for model, rows in zip(game.updated, game.rows, strict=True)]
        change, labels = torch.stack(after) - before, game.y[game.rows]

        def auc(change):
            seen = Seen({}, Delta(before, change), labels, kernel=Kernel(game.view, game.x, game.rows))
            return roc_auc_score(game.is_member, joint_clues(seen)[..., 1].flatten())

        assert roc_auc_score(game.is_member, change.gather(2, labels[..., None]).flatten()) < 0.8
        assert auc(change) > 0.99
        assert auc(1e-3 * torch.randn(change.shape, generator=torch.Generator().manual_seed(0))) == pytest.approx(
            0.5, abs=0.08
        )


def test_noisy_pictures_of_the_right_records_are_not_given_up_for_a_blur():
    generator = torch.Generator().manual_seed(0)
    records = Records(torch.randn(400, 300, generator=generator), torch.arange(400) % 2, 2)
    contents = Contents(records, torch.arange(100).view(50, 2), np.zeros((50, 0), bool))
    noisy = contents.x() + 1.5 * torch.randn(50, 2, 300, generator=generator)
    seen = Seen({}, None, None, Clues(noisy, torch.full((50, 2), -1.5), None, None, None))
    fitted = Inversion().fit(Shadows(Attacker(records, 0), seen, contents, seen, contents))
    assert Inversion().errors(noisy, contents).mean() > 2 * records.x.var()
    assert torch.equal(matched(fitted.guess(seen), contents.x()), noisy)
