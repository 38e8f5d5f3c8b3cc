"""A user's module gets the same inputs from every command, and references that know none of its members."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_classification
from torch import nn

import privguard
from privguard.training.modules import seeded
from tests.builders import objections

pytestmark = pytest.mark.usefixtures("one_core")  # so that the spy is in this process

RNG = np.random.default_rng(0)
Y = np.arange(300) % 2
SEEN = []


class Spy(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x):
        outputs = self.body(x)
        SEEN.append(x.detach().numpy().copy())
        return outputs


def shifted(*shape, scale=1):
    return scale * (RNG.random((300, *shape)) + Y.reshape(-1, *[1] * len(shape)))


TOKENS = shifted(6, scale=10).astype(int)
SEQUENCES = shifted(5, 3, scale=20)
PHOTOS = shifted(6, 6, 3, scale=127).astype(np.uint8)
TABLE = pd.DataFrame(shifted(3, scale=50), columns=list("abc"))
# what the user gives, the module, and what it must be shown
CASES = {
    "token ids": (TOKENS, lambda: Spy(nn.Embedding(20, 2), nn.Flatten(), nn.Linear(12, 2)), TOKENS),
    "sequences": (SEQUENCES, lambda: Spy(nn.Linear(3, 2), nn.Flatten(), nn.Linear(10, 2)), np.float32(SEQUENCES)),
    "table": (TABLE, lambda: Spy(nn.Linear(3, 2)), np.float32(TABLE)),
    "flattened photos": (PHOTOS, lambda: Spy(nn.Flatten(), nn.Linear(108, 2)), PHOTOS / np.float32(255)),
    "convolved photos": (
        PHOTOS,
        lambda: Spy(nn.Conv2d(3, 2, 6), nn.Flatten()),
        PHOTOS.transpose(0, 3, 1, 2) / np.float32(255),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_every_command_shows_a_module_the_records_as_they_are(case, tmp_path):
    x, factory, expected = CASES[case]
    recipe = {"epochs": 15, "lr": 0.01, "progress": False}
    attacks = {"models": 4, "attack": "loss", "no_cache": True}
    sides = (x[:200], Y[:200]), (x[200:], Y[200:])
    commands = [
        lambda: privguard.compare(x, Y, model=factory, defense="none", **recipe, **attacks),
        lambda: privguard.train(x, Y, model=factory, out=tmp_path, **recipe),
        lambda: privguard.audit(tmp_path, model=factory, progress=False, **attacks),
        lambda: privguard.audit(privguard.load(tmp_path, model=factory).model, *sides, **recipe, **attacks),
        lambda: privguard.load(tmp_path, model=factory).predict(x),
    ]
    for command in commands:
        SEEN.clear()
        command()
        assert {(batch.shape[1:], batch.dtype) for batch in SEEN} == {(expected.shape[1:], expected.dtype)}
        assert {row.tobytes() for row in expected} <= {row.tobytes() for batch in SEEN for row in batch}


def test_a_table_that_a_module_cannot_take_is_encoded_for_it_and_cannot_be_audited_raw(people):
    def factory(in_features):
        return nn.Linear(in_features, 2)

    table = people(600)
    bundle = privguard.train(table, label="income", model=factory, lr=0.01, progress=False)
    assert (bundle.predict(table) == table["income"]).mean() > 0.72
    with pytest.raises(privguard.InputError, match="job, town"):
        privguard.audit(bundle.model, table[:400], table[400:], label="income", progress=False)


def fitted(module, x, y, steps):
    optimizer = torch.optim.Adam([weight for weight in module.parameters() if weight.requires_grad], 0.01)
    for _ in range(steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
    return module


@pytest.mark.parametrize("shaped_by", ["members", "others"])
def test_a_frozen_backbone_must_not_have_seen_the_members(shaped_by):
    x, y = make_classification(3000, 20, n_informative=8, flip_y=0.3, random_state=0)
    members, others, public = zip(np.split(np.float32(x), 3), np.split(y, 3), strict=True)
    with seeded(0, torch.device("cpu")):
        whole = nn.Sequential(nn.Linear(20, 128), nn.ReLU(), nn.Linear(128, 16), nn.ReLU(), nn.Linear(16, 2))
        backbone = fitted(whole, *(members if shaped_by == "members" else public), 200)[:4].requires_grad_(False)

        def factory():
            return nn.Sequential(deepcopy(backbone), nn.Linear(16, 2))

        target = fitted(factory(), *members, 100)
    options = {"models": 16, "epochs": 100, "batch_size": 1000, "lr": 0.01, "progress": False}
    options["attack"] = ["lira", "rmia", "joint"]
    with pytest.raises(privguard.InputError, match="frozen"):
        privguard.audit(target, members, others, **options)
    verdict = privguard.gate(privguard.audit(target, members, others, model=factory, **options), max_tpr="10%")
    assert verdict.passed == (shaped_by == "others"), verdict
    assert ("failed check 'references know no members'" in objections(verdict)) == (shaped_by == "members")
