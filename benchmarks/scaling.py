"""How the cost of an audit grows with records and models, and where a default sweep spends its time."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.game.game import flip_coins
from privguard.training.run.runner import Runner


def scoring(records: int, references: int, classes: int = 10) -> float:
    """Seconds for all of `audit --predictions` on made-up answers: every attack, interval, plot and file."""
    rng = np.random.default_rng(0)
    labels, member = (rng.integers(classes, size=records), flip_coins(np.arange(records), references + 2, 0)[1:])
    logits = rng.standard_normal((references + 1, records, classes), np.float32)
    logits += 2 * rng.standard_normal((records, classes), np.float32)
    logits[:, np.arange(records), labels] += 3 + member.astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "predictions.npz")
        np.savez(
            saved,
            labels=labels,
            member=member[0],
            logits=logits[0],
            reference_member=member[1:],
            reference_logits=logits[1:],
        )
        del logits
        start = time.perf_counter()
        privguard.audit(predictions=saved, out=Path(folder, "report"), progress=False)
        return time.perf_counter() - start


def sweep(**options: object) -> tuple[float, float]:
    """Seconds for a default sweep with no cache, and the part of them spent on training and querying."""
    answers, training = Runner.replies, []

    def timed(*given: object) -> object:
        start, result = time.perf_counter(), answers(*given)
        training.append(time.perf_counter() - start)
        return result

    Runner.replies, start = timed, time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        privguard.compare(**options, no_cache=True, out=folder, progress=False)
    Runner.replies = answers
    return time.perf_counter() - start, sum(training)


def main() -> None:
    options = arguments(__doc__).parse_args()
    scoring(2000, 8)  # imports
    print_header("Records", "References", "Time", "Against the first row", "Peak memory so far")
    first = None
    for records, references in ((100_000, 8), (100_000, 80), (1_000_000, 8)):
        seconds = scoring(records, references)
        first = first or seconds
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print_row(f"{records:,}", references, f"{seconds:.1f} s", f"{seconds / first:.1f}x", f"{peak:.1f} GB")
    print_header("Default sweep", "In all", "Training", "Attacks, intervals, accounting and plots")
    for data in ("digits", "location"):
        total, training = sweep(**source(data, options.data))
        print_row(data, f"{total:.0f} s", f"{training:.0f} s", f"{1 - training / total:.0%}")


if __name__ == "__main__":
    main()
