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
from benchmarks.common import arguments, continuous, encoded, print_header, print_row
from privguard.models.trees.coarsen import finish_coarsening, start_coarsening
from privguard.report.text import percent, percents

# Records, and the share that are members.
SIZES = {"adult": (20_000, 0.8), "fashion": (6_000, 0.7), "housing": (12_000, 0.67), "credit": (7_000, 0.6)}
NETWORK = {"epochs": 20, "batch_size": 256, "weight_decay": 0.01}
SHALLOW = {"max_depth": 2, "l2_regularization": 300}

Fit = Callable[[np.ndarray, np.ndarray], Any]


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


def stripped(fit: Fit) -> Fit:
    return lambda x, y: privguard.strip(fit(x, y))


def coarsened(model: Any) -> Fit:
    def fit(x: np.ndarray, y: np.ndarray) -> Any:
        finish_coarsening(model.fit(start_coarsening(model, x, np.arange(len(y))), y))
        return model

    return fit


def records_of(data: str, folder: Path, seed: int) -> tuple[np.ndarray, np.ndarray]:
    if data not in ("housing", "credit"):
        return encoded(data, folder, SIZES[data][0], seed)
    table = continuous(data, folder).sample(SIZES[data][0], random_state=seed)
    return table.drop(columns="y").to_numpy(float), table["y"].to_numpy()


MODELS: dict[str, tuple[str, Fit]] = {
    "logistic, C=0.01": ("fashion", LogisticRegression(C=0.01, max_iter=500).fit),
    "logistic": ("adult", LogisticRegression(max_iter=500).fit),
    "naive Bayes": ("adult", GaussianNB().fit),
    "tree of depth 3": ("adult", DecisionTreeClassifier(max_depth=3).fit),
    "forest, leaves of 20": ("adult", RandomForestClassifier(min_samples_leaf=20, random_state=0).fit),
    "LightGBM": ("adult", lightgbm),
    "LightGBM, stripped": ("adult", stripped(lightgbm)),
    "XGBoost": ("adult", XGBClassifier().fit),
    "histogram boosting": ("adult", HistGradientBoostingClassifier(random_state=0).fit),
    "MLP, weight decay": ("adult", network),
    "MLP, weight decay, images": ("fashion", network),
    "forest, leaves of 100": ("housing", RandomForestClassifier(min_samples_leaf=100, random_state=0).fit),
    "the same forest, coarsened": ("housing", coarsened(RandomForestClassifier(min_samples_leaf=100, random_state=0))),
    "LightGBM on housing": ("housing", lightgbm),
    "XGBoost, depth 2": ("credit", XGBClassifier(max_depth=2, reg_lambda=300).fit),
    "histogram boosting, depth 2": ("credit", HistGradientBoostingClassifier(**SHALLOW).fit),
    "the same boosting, stripped": ("credit", stripped(HistGradientBoostingClassifier(**SHALLOW).fit)),
    "the same, coarsened and stripped": ("credit", stripped(coarsened(HistGradientBoostingClassifier(**SHALLOW)))),
}


def row(name: str, folder: Path, seed: int) -> list[str]:
    data, fit = MODELS[name]
    records, share = SIZES[data]
    x, y = records_of(data, folder, seed)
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
    cells = point.typical, point.exposed, point.file, point.file_exposed
    figures = [percents(leakage.tpr["0.01"]) for leakage in cells]
    splits = point.file.attacks.get("split-points")
    figures.append(percent(splits.tpr["0.01"].value) if splits else "")
    for kept in (0.9, 0.5):
        partial = audit(kept, models=6 if fit is network else 0, attack=["loss", "joint", "joint-gaussian"])
        figures.append(percent(partial.point().file.tpr["0.01"].value))
    return [name, data, *figures, privguard.gate(report, max_tpr="10%").outcome]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS))
    options = parser.parse_args()
    cells = "Answers", "Answers, exposed", "File", "File, exposed"
    print_header("Model", "Data", *cells, "Split points alone", "File, 90%", "File, half", "Gate")
    for name in options.models:
        print_row(*row(name, options.data, options.seed))


if __name__ == "__main__":
    main()
