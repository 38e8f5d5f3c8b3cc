"""Whole commands from an empty cache, beside those of an earlier checkout."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.common import arguments, print_header, print_row

SUBCLASS = """
import torch
from torch import nn

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.output = nn.Linear(446, 128), nn.Linear(128, 30)

    def forward(self, x):
        return self.output(torch.tanh(self.hidden(x)))

def make():
    return Network()
"""


def seconds(checkout: Path, words: list[object]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "network.py").write_text(SUBCLASS)
        command = [sys.executable, "-m", "privguard", *map(str, words), "--cache-dir", "cache"]
        started = time.perf_counter()
        subprocess.run(
            command, cwd=folder, env=os.environ | {"PYTHONPATH": str(checkout)}, check=True, capture_output=True
        )
        return time.perf_counter() - started


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("checkout", type=Path)
    options = parser.parse_args()
    location = ["compare", options.data.resolve() / "tables/location30.npz", "--defense", "none", "--epochs", 50]
    location += ["--model", "network.py:make"]
    runs = {
        "The demo": ["compare", "digits"],
        "Location-30, a subclass with tanh": location,
        "The same, with LiRA and RMIA alone": [*location, "--attack", "lira", "--attack", "rmia"],
    }
    print_header("Command", "Earlier", "Now", "Ratio")
    for name, words in runs.items():
        earlier, now = (seconds(one.resolve(), words) for one in (options.checkout, Path(__file__).parent.parent))
        print_row(name, f"{earlier:.1f} s", f"{now:.1f} s", f"{now / earlier:.2f}")


if __name__ == "__main__":
    main()
