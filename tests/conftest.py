import os
import signal
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

import privguard
from privguard.cli import exit_codes, main
from privguard.models.learners import LEARNERS
from privguard.rendering.plots.style import render
from privguard.training.run.runner import Runner

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# A test whose id starts in one of these ways gets that marker.
MARKED = {
    "plots": ("tests/rendering/", "tests/api/test_plot.py"),
    "trains": (
        "tests/training/run/test_local.py",
        "tests/training/run/test_cluster.py",
        "tests/models/trees/test_strip.py::test_the_file_gives_members_away",
        "tests/models/formats/test_onnx.py::test_a_booster_with_categories",
        "tests/models/formats/test_onnx_trees.py",
        "tests/evaluation/test_secrets.py::test_a_forest_gives_away",
        "tests/test_docs.py::test_a_pages_commands",
        "tests/test_docs.py::test_a_readmission_model",
        "tests/test_docs.py::test_a_plugins_attack",
        "tests/test_memory.py::test_the_need_is_near_the_measured_peak",
    ),
}


def pytest_addoption(parser):
    parser.addoption("--no-training", action="store_true", help="Skip each test as soon as it starts to train a model.")


def pytest_configure(config):
    if not config.getoption("no_training"):
        return
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setattr(Runner, "replies", _skip_training)
    for learner in LEARNERS:
        for method in {"fit", "fit_together"} & vars(learner).keys():
            patch.setattr(learner, method, _skip_training)
    report_failure = exit_codes._report_failure

    def let_a_skip_through(error):
        """The command line would take it for a crash."""
        if isinstance(error, pytest.skip.Exception):
            raise error
        return report_failure(error)

    patch.setattr(exit_codes, "_report_failure", let_a_skip_through)


def _skip_training(*_, **__):
    pytest.skip("it trains a model")


def pytest_collection_modifyitems(config, items):
    for item in items:
        for marker, starts in MARKED.items():
            if item.nodeid.startswith(starts):
                item.add_marker(marker)
        if "cuda" in item.keywords and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="no GPU"))
        if item.get_closest_marker("trains") and config.getoption("no_training"):
            item.add_marker(pytest.mark.skip(reason="it trains a model"))


@lru_cache(maxsize=1)
def _draft(figure):
    figure.set_layout_engine("none")
    return render(figure, "svg")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Unless a test is marked `plots`, each plot is drawn once, with no layout, and its PNG file holds that SVG too.

    That takes half of the time, and the plot still has all of its marks and text.
    """
    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("plots"):
            patch.setattr("privguard.rendering.folder.render", lambda figure, kind: _draft(figure))
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _one_process():
    """A test's parts are done before another process could start."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("privguard.training.run.spread._FEWEST_PARTS", 1000)
        yield


@pytest.fixture
def no_plots(monkeypatch):
    """Report folders get no plots at all, for a test that never looks at them."""
    monkeypatch.setattr("privguard.rendering.folder._figures", lambda report: {})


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
def stored():
    """Opens the stored format-1 report of compare, audit or updates."""
    return lambda kind: privguard.read_report(Path(__file__).parent / "format-1" / f"{kind}.json")


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell starts a background job with Ctrl-C ignored, and the tests of Ctrl-C would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
