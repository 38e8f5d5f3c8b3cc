"""Each family of models, audited: its answers beside its file, and typical records beside the most exposed.

The attacker holds every non-member, and all, nine tenths or half of the members. With fewer than all, only the
joint attack is shown, on the target alone.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightgbm import LGBMClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import privguard
from benchmarks.common import arguments, encoded, print_header, print_row
from privguard.report.text import percent, percents

SIZES = {"adult": (20_000, 0.8), "fashion": (6_000, 0.7)}  # records, and the share that are members
NETWORK = {"epochs": 20, "batch_size": 256, "weight_decay": 0.01}


def network(x: np.ndarray, y: np.ndarray) -> torch.nn.Module:
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 128), torch.nn.ReLU(), torch.nn.Linear(128, y.max() + 1))
    optimizer = torch.optim.Adam(module.parameters(), weight_decay=NETWORK["weight_decay"])
    inputs, labels = torch.from_numpy(x), torch.from_numpy(y)
    for _ in range(NETWORK["epochs"]):
        for rows in torch.randperm(len(y)).split(NETWORK["batch_size"]):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(module(inputs[rows]), labels[rows]).backward()
            optimizer.step()
    return module


def lightgbm(x: np.ndarray, y: np.ndarray) -> Any:
    return LGBMClassifier(verbose=-1).fit(x, y)


MODELS: dict[str, tuple[str, Callable[[np.ndarray, np.ndarray], Any]]] = {
    "logistic, C=0.01": ("fashion", LogisticRegression(C=0.01, max_iter=500).fit),
    "logistic": ("adult", LogisticRegression(max_iter=500).fit),
    "naive Bayes": ("adult", GaussianNB().fit),
    "tree of depth 3": ("adult", DecisionTreeClassifier(max_depth=3).fit),
    "forest, leaves of 20": ("adult", RandomForestClassifier(min_samples_leaf=20).fit),
    "LightGBM": ("adult", lightgbm),
    "LightGBM, stripped": ("adult", lambda x, y: privguard.strip(lightgbm(x, y))),
    "XGBoost": ("adult", XGBClassifier().fit),
    "histogram boosting": ("adult", HistGradientBoostingClassifier().fit),
    "MLP, weight decay": ("adult", network),
    "MLP, weight decay, images": ("fashion", network),
}


def row(name: str, folder: Path, seed: int) -> list[str]:
    data, fit = MODELS[name]
    records, share = SIZES[data]
    x, y = encoded(data, folder, records, seed)
    coins, held = np.random.default_rng(seed).random((2, records))
    member = coins < share
    model = fit(x[member], y[member])

    def audit(kept: float, **options: Any) -> Any:
        known = member & (held < kept)
        options |= NETWORK if fit is network else {}
        sides = (x[known], y[known]), (x[~member], y[~member])
        return privguard.audit(model, *sides, no_cache=True, progress=False, **options)

    report = audit(1)
    point = report.point()
    figures = [percents(leakage.tpr["0.01"]) for leakage in (point.typical, point.exposed, point.file)]
    for kept in (0.9, 0.5):
        partial = audit(kept, models=6 if fit is network else 0, attack=["loss", "joint", "joint-gaussian"])
        figures.append(percent(partial.point().file.tpr["0.01"].value))
    return [name, data, *figures, privguard.gate(report, max_tpr="10%").outcome]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    options = parser.parse_args()
    print_header("Model", "Data", "Answers", "Answers, exposed", "File", "File, 90%", "File, half", "Gate")
    for name in options.models:
        print_row(*row(name, options.data, options.seed))


if __name__ == "__main__":
    main()
