"""Does auditing a recipe pass a model that a random hold-out fails? Each model is audited in both ways."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model
from sklearn.naive_bayes import BernoulliNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from xgboost import XGBClassifier

import privguard
from benchmarks.common import arguments, encoded, print_header, print_row
from privguard.report.schema import SHORT_NAMES
from privguard.report.text import percent

RECORDS = 8000  # of which 60% are members
FEW = {"n_estimators": 30}
CASES: list[tuple[str, str, Callable[[], Any]]] = [
    ("adult", "logistic", lambda: linear_model.LogisticRegression(max_iter=1000)),
    ("adult", "tree of depth 4", lambda: DecisionTreeClassifier(max_depth=4)),
    ("adult", "tree of depth 10", lambda: DecisionTreeClassifier(max_depth=10)),
    ("adult", "forest", lambda: ensemble.RandomForestClassifier(**FEW)),
    ("adult", "forest, leaves of 50", lambda: ensemble.RandomForestClassifier(min_samples_leaf=50, **FEW)),
    ("adult", "LightGBM", lambda: LGBMClassifier(verbose=-1, **FEW)),
    ("adult", "LightGBM, 4 leaves", lambda: LGBMClassifier(verbose=-1, num_leaves=4, **FEW)),
    ("adult", "nearest neighbours", lambda: KNeighborsClassifier(25)),
    ("bank", "logistic, balanced", lambda: linear_model.LogisticRegression(max_iter=1000, class_weight="balanced")),
    ("bank", "naive Bayes", BernoulliNB),
    ("bank", "XGBoost", lambda: XGBClassifier(**FEW)),
    ("bank", "XGBoost, depth 2", lambda: XGBClassifier(max_depth=2, **FEW)),
    ("bank", "histogram boosting", lambda: ensemble.HistGradientBoostingClassifier(max_iter=30)),
    ("bank", "perceptron", lambda: MLPClassifier(32, max_iter=30)),
    ("location", "logistic, C=0.01", lambda: linear_model.LogisticRegression(C=0.01, max_iter=1000)),
    ("location", "tree of depth 3", lambda: DecisionTreeClassifier(max_depth=3)),
    ("housing", "ridge", linear_model.Ridge),
    ("housing", "tree of depth 5", lambda: DecisionTreeRegressor(max_depth=5)),
    ("housing", "forest", lambda: ensemble.RandomForestRegressor(10)),
    ("housing", "LightGBM", lambda: LGBMRegressor(verbose=-1, **FEW)),
]


def cells(report: Any) -> list[str]:
    worst = report.point().worst_view(0.01)
    figure = f"{percent(worst[1].value)}, {SHORT_NAMES[worst[0]]}" if worst else "n/a"
    return [figure, privguard.gate(report, max_tpr="10%").outcome]


def row(data: str, make: Callable[[], Any], folder: Path, seed: int) -> list[str]:
    x, y = encoded(data, folder, RECORDS, seed)
    member = np.random.default_rng(seed).random(len(y)) < 0.6
    members, others = (x[member], y[member]), (x[~member], y[~member])
    model = make().fit(*members)
    audits = (privguard.audit(model, members, held, no_cache=True, progress=False) for held in (others, None))
    return [cell for report in audits for cell in cells(report)]


def main() -> None:
    options = arguments(__doc__).parse_args()
    warnings.simplefilter("ignore")
    print_header("Data", "Model", "Hold-out: worst TPR", "Gate", "Recipe: worst TPR", "Gate")
    for data, name, make in CASES:
        print_row(data, name, *row(data, make, options.data, options.seed))


if __name__ == "__main__":
    main()
