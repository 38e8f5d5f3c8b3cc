"""Does each route decide, and does any pass a model that the full audit on a random hold-out fails?"""

import time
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
from privguard.report.text import percents
from privguard.stats.estimate import Estimate

RECORDS = 8000  # of which 60% are members
ROUTES: dict[str, dict[str, Any]] = {"hold-out": {"time": 150}, "recipe": {"time": 150}, "two pairs": {"models": 4}}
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


def cells(model: Any, members: Any, others: Any, **options: Any) -> list[str]:
    started = time.monotonic()
    report = privguard.audit(model, members, others, max_tpr="10%", no_cache=True, progress=False, **options)
    assert report.verdict is not None
    figures = [finding.figure for finding in report.verdict.findings if finding.figure]
    worst = max(figures, key=lambda figure: figure.high, default=None)
    figure = percents(Estimate(value=worst.value, low=worst.low, high=worst.high)) if worst else "n/a"
    models = report.references + report.further_targets
    return [f"{report.verdict.outcome}, {figure}", f"{models}, {time.monotonic() - started:.0f} s"]


def row(data: str, make: Callable[[], Any], routes: list[str], folder: Path, seed: int) -> list[str]:
    x, y = encoded(data, folder, RECORDS, seed)
    member = np.random.default_rng(seed).random(len(y)) < 0.6
    members, others = (x[member], y[member]), (x[~member], y[~member])
    model = make().fit(*members)
    each = (cells(model, members, None if route == "recipe" else others, **ROUTES[route]) for route in routes)
    return [cell for own in each for cell in own]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--route", action="append", choices=ROUTES, help="all by default")
    parser.add_argument("cases", nargs="*", type=int, help="by their number from 0; all by default")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    routes = options.route or list(ROUTES)
    print_header("Data", "Model", *(title for route in routes for title in (route.capitalize(), "Models, time")))
    for data, name, make in [CASES[at] for at in options.cases] or CASES:
        print_row(data, name, *row(data, make, routes, options.data, options.seed))


if __name__ == "__main__":
    main()
