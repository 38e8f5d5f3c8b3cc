"""What two releases on 16,000 rows of Adult give away together, and what the remedies cost."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import privguard
from benchmarks.common import arguments, encoded, print_header, print_row, source
from privguard.data import load_dataset
from privguard.report.schema import ChangeLeakage
from privguard.report.text import percent, percents

MEMBERS, HELD_OUT = 16_000, 8000
RARE = 0.01  # without such categories, one logistic regression passes the gate
QUIET: dict[str, Any] = {"progress": False, "no_cache": True}
MODELS: dict[str, Callable[[], Any]] = {
    "Logistic, Newton": lambda: LogisticRegression(C=0.1, solver="newton-cholesky"),
    "Logistic, L-BFGS": lambda: LogisticRegression(C=0.1, max_iter=500),
    "LightGBM": lambda: LGBMClassifier(verbose=-1, n_jobs=1),
    "MLP": lambda: MLPClassifier(64, batch_size=256, max_iter=20, random_state=0),
}


class Releases:
    def __init__(self, options: argparse.Namespace, rarest: float = 0) -> None:
        """It leaves out the categories that under that share of the records have."""
        x, self.y = encoded("adult", options.data, 30_000, options.seed)
        self.x = x[:, (x != 0).mean(axis=0) >= rarest].astype(np.float64)
        self.order = np.random.default_rng(options.seed).permutation(len(x))

    def audit(self, model: str, added: int, removed: int, alone: bool = False, **options: Any) -> tuple[Any, float]:
        """The report, and the seconds that it took."""
        parts = self.order[:MEMBERS], self.order[removed : MEMBERS + added], self.order[-HELD_OUT:]
        old, new, outside = ((self.x[rows], self.y[rows]) for rows in parts)
        previous = {} if alone else {"previous": MODELS[model]().fit(*old), "previous_members": old}
        trained = MODELS[model]().fit(*new)
        started = time.monotonic()
        report = privguard.audit(trained, new, outside, **QUIET | previous | options)
        return report, time.monotonic() - started


def in_references(cell: ChangeLeakage) -> str:
    assert cell.references
    return percents(cell.references.tpr["0.01"])


def erasures(options: argparse.Namespace) -> None:
    print_header("Model", "Columns", "Erased", "Pairs", "Found in references", "Found in the releases")
    for model, rarest in (("Logistic, Newton", 0), ("Logistic, Newton", RARE), ("Logistic, L-BFGS", RARE)):
        releases = Releases(options, rarest)
        for erased, models in ((1, 128), (10, 64), (100, 16)):
            changes = releases.audit(model, 0, erased, models=models, attack="loss")[0].changes
            cell = changes.removed.answers
            own = percent(cell.own.tpr["0.01"].value)
            print_row(model, releases.x.shape[1], erased, changes.pairs, in_references(cell), own)


def gates(options: argparse.Namespace) -> None:
    releases = Releases(options, RARE)
    print_header("Erased", "Gate on the release alone", "With the previous one", "Changes saved up", "Times as long")
    for erased in (1, 10, 256):
        (alone, usual), (both, seconds) = (
            releases.audit("Logistic, Newton", 0, erased, alone, max_tpr="10%") for alone in (True, False)
        )
        saved = "; ".join(f"{one.records}: {percents(one.tpr)}" for one in both.changes.saved_up)
        print_row(erased, alone.verdict.outcome, both.verdict.outcome, saved, f"{seconds / usual:.1f}")


def retrained(options: argparse.Namespace) -> None:
    releases = Releases(options)
    sides = "Answers, references", "Answers, releases", "Files, references", "Files, releases"
    print_header("Model", "Changed", "Who", *sides, "Times as long")
    for model in ("Logistic, Newton", "LightGBM", "MLP"):
        alone, usual = releases.audit(model, 0, 0, alone=True)
        point = alone.point()
        own = [percents(cell.tpr["0.01"]) for cell in (point.typical, point.file)]
        print_row(model, "One release", "Members", "", own[0], "", own[1], "1")
        for share in (0.01, 0.1):
            half = round(share * MEMBERS / 2)
            report, seconds = releases.audit(model, half, half)
            for who, change in {"Added": report.changes.added, "Removed": report.changes.removed}.items():
                cells = change.answers, change.file
                figures = [one for cell in cells for one in (in_references(cell), percents(cell.own.tpr["0.01"]))]
                print_row(model, f"{share:.0%}", who, *figures, f"{seconds / usual:.1f}")


def private(options: argparse.Namespace) -> None:
    adult = source("adult", options.data)
    dataset = load_dataset(adult["data"], label=adult["label"], records=20_000, seed=options.seed)
    table = dataset.features.assign(y=dataset.labels)
    print_header("Defense", "Accuracy", "Own epsilon", "Both", "Ceiling of both", "Added found", "Removed found")
    for defense in ("dp-trees", "dp-sgd"):
        for budget in ("epsilon=3", "epsilon=3:releases=10", "epsilon=3:releases=52"):
            with TemporaryDirectory() as folder:
                report = _two_bundles(table, f"{defense}:{budget}", Path(folder))
            point, changes = report.point(), report.changes
            epsilons = [f"{claim.epsilon:.2f}" for claim in (report.series.alone, point.guarantee)]
            found = [percents(change.file.own.tpr["0.01"]) for change in (changes.added, changes.removed)]
            ceiling = percent(point.guarantee.ceiling["0.01"])
            print_row(f"`{defense}:{budget}`", percents(point.accuracy), *epsilons, ceiling, *found)


def _two_bundles(table: pd.DataFrame, defense: str, folder: Path) -> Any:
    """Each draws its own hold-out, so that a fifth of its members change."""
    options = QUIET | {"label": "y", "public_classes": True, "defense": defense}
    privguard.train(table, out=folder / "old", **options)
    privguard.train(table, out=folder / "new", previous=folder / "old", **options)
    return privguard.audit(folder / "new", previous=folder / "old", attack="loss", models=8, **QUIET)


def main() -> None:
    parts = {part.__name__: part for part in (erasures, gates, retrained, private)}
    parser = arguments(__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    options = parser.parse_args()
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
