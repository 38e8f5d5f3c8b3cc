"""Whole commands with an empty cache: through the command line, beside another checkout, and through Python."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier

from benchmarks.common import arguments, print_header, print_row
from benchmarks.phases import PHASES
from privguard.report.text import percents
from privguard.stats.estimate import Estimate

HERE = Path(__file__).parents[1]
TANH = """from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.head = nn.Linear(446, 128), nn.Linear(128, 30)

    def forward(self, x):
        return self.head(self.hidden(x).tanh())
"""


class Case(NamedTuple):
    command: str
    first: str | None  # its argument
    options: dict[str, Any]
    is_new: bool = False  # an earlier release cannot run it

    def words(self) -> list[str]:
        flags = [word for name, value in self.options.items() for word in (f"--{name.replace('_', '-')}", str(value))]
        return [self.command, *filter(None, [self.first]), *flags]

    def call(self) -> str:
        function = "audit_updates" if self.command == "updates" else self.command
        return json.dumps([function, list(filter(None, [self.first])), self.options | {"out": "out"}])


def _audit(name: str) -> Case:
    return Case("audit", f"{name}.txt", {"members": f"{name}-in.csv", "non_members": f"{name}-out.csv", "label": "y"})


_LOCATION = {"model": "net.py:Net", "defense": "none", "epochs": 50}
_ENCODER = {"model": "hf:sentence-transformers/all-MiniLM-L6-v2"}
_LANGUAGE = {"task": "language-model", "model": "hf:distilbert/distilgpt2", "max_tokens": 40, "defense": "none"}
_FASHION = {"data_dir": "data", "model": "cnn"}
CASES = {
    "demo": Case("compare", "digits", {}),
    "location": Case("compare", "data/tables/location30.npz", _LOCATION),
    "location-rmia": Case("compare", "data/tables/location30.npz", _LOCATION | {"attack": "rmia"}),
    "bank": Case("compare", "data/tables/bank-additional-full.csv", {"label": "y", "defense": "dp-sgd:epsilon=3"}),
    "lightgbm": _audit("adult"),
    "lightgbm-credit": _audit("credit"),
    "lightgbm-large": _audit("large"),
    "cnn-small": Case("compare", "mnist", _FASHION | {"records": 2000, "defense": "none"}),
    "cnn": Case("compare", "fashion-mnist", _FASHION | {"records": 10_000, "defense": "dp-sgd:epsilon=3"}),
    "sms": Case("compare", "data/tables/sms_spam.tsv", {"label": 1, "defense": "none"}),
    "banking": Case("compare", "data/tables/banking77_train.csv", _ENCODER | {"label": "category"}),
    "updates": Case("updates", None, {}),
    "updates-mnist": Case("updates", "mnist", {"data_dir": "data", "defense": "none"}),
    "train": Case("train", "credit-in.csv", {"label": "y", "defense": "dp-sgd:epsilon=3"}),
    "release": Case("release", "adult-in.csv", {"label": "y", "model": "adult.txt", "max_tpr": "10%"}, is_new=True),
    "language-small": Case("compare", "news.csv", _LANGUAGE | {"records": 200}, is_new=True),
    "language": Case("compare", "news.csv", _LANGUAGE | {"records": 1750}, is_new=True),
}


def write_inputs(folder: Path, data: Path, seed: int) -> None:
    """The large table is Adult drawn again, with its measurements shaken so that no two rows are twins."""
    (folder / "data").symlink_to(data.resolve())
    (folder / "net.py").write_text(TANH)
    news = pd.read_csv(data / "tables/ag_news_test.csv", names=["topic", "title", "text"])
    news[["text"]].to_csv(folder / "news.csv", index=False)
    adult = pd.read_csv(data / "tables/adult.data", names=[*(f"x{at}" for at in range(14)), "y"])
    adult = adult.apply(lambda cells: cells if cells.dtype.kind == "i" else pd.factorize(cells)[0])
    large = adult.sample(200_000, replace=True, random_state=seed)
    measured = large[["x0", "x2", "x12"]]
    shakes = np.random.default_rng(seed).normal(0, measured.std() / 5, measured.shape)
    large[measured.columns] = (measured + shakes).round(2)
    credit = pd.read_csv(data / "tables/default of credit card clients.csv", header=1).drop(columns="ID")
    credit = credit.rename(columns={credit.columns[-1]: "y"})
    tables = {"adult": adult.sample(20_000, random_state=seed), "credit": credit.sample(7000, random_state=seed)}
    for name, table in (tables | {"large": large}).items():
        members, others = table[: len(table) * 4 // 5], table[len(table) * 4 // 5 :]
        members.to_csv(folder / f"{name}-in.csv", index=False)
        others.to_csv(folder / f"{name}-out.csv", index=False)
        model = LGBMClassifier(verbose=-1).fit(members.drop(columns="y"), members["y"])
        model.booster_.save_model(folder / f"{name}.txt")


class Run(NamedTuple):
    seconds: float
    gigabytes: float  # of its largest process
    printed: str


def run(words: list[str], checkout: Path, folder: Path) -> Run:
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as errors:
        environment = os.environ | {"PYTHONPATH": str(checkout.resolve()), "PRIVGUARD_CACHE_DIR": cache}
        started = time.perf_counter()
        streams = {"stdout": subprocess.PIPE, "stderr": errors, "text": True}
        process = subprocess.Popen([sys.executable, "-m", *words], cwd=folder, env=environment, **streams)
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            errors.seek(0)
            sys.exit(f"{shlex.join(words)} failed:\n{errors.read()}")
    return Run(seconds, usage.ru_maxrss * 1024 / 1e9, printed)


def headline(out: Path) -> str:
    """The first point's TPR on typical records, from the file where that was attacked."""
    report = out / "report.json"
    point = json.loads(report.read_text())["points"][0] if report.is_file() else {}
    leakage = point.get("file") or point.get("typical")
    return percents(Estimate(**leakage["tpr"]["0.01"])) if leakage and leakage["tpr"]["0.01"] else ""


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--against", type=Path, help="a checkout of another release")
    parser.add_argument("--through", choices=["both", "command", "python"], default="both")
    parser.add_argument("--keep", type=Path, help="a folder for the inputs and the reports")
    options = parser.parse_args()
    print_header("Case", "Command", "Memory", "TPR", "Of the other's time", "Its TPR", "Python", *PHASES)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        if not (folder / "data").exists():
            write_inputs(folder, options.data, options.seed)
        for name in options.names:
            case, cells = CASES[name], [""] * (6 + len(PHASES))
            if options.through != "python":
                ours = run(["privguard", *case.words(), "--out", name], HERE, folder)
                cells[:3] = f"{ours.seconds:.1f} s", f"{ours.gigabytes:.1f} GB", headline(folder / name)
                if options.against and not case.is_new:
                    theirs = run(["privguard", *case.words(), "--out", f"{name}-other"], options.against, folder)
                    cells[3] = f"{ours.seconds / theirs.seconds:.2f} of {theirs.seconds:.1f} s"
                    cells[4] = headline(folder / f"{name}-other")
            if options.through != "command":
                called = run(["benchmarks.phases", case.call()], HERE, folder)
                split = json.loads(called.printed.splitlines()[-1])
                cells[5:] = f"{called.seconds:.1f} s", *(f"{split.get(phase, 0):.1f}" for phase in PHASES)
            print_row(name, *cells)


if __name__ == "__main__":
    main()
