import json
from pathlib import Path

import pytest

from privguard.paths import shareable

NET = """
import torch

def make(in_features, num_classes):
    return torch.nn.Linear(in_features, num_classes)

def update(model, x, y):
    torch.nn.functional.cross_entropy(model(x), y).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
"""


def test_a_path_is_relative_below_the_working_folder_and_a_name_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    expected = {
        tmp_path / "work/src/net.py:make": "src/net.py:make",
        tmp_path / "ann/net.py:make": "net.py:make",
        tmp_path / "work-too/a.csv": "a.csv",
        "../ann/a.csv": "a.csv",
        "src/../../ann/a.csv": "a.csv",
        "../work/src/a.csv": "src/a.csv",
        "torch.nn:Identity": "torch.nn:Identity",
        "mlp": "mlp",
    }
    assert {given: shareable(given) for given in expected} == expected
    monkeypatch.chdir(tmp_path.anchor)
    assert shareable(tmp_path / "work/a.csv") == "a.csv"


@pytest.mark.parametrize("out", ["inside", "outside"])
def test_no_shareable_file_tells_where_anything_lies(out, run, people, tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # a worker takes longer to start than these models to train
    if out == "inside":  # the plots are made from report.json, so drawing them once is enough
        monkeypatch.setattr("privguard.rendering.folder._figures", lambda _: {})
    home = tmp_path_factory.mktemp("Qzx9") / "Qzx9 ann"
    home.mkdir()
    folder = tmp_path / "out" if out == "inside" else home / "out"
    people(1200).to_csv(home / "people.csv", index=False)
    (home / "net.py").write_text(NET)
    (home / "policy.toml").write_text('min-accuracy = "10%"\n')
    net = ["--model", home / "net.py:make"]
    common = [home / "people.csv", "--label", "income", "--epochs", 10, "--lr", 0.05, *net]
    common += ["--data-dir", home / "downloads"]
    policy = ["--policy", home / "policy.toml"]
    sweep = ["--models", 6, "--defense", "none", "--attack", "rmia", "--attack", "lira", "--attack", "joint"]
    updates = ["--update-fn", home / "net.py:update", "--update-size", 1, "--attack", "label", "--defense", "none"]
    small = ["--shadow-models", 2, "--shadow-updates", 100, "--target-updates", 50, "--probes", 20]
    for command in (
        ["compare", *common, *sweep, *policy, "--out", folder / "compare"],
        ["train", *common, "--defense", "top-k:k=1", "--out", home / "model"],
        ["audit", home / "model", *net, "--models", 4, "--out", folder / "audit"],
        ["updates", *common, *updates, *small, "--out", folder / "updates"],
    ):
        code, printed = run(*command)
        assert code == 0, printed
    gates = {
        "named": ([folder / "audit", *policy], 0),
        "given": ([folder / "audit", *policy, "--artifact", home / "model"], 0),
        "another": ([folder / "audit", *policy, "--artifact", home / "net.py"], 2),
        "no-file": ([folder / "compare", *policy, "--artifact", home / "net.py"], 2),
        "no-report": ([home / "nowhere", *policy], 2),
        "a-model": ([home / "model", *policy], 2),
        "no-policy": ([folder / "audit", "--policy", home / "missing.toml"], 2),
    }
    for name, (arguments, code) in gates.items():
        files = [f"--{kind}={folder / name}.{kind}" for kind in ("json", "junit", "markdown")]
        assert run("gate", *arguments, *files)[0] == code

    shared = [file for root in (folder, home / "model") for file in root.rglob("*") if file.is_file()]
    shared = [file for file in shared if file.parent.name != "private"]
    assert len(shared) > (30 if out == "inside" else 40)
    for folder_name in ("Qzx9", tmp_path.name):
        assert [file for file in shared if folder_name.encode() in file.read_bytes()] == []
    report = json.loads(Path(folder, "compare/report.json").read_text())
    assert report["command"].startswith("privguard compare people.csv ")
    assert "--model net.py:make" in report["train_command"]
    assert json.loads(Path(folder, "named.json").read_text())["file"]["checked"] == "bundle"
