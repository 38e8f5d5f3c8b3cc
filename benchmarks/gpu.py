"""The CUDA tests and the training benchmarks, in under eight minutes, with no network and no dataset.

Each part is a process of its own with a limit on its time, and the results are written after each.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

_ABOUT = "import torch; print(torch.__version__, torch.cuda.get_device_properties(0))"
_TESTS = ["tests/training", "tests/updates", "tests/attacks/updates", "tests/inspection/equations"]
_TESTS += ["tests/inspection/sums/test_modules.py", "tests/api/test_compare.py", "tests/api/test_audit_updates.py"]
PARTS = {  # with their limits, in seconds
    "The GPU": (["-c", _ABOUT], 20),
    "Tests": (["-m", "pytest", "-q", "-m", "cuda", "--tb=short", "tests/test_gpu.py", *_TESTS], 200),
    "Dense networks": (["-m", "benchmarks.training", "--device", "cuda", "made-dense"], 90),
    "Convolutional networks": (["-m", "benchmarks.training", "--device", "cuda", "made-cnn"], 90),
    "LoRA": (["-m", "benchmarks.lora_steps", "--device", "cuda", "--steps", "30"], 60),
}


def run(words: list[str], seconds: float) -> tuple[str, str]:
    """How it ended, and what it printed."""
    command = [sys.executable, "-u", *words]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        return "ran out of time", (late.stdout or b"").decode(errors="replace")
    return "failed" if done.returncode else "passed", done.stdout.decode(errors="replace")


def main(results: Path) -> int:
    sections, endings = [], []
    for name, (words, seconds) in PARTS.items():
        started = time.monotonic()
        ending, printed = run(words, seconds)
        endings.append(ending)
        heading = f"## {name}: {ending} after {time.monotonic() - started:.0f} s"
        sections.append(f"{heading}\n\n```\n{printed.strip()}\n```\n")
        results.write_text("\n".join(sections), encoding="utf-8")
        print(sections[-1], flush=True)
    return int(set(endings) != {"passed"})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default=Path("gpu-results.md"))
    sys.exit(main(parser.parse_args().results))
