"""Pretrained models on Banking77 and CIFAR-10: accuracy under DP, leaderboards, and LoRA."""

import resource
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from benchmarks.leaderboard import publish
from privguard.data.readers.images import read_image
from privguard.models.pretrained.features import Extraction
from privguard.report.text import percents
from privguard.stats.proportions import proportion
from privguard.training.run.cache import Cache

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
DINO = "hf:facebook/dinov2-small"


def cifar(folder: Path, each: int) -> tuple[np.ndarray, np.ndarray]:
    """The first images of each class."""
    files = [file for kind in sorted(folder.iterdir()) for file in sorted(kind.iterdir())[:each]]
    images = np.stack([read_image(file, (32, 32), colour=True) for file in files])
    return images, np.array([file.parent.name for file in files])


def accuracies(name: str, training: dict, inputs: object, labels: np.ndarray) -> None:
    cells = []
    for defense in ("none", "dp-sgd:epsilon=8", "dp-sgd:epsilon=1"):
        bundle = privguard.train(**training, defense=defense, public_classes=True, progress=False)
        bundle = replace(bundle, tuning=replace(bundle.tuning, extraction=Extraction(cache=Cache.at(None))))
        right = (bundle.predict(inputs) == labels)[None]
        cells.append(percents(proportion(right, np.ones_like(right), np.arange(len(labels)))))
    print_header("Data", "No defense", "Epsilon 8", "Epsilon 1")
    print_row(name, *cells)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--out", type=Path, default=Path("reports"))
    parser.add_argument("part", choices=["banking-sweep", "banking", "lora", "cifar"])
    options = parser.parse_args()
    run = {"seed": options.seed, "device": options.device, "progress": False}
    banking = source("banking", options.data) | {"model": MINILM}
    started = time.perf_counter()
    if options.part == "banking-sweep":
        publish("banking77", privguard.compare(**banking, **run), options.out)
    elif options.part == "banking":
        test = pd.read_csv(options.data / "tables/banking77_test.csv")
        accuracies("Banking77", banking, test, test.category.to_numpy())
    elif options.part == "lora":
        lora = {"tune": "lora", "records": 2000, "models": 6, "defense": "dp-sgd:epsilon=8"}
        publish("banking77-lora", privguard.compare(**banking, **lora, **run), options.out)
    else:
        images, labels = cifar(options.data / "cifar10-jpeg/train", 1000)
        training = {"data": images, "y": labels, "model": DINO}
        accuracies("CIFAR-10", training, *cifar(options.data / "cifar10-jpeg/test", 100))
        publish("cifar10", privguard.compare(**training, **run), options.out)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"\n{time.perf_counter() - started:.0f} s, {peak:.1f} GB")


if __name__ == "__main__":
    main()
