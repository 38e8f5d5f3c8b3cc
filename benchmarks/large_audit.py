"""The time and memory of auditing default LightGBM, on Adult and on ten times as many rows made from it."""

import resource
import subprocess
import sys
import time

import numpy as np
from lightgbm import LGBMClassifier

import privguard
from benchmarks.common import arguments, encoded, print_header, print_row
from privguard.report.text import percents

SIZES = (20_000, 200_000)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--records", type=int)
    options = parser.parse_args()
    if options.records is None:  # a process for each size, so that each has its own peak
        print_header("Records", "Time", "Memory", "File")
        for records in SIZES:
            subprocess.run([sys.executable, "-m", __spec__.name, *sys.argv[1:], "--records", str(records)], check=True)
        return
    x, y = encoded("adult", options.data, min(options.records, 32_561), options.seed)
    if options.records > len(y):  # drawn again, with their measurements shaken so that no two are twins
        rng = np.random.default_rng(options.seed)
        rows = rng.integers(len(y), size=options.records)
        x, y = x[rows], y[rows]
        measured = (x % 1 != 0).any(axis=0)
        x[:, measured] += rng.normal(0, 0.2, (len(y), measured.sum()))
    members = len(y) * 4 // 5
    sides = (x[:members], y[:members]), (x[members:], y[members:])
    model = LGBMClassifier(verbose=-1).fit(*sides[0])
    start = time.perf_counter()
    report = privguard.audit(model, *sides, no_cache=True, progress=False)
    seconds = time.perf_counter() - start
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print_row(f"{len(y):,}", f"{seconds:.0f} s", f"{gigabytes:.1f} GB", percents(report.point().file.tpr["0.01"]))


if __name__ == "__main__":
    main()
