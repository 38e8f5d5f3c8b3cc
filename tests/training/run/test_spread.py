import os
import time

import pytest
from joblib import cpu_count

import privguard
from privguard.training.run import spread
from privguard.training.run.cores import cores

pytestmark = [pytest.mark.trains, pytest.mark.skipif(cpu_count() < 2, reason="it needs two cores")]


@pytest.fixture
def shared(monkeypatch, tmp_path):
    """This process waits in its first part until another has begun one."""
    here, mark, real = os.getpid(), tmp_path / "begun", spread.spread

    def waiting(function, *rest):
        def each(part):
            if os.getpid() != here:
                mark.touch()
            deadline = time.monotonic() + 120
            while not mark.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            return function(part)

        results = real(each, *rest)
        assert mark.exists()
        return results

    monkeypatch.setattr(spread, "_FEWEST_PARTS", 2)
    for module in ("experiment.sweep", "updates.experiment"):
        monkeypatch.setattr(f"privguard.{module}.spread", waiting)
    return waiting


@pytest.mark.parametrize("fail", [lambda: 1 / 0, lambda: None, lambda: os._exit(1)], ids=["raises", "says so", "dies"])
def test_a_part_that_fails_elsewhere_is_done_here(fail, shared):
    here = os.getpid()

    def only_here(part):
        return part if os.getpid() == here else fail()

    results = shared(only_here, dict.fromkeys(range(3), 1), 0, lambda _: None, lambda result: result is None)
    assert results == [0, 1, 2]
    assert cores() == cpu_count()


@pytest.mark.parametrize(
    ("function", "options"),
    [
        ("compare", {"models": 4, "epochs": 2, "defense": ["dropout", "temperature"], "attack": ["lira", "joint"]}),
        ("audit_updates", {"defense": "none", "target_updates": 50, "shadow_updates": 200, "attack": "membership"}),
    ],
)
def test_the_figures_are_those_of_one_process(function, options, request):
    alone = getattr(privguard, function)("digits", no_cache=True, progress=False, **options)
    request.getfixturevalue("shared")
    assert getattr(privguard, function)("digits", no_cache=True, progress=False, **options).points == alone.points
