"""Does a safe recipe pass every time that it is retrained, on 5,000 rows that are split anew each time?"""

import time
from tempfile import TemporaryDirectory

from lightgbm import LGBMClassifier

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.data import load_dataset

RECORDS = 5000
DEFENSE = "hyperparameter:reg_lambda=300:max_depth=2+coarsen+strip"


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--runs", type=int, default=30)
    options = parser.parse_args()
    print_header("Seed", "Gate", "Highest upper bound", "Further targets", "Failed checks", "Seconds")
    for seed in range(options.seed, options.seed + options.runs):
        adult = source("adult", options.data)
        dataset = load_dataset(adult["data"], label=adult["label"], records=RECORDS, seed=seed)
        started = time.monotonic()
        with TemporaryDirectory() as folder:
            chosen = {"model": LGBMClassifier(verbose=-1), "defense": DEFENSE, "seed": seed, "out": folder}
            verdict = privguard.train(dataset.features, dataset.labels, max_tpr="10%", progress=False, **chosen).verdict
            report = privguard.read_report(f"{folder}/audit")
        highest = max(finding.figure.high for finding in verdict.findings if finding.figure)
        failed = sum(not check.passed for check in report.checks)
        row = (
            seed,
            verdict.outcome,
            f"{highest:.1%}",
            report.further_targets,
            failed,
            f"{time.monotonic() - started:.0f}",
        )
        print_row(*map(str, row))


if __name__ == "__main__":
    main()
