"""What is available, and what a run takes."""

import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import psutil
import pytest
from lightgbm import LGBMClassifier
from scipy.sparse import eye_array
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from privguard import audit, compare, memory, queries
from privguard.data import load_dataset
from privguard.errors import InputError
from privguard.inspection.equations.coins import solve
from privguard.inspection.queries import Sums
from privguard.inspection.solving_size import solving_bytes
from privguard.models.learners.estimator_predictors import ClassifierPredictor
from privguard.tasks import Classification
from privguard.training.run.runner import Runner

LINUX = pytest.mark.skipif(not psutil.LINUX, reason="the limits and the peak are read as Linux gives them")
CAPPED = """
import resource, sys
import psutil
from privguard.memory import available_memory

used = psutil.Process().memory_info()
resource.setrlimit(getattr(resource, sys.argv[1]), (used.vms + 200 * 10**6, resource.RLIM_INFINITY))
room = available_memory()
bytes(room - 10**7)
try:
    bytes(room + 10**7)
except MemoryError:
    print("refused")
"""
MEASURED = """
import pathlib
import numpy as np, psutil
from privguard import compare
from privguard.memory import encoding_need, peak_need

records, classes, values = 8000, 400, 800
rng = np.random.default_rng(0)
y = np.arange(records) % classes
x = rng.integers(128, size=(classes, values), dtype=np.uint8)[y] + rng.integers(128, size=(records, values), dtype="u1")
before = psutil.Process().memory_info().rss
compare(x.reshape(records, 1, -1, 8), y, model="logistic", models=4, epochs=2, lr=0.03, defense="none", no_cache=True)
peak = int(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
sizes = {"records": records, "outputs": classes, "values": values, "parameters": values * classes}
need = peak_need(models=4, queries=1, output_defenses=False, dp=False, in_turn=True, **sizes)
print((encoding_need(records, values) + need) / (peak - before))
"""


def python(*arguments):
    return subprocess.run([sys.executable, "-c", *map(str, arguments)], capture_output=True, check=True).stdout


@LINUX
@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_under_a_limit_what_is_available_is_what_can_be_allocated(limit):
    assert python(CAPPED, limit) == b"refused\n"


@LINUX
@pytest.mark.parametrize(
    ("line", "root", "limit_file", "unlimited", "usage"),
    [
        ("0::/job/step/hidden", "", "memory.max", "max", "anon"),
        ("4:memory:/job/step/hidden", "memory", "memory.limit_in_bytes", "9223372036854771712", "total_rss"),
    ],
)
def test_the_tightest_cgroup_above_counts(line, root, limit_file, unlimited, usage, tmp_path, monkeypatch):
    for group, limit in {"": "9000", "job": "5000", "job/step": unlimited}.items():
        folder = tmp_path / root / group
        folder.mkdir(exist_ok=True)
        (folder / limit_file).write_text(f"{limit}\n")
        (folder / "memory.stat").write_text(f"{usage} 1200\nfile 3000\n")
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{line}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUPS", tmp_path)
    assert memory.available_memory() == 3800


def test_data_that_cannot_fit_is_refused_before_it_is_read(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 10**8)

    class Endless:
        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            assert index == 0
            return np.zeros((3, 8, 8)), 0

    refusal = r"needs about 0\.\d\d GB of memory, and 0\.10 GB is available\. "
    with pytest.raises(InputError, match=refusal):
        load_dataset(Endless())
    with pytest.raises(InputError, match=refusal):
        compare(eye_array(5000), np.arange(5000) % 2, progress=False)


def test_a_game_that_cannot_fit_is_refused_before_any_training(monkeypatch, run):
    monkeypatch.setattr(memory, "available_memory", lambda: 5 * 10**8)
    monkeypatch.delattr(Runner, "replies")
    np.savez("many.npz", X=np.random.default_rng(0).random((20_000, 4)), y=np.arange(20_000) % 1000)
    code, printed = run("compare", "many.npz", "--defense", "none")
    assert code == 2
    assert "20,000 records of 1,000 classes needs about" in printed


@LINUX
def test_the_need_is_near_the_measured_peak():
    assert 0.8 < float(python(MEASURED)) < 2


def noisy_records(count):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(count, 6))
    return x, (x.sum(axis=1) + rng.logistic(size=count) > 0).astype(int)


@pytest.mark.parametrize(
    ("model", "records"),
    [
        (LGBMClassifier(n_estimators=30, num_leaves=4, verbose=-1), 12_000),
        (XGBClassifier(n_estimators=40, max_depth=2), 12_000),
        (HistGradientBoostingClassifier(max_iter=20), 1200),
        (RandomForestClassifier(30, max_depth=7), 4000),
        (ExtraTreesClassifier(5), 1200),
    ],
)
def test_the_joint_attacks_need_is_near_what_it_allocates(model, records, monkeypatch):
    monkeypatch.setattr(
        "privguard.inspection.equations.systems._CHUNK_VALUES", 2**16
    )  # small beside these, as at full size
    x, y = noisy_records(records)
    need = solving_bytes(model, records, values=6, outputs=1, rounds=None)
    predictor = ClassifierPredictor(model.fit(x[::2], y[::2]), Classification(("0", "1")))
    tracemalloc.start()
    Sums().ask(predictor, queries.Candidates(x, y, records // 2))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.8 < need / peak < 2


def test_a_joint_attack_that_cannot_fit_is_refused_before_any_training(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 3 * 10**8)
    monkeypatch.delattr(Runner, "replies")
    with pytest.raises(InputError, match="with the joint attack, needs about"):
        compare(*noisy_records(8000), model=LGBMClassifier(verbose=-1), defense="none", progress=False)


def test_running_out_while_a_reference_is_solved_is_not_blamed_on_training(monkeypatch):
    solved = []

    def only_once(*given):
        solved.append(given)
        return solve(*given) if len(solved) == 1 else np.empty(2**58)

    monkeypatch.setattr("privguard.inspection.queries.solve", only_once)
    x, y = noisy_records(400)
    sides = (x[:200], y[:200]), (x[200:], y[200:])
    with pytest.raises(InputError, match=r"^The joint attack ran out of memory"):
        audit(LogisticRegression().fit(*sides[0]), *sides, models=4, no_cache=True, progress=False)


@pytest.mark.parametrize(("free", "together"), [(400, True), (150, False), (50, False)])
def test_threads_take_turns_only_where_room_is_short(free, together, monkeypatch):
    asked, entered = threading.Event(), threading.Event()
    monkeypatch.setattr(memory, "available_memory", lambda: asked.set() or free)

    def second():
        with memory.room_for(100):
            entered.set()

    thread = threading.Thread(target=second)
    with memory.room_for(100):
        thread.start()
        asked.wait()
        assert entered.wait(60 if together else 0.2) == together
    thread.join()
    assert entered.is_set()
