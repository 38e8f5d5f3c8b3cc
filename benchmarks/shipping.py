"""From a default LightGBM's file to one that passes `--max-tpr 10%`, and what that loses against a tuned LightGBM.

Each run sets a fifth of the rows aside before anything else, and LightGBM itself predicts them from the exported file.
"""

import itertools
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split

import privguard
from benchmarks.common import arguments, continuous, print_header, print_row, source

ROUTES = ("Measured", "Refitted", "Proved")


def table_of(name: str, folder: Path) -> pd.DataFrame:
    """Its label `y` is 0 or 1."""
    if name == "adult":
        table = pd.read_csv(source(name, folder)["data"], header=None, skipinitialspace=True).add_prefix("column_")
        table["y"] = table.pop("column_14") == ">50K"
    elif name == "bank":
        table = pd.read_csv(source(name, folder)["data"], sep=";").drop(columns="duration")
        table["y"] = table["y"] == "yes"
    else:
        table = continuous(name, folder)
    texts = table.select_dtypes(exclude=["number", "bool"])
    return table.astype(dict.fromkeys(texts, "category") | {"y": int})


def tuned(records: pd.DataFrame) -> lightgbm.Booster:
    """The best of eight settings by three-fold cross-validation, which also chooses the rounds."""
    data = lightgbm.Dataset(records.drop(columns="y"), records["y"], params={"verbose": -1})
    common = {"objective": "binary", "metric": "auc", "learning_rate": 0.05, "verbose": -1}
    tried = []
    for leaves, columns, penalty in itertools.product((10, 31), (0.5, 1), (0, 10)):
        settings = common | {"num_leaves": leaves, "feature_fraction": columns, "lambda_l2": penalty}
        stopping = lightgbm.early_stopping(40, verbose=False)
        scores = lightgbm.cv(settings, data, 1000, nfold=3, callbacks=[stopping])["valid auc-mean"]
        tried.append((scores[-1], len(scores), settings))
    _, rounds, settings = max(tried, key=lambda entry: entry[0])
    return lightgbm.train(settings, data, rounds)


def run(table: pd.DataFrame, seed: int, folder: Path) -> dict[str, float]:
    """The ROC AUC of each model, or NaN where the gate did not pass it, and the seconds that `release` took."""
    records, test = train_test_split(table, test_size=0.2, random_state=seed)
    features = records.drop(columns="y")
    lightgbm.LGBMClassifier(verbose=-1).fit(features, records["y"]).booster_.save_model(folder / "model.txt")
    records.to_csv(folder / "train.csv", index=False)
    given = {"label": "y", "model": folder / "model.txt", "cache_dir": folder / "cache", "progress": False}

    def score(model: lightgbm.Booster) -> float:
        return float(roc_auc_score(test["y"], model.predict(test[features.columns])))

    def shipped(name: str, passed: object) -> float:
        return score(lightgbm.Booster(model_file=folder / name / "export/model.txt")) if passed else np.nan

    started = time.perf_counter()
    found = privguard.release(folder / "train.csv", max_tpr="10%", seed=seed, out=folder / "measured", **given)
    figures = {"seconds": time.perf_counter() - started, "Measured": shipped("measured", found)}
    winner = found.audit.point().defense
    refit = privguard.train(folder / "train.csv", defense=winner, refit=True, out=folder / "refitted", **given)
    private = {"defense": "dp-trees:tpr=10%", "one_row_per_person": True, "max_tpr": "10%"}
    proved = privguard.train(folder / "train.csv", out=folder / "proved", **private, **given)
    figures |= {"Refitted": shipped("refitted", found and refit), "Proved": shipped("proved", proved.verdict.passed)}
    figures["tuned"] = score(tuned(records))
    print(winner, {name: round(figure, 4) for name, figure in figures.items()}, flush=True)
    return figures


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=["adult", "bank", "housing", "credit"])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    results = {}
    for name in options.names:
        table = table_of(name, options.data)
        runs = []
        for seed in range(options.seed, options.seed + options.runs):
            with tempfile.TemporaryDirectory() as folder:
                runs.append(run(table, seed, Path(folder)))
        results[name] = pd.DataFrame(runs)
    print_header("Data", "Tuned LightGBM", *(f"{route} loses" for route in ROUTES), "Passed", "`release` takes")
    for name, found in results.items():
        losses = (found["tuned"] - found[route] for route in ROUTES)
        print_row(
            name,
            f"{found['tuned'].mean():.3f}",
            *(f"{loss.mean():.4f} ({loss.min():.4f} to {loss.max():.4f})" for loss in losses),
            f"{found['Measured'].count()} and {found['Proved'].count()} of {len(found)}",
            f"{found['seconds'].min():.0f} to {found['seconds'].max():.0f} s",
        )


if __name__ == "__main__":
    main()
