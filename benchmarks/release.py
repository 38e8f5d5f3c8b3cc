"""`release --max-tpr 10%` from an empty cache, beside the default sweep's best point within that limit."""

import tempfile
import time

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.report.metrics import Metric


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=["adult", "bank", "titanic", "digits"])
    options = parser.parse_args()
    print_header("Data", "Released", "Gate", "Time", "Utility", "In its search", "Default sweep's best", "Its utility")
    for name in options.names:
        with tempfile.TemporaryDirectory() as cache:
            run = source(name, options.data) | {"max_tpr": "10%", "seed": options.seed, "cache_dir": cache}
            started = time.perf_counter()
            found = privguard.release(**run)
            seconds = time.perf_counter() - started
            sweep = privguard.compare(**run, progress=False)
        metric = Metric(sweep.metric)
        passing = [point for point in sweep.points if privguard.gate(sweep, max_tpr="10%", defense=point.defense)]
        best = max(passing, key=lambda point: sweep.utility(point).value, default=None)
        point = found.audit.point()
        print_row(
            f"{name}, {metric.words}",
            f"{found.audit.model}, `{point.defense}`",
            found.verdict.outcome,
            f"{seconds:.0f} s",
            metric.estimate(found.audit.utility(point)),
            metric.estimate(found.search.utility(found.search.point(point.defense))),
            f"`{best.defense}`" if best else "none passes",
            metric.estimate(sweep.utility(best)) if best else "",
        )


if __name__ == "__main__":
    main()
