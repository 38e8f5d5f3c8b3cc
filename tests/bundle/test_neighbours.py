"""A private bundle depends on a record only through the accounted mechanisms.

Each test trains with and without one odd record, under the same noise. If it is a member, no batch draws it. If the
encoder may read it, the mechanisms repeat the answers that they gave without it. Every byte of the two bundles must
then agree, unless the second is refused.
"""

import shutil
from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import privguard
from privguard.bundle import statistics
from privguard.data.encoding.encoder import noisy_center
from privguard.models.learners.networks import NetworkLearner
from privguard.models.learners.random_trees import TreesLearner
from privguard.training.dp.encoder import Mechanism
from tests.models.pretrained.conftest import bert, make_bert, vit  # noqa: F401

ROWS = 400
SGD = "dp-sgd:noise_multiplier=1:epochs=1:sample_rate=0.5"
ODD_CELLS = [0.5, -7, 1e30, "refused", None, "1,5", True, "2024-03-25", "w1 w2 w3 " * 300]
ODD_LABELS = ["other", "YES", None, 0.5]


class Replay:
    def __init__(self, patch):
        self.answers, self.replayed, self.odd_role = [], None, None
        seeded = np.random.default_rng
        patch.setattr(np.random, "default_rng", lambda seed=None: seeded(0 if seed is None else seed))
        patch.setattr("privguard.bundle.statistics._ENCODER_EPSILON", 30)  # so that few records suffice
        patch.setattr("privguard.bundle.holdout._ENOUGH_HELD_OUT", 40)
        patch.setattr("privguard.bundle.holdout.non_members_needed", lambda _: 0)
        patch.setattr("privguard.releasing.fitting.why_broken", lambda *_: None)  # and few steps
        patch.setattr(Mechanism, "noisy", self.answered(Mechanism.noisy))
        patch.setattr(Mechanism, "histogram", self.answered(Mechanism.histogram))
        patch.setattr("privguard.bundle.statistics.noisy_center", self.answered(noisy_center))
        patch.setattr(statistics, "draw_coins", self.dealt(statistics.draw_coins))
        for learner in (NetworkLearner, TreesLearner):
            patch.setattr(learner, "fit", self.undrawn(learner.fit))

    def answered(self, mechanism):
        def answer(*given):
            asked = mechanism, getattr(given[0], "sigma", None)
            if self.odd_role in self.read_roles:
                earlier, found = self.replayed.pop(0)
                assert asked == earlier
                return copy(found)
            before = len(self.answers)
            found = mechanism(*given)
            self.answers[before:] = [(asked, copy(found))] if self.odd_role is None else []
            return found

        return answer

    def dealt(self, draw_coins):
        def draws(*given):
            drawn = draw_coins(*given[:-1], np.random.default_rng(3))
            if self.odd_role is None:
                self.draws = drawn
            self.has_odd = len(drawn) > len(self.draws)  # a row with no label is left out
            return np.r_[0.9 if self.odd_role == "member" else 0, self.draws] if self.has_odd else self.draws

        return draws

    def undrawn(self, fit):
        def without_odd(learner, corpus, recipe, job, advance):
            return fit(learner, corpus, recipe, replace(job, members=job.members[job.members >= self.has_odd]), advance)

        return without_odd

    def accepted(self, usual, neighbours, **options):
        """How many of the `neighbours`, which have their odd record first, were trained on."""
        options = {"defense": SGD, "hidden": 8, "progress": False, "no_cache": True} | options
        if "tpr" not in options["defense"]:  # else a noisy count chooses it
            options["holdout"] = 0.5
        self.read_roles = ["non-member", "member"] if "dp-trees" in options["defense"] else ["non-member"]
        expected = privguard.train(usual, **options).files()
        count = 0
        for neighbour in neighbours:
            for self.odd_role in ("member", "non-member"):
                self.replayed = list(self.answers)
                try:
                    found = privguard.train(neighbour, **options).files()
                except privguard.InputError:
                    break
                assert found["bundle.json"].decode() == expected["bundle.json"].decode()
                assert found == expected
            else:
                count += 1
        return count


@pytest.fixture
def replay(monkeypatch):
    return Replay(monkeypatch)


class Wards(nn.Module):
    """It takes floats and integers alike."""

    def __init__(self):
        super().__init__()
        self.ward, self.head = nn.Embedding(5, 3), nn.Linear(5, 2)

    def forward(self, x):
        return self.head(torch.cat([self.ward(x[:, 0].long().clamp(0, 4)), x[:, 1:].float().tanh()], 1))


def unbiased(in_features, num_classes):
    """On blank records, its outputs pass for probabilities."""
    return nn.Sequential(nn.Flatten(), nn.Linear(in_features, num_classes, bias=False))


def wards():
    rng = np.random.default_rng(1)
    numbers = {
        "ward": rng.integers(5, size=ROWS),
        "age": rng.integers(18, 90, ROWS),
        "cost": rng.integers(1, 999, ROWS),
    }
    return pd.DataFrame(numbers | {"y": rng.choice(["no", "yes"], ROWS)})


def with_odd_rows(table, labels=ODD_LABELS):
    """Over the rows, every column meets every odd cell."""
    inputs = table.columns[:-1]
    rows = [dict(zip(inputs, np.roll(np.array(ODD_CELLS, object), -at), strict=False)) for at in range(len(ODD_CELLS))]
    rows = [row | {"y": table["y"][0]} for row in rows] + [dict(table.iloc[0]) | {"y": label} for label in labels]
    return [pd.concat([pd.DataFrame([row]), table], ignore_index=True) for row in rows]


def as_files(tables, folder):
    for table in tables:
        table.to_csv(folder / "table.csv", index=False)
        yield folder / "table.csv"


@pytest.mark.parametrize(("kind", "source"), [("hamp", "frame"), ("trees", "file"), ("module", "file")])
def test_tables(kind, source, replay, tmp_path):
    table, rng = wards(), np.random.default_rng(2)
    if kind != "module":
        table.insert(0, "job", rng.choice(["clerk", "cook"], ROWS))
        table.insert(0, "seen", pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D"))
        table.insert(0, "blank", np.nan)
    if kind == "trees":
        table["y"] = rng.normal(50, 9, ROWS)
    usual, neighbours = table, with_odd_rows(table, [1e30, None] if kind == "trees" else ODD_LABELS)
    if source == "file":
        table.to_csv(usual := tmp_path / "usual.csv", index=False)
        neighbours = as_files(neighbours, tmp_path)
    options = {
        "hamp": {"defense": f"{SGD}+hamp"},
        "trees": {"defense": "dp-trees:tpr=99%:trees=5"},
        "module": {"model": Wards},
    }[kind]
    assert replay.accepted(usual, neighbours, label="y", **options) >= len(ODD_CELLS) - 1


def with_odd_records(x, y, values):
    """As lists, so that the odd record decides the array's type."""
    return [([np.full(x.shape[1:], value), *x], [y[0], *y]) for value in values]


@pytest.mark.parametrize("model", ["mlp", Wards, unbiased])
def test_arrays(model, replay):
    table = wards()
    x, y = table.drop(columns="y").to_numpy(copy=True), table["y"].to_numpy()
    x[0] = 0
    assert replay.accepted((x, y), with_odd_records(x, y, [0, 0.5, -7, 1e30]), model=model) == 4


@pytest.mark.parametrize("highest", [1, 255])
@pytest.mark.parametrize("model", ["cnn", unbiased, "vit"])
def test_arrays_of_images(model, highest, replay, request):
    rng = np.random.default_rng(1)
    x, y = rng.integers(highest + 1, size=(ROWS // 2, 6, 6)), rng.integers(2, size=ROWS // 2)
    options = {"model": f"hf:{request.getfixturevalue('vit')}" if model == "vit" else model}
    neighbours = with_odd_records(x, y, [2, 256, -1, 0.5])
    assert replay.accepted((x, y), neighbours, **options) >= (0 if (model, highest) == ("vit", 1) else 3)


@pytest.mark.parametrize("model", ["logistic", unbiased, "vit"])
@pytest.mark.parametrize("sides", [(8, 8), (9, 7)])
def test_folders_of_images(model, sides, replay, request, tmp_path):
    """With two sizes in equal numbers, one more image would make either the commonest."""
    rng = np.random.default_rng(1)
    for index in range(120):
        (tmp_path / f"usual/{index % 2}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(sides[index % 2],) * 2, dtype=np.uint8)
        Image.fromarray(pixels).save(tmp_path / f"usual/{index % 2}/{index}.png")
    shutil.copytree(tmp_path / "usual", tmp_path / "odd")

    def neighbours():
        for mode, size in [("RGB", (7, 7)), ("I;16", (300, 20))]:
            Image.new(mode, size, 9).save(tmp_path / "odd/0/!.png")
            yield tmp_path / "odd"

    options = {"model": f"hf:{request.getfixturevalue('vit')}" if model == "vit" else model}
    assert replay.accepted(tmp_path / "usual", neighbours(), public_classes=True, **options) == 2


@pytest.mark.parametrize("tune", [None, "head", "all"])
def test_texts(tune, replay, messages, request):
    table = messages(120).rename(columns={"topic": "y"})
    options = {"model": f"hf:{request.getfixturevalue('bert')}", "tune": tune} if tune else {}
    odd = [pd.DataFrame({"message": [text], "y": table["y"][:1]}) for text in ("w1 " * 900, None, 7)]
    neighbours = [pd.concat([row, table], ignore_index=True) for row in odd]
    options |= {"label": "y", "public_classes": True, "defense": f"{SGD}+hamp"}
    assert replay.accepted(table, neighbours, **options) == 3
