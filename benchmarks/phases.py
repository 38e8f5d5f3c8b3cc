"""Calls one of privguard's functions, and prints as JSON the seconds that each phase of it took.

A thread samples the stacks of the others. Each sample is shared among those that are at work.
"""

import json
import sys
import threading
import time
import traceback
from collections import Counter

# The first that is anywhere in a stack decides.
PHASES = {
    "imports": ("<frozen importlib",),
    "rendering": ("privguard/rendering/", "privguard/verdict/record/"),
    "statistics": ("privguard/stats/", "evaluation/ground_truth", "evaluation/utility", "dp/accountant"),
    "attacks": ("privguard/attacks/", "privguard/inspection/", "privguard/evaluation/", "privguard/game/exposure"),
    "training": ("privguard/training/", "privguard/models/learners/", "privguard/updates/simulation"),
    "reading": ("privguard/data/", "privguard/models/"),
    "other": ("",),
}
_WAITING = ("threading.py", "queue.py", "futures/thread.py", "connection.py", "selectors.py", "run/local.py")


def _phase(files: list[str]) -> str:
    return next(name for name, marks in PHASES.items() if any(mark in file for mark in marks for file in files))


def _sample(seconds: Counter) -> None:
    before = time.perf_counter()
    while True:
        time.sleep(0.05)
        frames = [frame for thread, frame in sys._current_frames().items() if thread != threading.get_ident()]
        stacks = [[frame.f_code.co_filename for frame, _ in traceback.walk_stack(top)] for top in frames]
        working = [files for files in stacks if not files[0].endswith(_WAITING)] or stacks[-1:]
        now = time.perf_counter()
        for files in working:
            seconds[_phase(files)] += (now - before) / len(working)
        before = now


def main() -> None:
    function, given, options = json.loads(sys.argv[1])
    seconds: Counter = Counter()
    threading.Thread(target=_sample, args=(seconds,), daemon=True).start()
    import privguard

    getattr(privguard, function)(*given, **options)
    print(json.dumps(dict(seconds)))


if __name__ == "__main__":
    main()
