import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

import privguard
from privguard.cli import main

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ["PRIVGUARD_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command line, in a scratch folder. Returns the exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return exit.value.code, printed.err + printed.out

    return run


@pytest.fixture(scope="session")
def people():
    """Makes a table whose label is noisy, so that a flexible model must memorise."""

    def people(rows, seed=0):
        rng = np.random.default_rng(seed)
        age, hours, job = (
            rng.normal(40, 12, rows).round(1),
            rng.normal(38, 9, rows).round(1),
            rng.integers(4, size=rows),
        )
        rich = (age - 40) / 8 + (hours - 38) / 9 + (job - 1.5) / 2 + rng.logistic(size=rows) > 0.5
        jobs, towns = np.array(["clerk", "cook", "nurse", "pilot"]), rng.choice(list("ABCDEFGH"), rows)
        columns = {"age": age, "hours": hours, "job": jobs[job], "town": np.char.add("town ", towns)}
        return pd.DataFrame(
            columns | {"savings": rng.lognormal(8, 1, rows).round(), "income": np.where(rich, "high", "low")}
        )

    return people


@pytest.fixture(scope="session")
def messages():
    """Makes a table of texts. Each has a few words of its topic among others, and some labels are wrong."""

    def messages(rows, seed=0):
        rng = np.random.default_rng(seed)
        topic = rng.integers(3, size=rows)
        words = [[*rng.integers(8 * at, 8 * at + 8, 3), *rng.integers(24, 200, rng.integers(3, 9))] for at in topic]
        texts = [" ".join(f"w{word}" for word in rng.permutation(text)) for text in words]
        labels = np.where(rng.random(rows) < 0.15, rng.integers(3, size=rows), topic)
        return pd.DataFrame({"message": texts, "topic": np.array(["bills", "cards", "loans"])[labels]})

    return messages


@pytest.fixture(scope="session")
def digits_folder(tmp_path_factory):
    """One real sweep, with the default model and recipe."""
    folder = tmp_path_factory.mktemp("digits") / "report"
    privguard.compare("digits", defense=["dp-sgd:epsilon=8", "output-noise:scale=0.3"], out=folder, progress=False)
    return folder


@pytest.fixture(scope="session")
def digits_report(digits_folder):
    return privguard.read_report(digits_folder)


@pytest.fixture(scope="session")
def updates_folder(tmp_path_factory):
    """Full-strength attacks on updates of one record, with and without DP-SGD."""
    folder = tmp_path_factory.mktemp("updates")
    base = {"epochs": 15, "lr": 0.01, "hidden": 32}
    attacker = {"probes": 50, "shadow_models": 4, "shadow_updates": 3000, "target_updates": 300, "weight_updates": 300}
    privguard.audit_updates(**base, **attacker, update_size=1, defense="dp-sgd:epsilon=1", out=folder, progress=False)
    return folder


@pytest.fixture(scope="session")
def stored():
    """Opens the stored format-1 report of compare, audit or updates."""
    return lambda kind: privguard.read_report(Path(__file__).parent / "format-1" / f"{kind}.json")


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts a background job with Ctrl-C ignored, and the tests of Ctrl-C would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
