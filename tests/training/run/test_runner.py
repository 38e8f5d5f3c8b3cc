"""The cache."""

import errno
import os
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from torch import nn

import privguard
from privguard.errors import InputError
from privguard.experiment.workload import LearnerWorkload
from privguard.queries import Boundary, Plain
from privguard.training.job import Job
from privguard.training.recipe import EstimatorRecipe, NetworkRecipe
from privguard.training.run import runner
from privguard.training.run.cache import Cache
from privguard.training.run.runner import Runner
from tests.training.helpers import learner_of

PLAIN = Plain()
RECIPE = NetworkRecipe(size=60, epochs=2, batch_size=16, lr=0.01)
ESTIMATOR_RECIPE = EstimatorRecipe(size=60)
JOBS = [Job(np.arange(start, 120, 2), start) for start in range(4)]
FACTORY = """
from torch import nn
import shapes

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.drop, self.out = nn.Dropout(0.1), nn.Linear(72, classes)

    def forward(self, x):
        return self.out(self.drop(x.flatten(1))) * shapes.scale()

def make(num_classes):
    return Net(num_classes)
"""


@pytest.fixture
def store(tmp_path):
    return Cache.at(tmp_path / "cache")


@pytest.fixture
def factory(tmp_path, monkeypatch):
    """Writes a user's factory, and a neighbouring module that it uses."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source=FACTORY, scale=1):
        (tmp_path / "net.py").write_text(source)
        (tmp_path / "shapes.py").write_text(f"SCALE = {scale}\ndef scale():\n    return SCALE\n")
        sys.modules.pop("shapes", None)
        return f"{tmp_path / 'net.py'}:make"

    yield write
    sys.modules.pop("shapes", None)


def ask(corpus, store, source="mlp", recipe=RECIPE, jobs=JOBS, query=PLAIN, hidden=8, scheduler=None):
    """The answers, and how many models' worth of work they took."""
    done = []
    with Runner(LearnerWorkload(learner_of(source, (2, 6, 6), 3, hidden), corpus), store, scheduler) as running:
        replies = running.replies(recipe, jobs, [query], done.append)
    return np.stack([next(iter(own[query].values())) for own in replies]), round(sum(done))


def test_only_new_models_are_trained(corpus, store):
    fresh, _ = ask(corpus, None)
    assert ask(corpus, store, jobs=JOBS[:3])[1] == 3
    resumed, trained = ask(corpus, store)
    assert trained == 1
    np.testing.assert_allclose(resumed, fresh, atol=0 if corpus.device.type == "cpu" else 1e-4, rtol=0)


def test_a_new_query_reuses_the_weights(corpus, store):
    fresh, _ = ask(corpus, None, query=Boundary(4, 7))
    ask(corpus, store)
    rebuilt, trained = ask(corpus, store, query=Boundary(4, 7))
    assert trained == 0
    np.testing.assert_array_equal(rebuilt, fresh)


def test_every_ingredient_is_in_the_key(corpus, store, monkeypatch):
    one, nudged = JOBS[:1], corpus.features.copy()
    nudged[159, 0, 0, 0] += 1e-3
    assert [ask(corpus, store, jobs=one)[1] for _ in range(2)] == [1, 0]
    changes = {
        "data": {"corpus": replace(corpus, features=nudged)},
        "labels": {"corpus": replace(corpus, labels=np.roll(corpus.labels, 1))},
        "validation": {"corpus": replace(corpus, validation=corpus.validation[1:])},
        "membership": {"jobs": [Job(one[0].members[1:], 0)]},
        "seed": {"jobs": [Job(one[0].members, 9)]},
        "model": {"source": "logistic"},
        "width": {"hidden": 9},
        "epochs": {"recipe": RECIPE.but(epochs=3)},
        "dropout": {"recipe": RECIPE.but(dropout=0.5)},
    }
    for name, change in changes.items():
        assert ask(**{"corpus": corpus, "store": store, "jobs": one} | change)[1] == 1, name
    monkeypatch.setattr(runner, "version", lambda name: "99")
    monkeypatch.setattr(runner, "_software", runner._software.__wrapped__)
    assert ask(corpus, store, jobs=one)[1] == 1


def test_all_of_privguards_code_is_in_the_key(monkeypatch):
    read = set()
    monkeypatch.setattr(Path, "read_bytes", lambda file: read.add(file) or b"")
    monkeypatch.setattr(runner, "source_digest", runner.source_digest.__wrapped__)
    runner._software.__wrapped__()
    assert read == set(Path(privguard.__file__).parent.rglob("*.py"))


def test_a_change_to_the_users_code_is_a_miss(corpus, store, factory):
    def trained(*given, **named):
        return ask(corpus, store, factory(*given, **named), jobs=JOBS[:1])[1]

    assert [trained(), trained()] == [1, 0]
    assert trained(FACTORY.replace("* shapes", "/ shapes")) == 1
    assert trained(scale=2) == 1
    assert trained() == 0


def test_an_estimators_settings_are_in_the_key(corpus, store):
    corpus = replace(corpus, features=corpus.features.reshape(160, -1))
    forests = [RandomForestClassifier(3, max_depth=depth) for depth in (2, 2, 3)]
    counts = [ask(corpus, store, forest, ESTIMATOR_RECIPE, JOBS[:1])[1] for forest in forests]
    assert counts == [1, 0, 1]


def test_a_users_training_function_is_never_cached(corpus, store):
    model = replace(learner_of("mlp", (2, 6, 6), 3), train_fn=lambda module, x, y: None)
    with Runner(LearnerWorkload(model, corpus), store) as running:
        running.replies(RECIPE, JOBS[:1], [PLAIN], lambda _: None)
    assert not store.files()


def test_what_cannot_be_fingerprinted_is_not_cached(corpus, store):
    def from_outside():
        return nn.Sequential(nn.Flatten(), nn.Dropout(float(os.environ.get("RATE", 0))), nn.Linear(72, 3))

    assert [ask(corpus, store, from_outside)[1] for _ in range(2)] == [4, 4]
    assert not store.files()


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "swapped"])
def test_a_damaged_entry_is_recomputed(damage, corpus, store):
    fresh, _ = ask(corpus, store)
    victim, other = [file for file in store.files() if ".plain." in file.name][:2]
    content = victim.read_bytes()
    flipped = content[:900] + bytes([content[900] ^ 1]) + content[901:]
    victim.write_bytes({"cut": content[:500], "flipped": flipped, "empty": b"", "swapped": other.read_bytes()}[damage])
    np.testing.assert_array_equal(ask(corpus, store)[0], fresh)  # from its weights
    assert victim.stat().st_size == len(content)
    for file in store.folder.glob(f"{victim.name[:64]}.*"):
        file.write_bytes(file.read_bytes()[:-9])
    again, trained = ask(corpus, store)
    assert trained == 1
    np.testing.assert_array_equal(again, fresh)


def test_the_cache_is_private_and_clearing_spares_other_files(corpus, store, run):
    ask(corpus, store, query=Boundary(4, 7))
    (store.folder / "mine.txt").write_text("keep")
    assert all(not place.stat().st_mode & 0o077 for place in (store.folder, *store.files()))
    assert "4 models" in run("cache", "--cache-dir", store.folder.parent)[1]
    assert run("cache", "--clear", "--cache-dir", store.folder.parent)[0] == 0
    assert {file.name for file in store.folder.iterdir()} <= {"mine.txt", ".gitignore"}
    assert (store.folder / "mine.txt").exists()


def test_a_full_disk_is_named(corpus, store, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(np, "save", full)
    with pytest.raises(InputError, match="No space left"):
        ask(corpus, store)
    assert not store.files()


def test_two_runs_share_a_cache(corpus, store):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: ask(corpus, store)[0], range(2))
    np.testing.assert_array_equal(first, second)
    assert ask(corpus, store)[1] == 0
    assert all(zipfile.ZipFile(file).testzip() is None for file in store.files())
