"""LightGBM's text file."""

from pathlib import Path

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Features
from privguard.extras import require
from privguard.frameworks.libraries.lightgbm import LightGbm
from privguard.releasing.export.boosters import BoosterExporter


class LightGbmExporter(BoosterExporter):
    name = "lightgbm"
    file = "model.txt"
    library = LightGbm

    def outputs(self, path: Path, inputs: Features, bundle: Bundle) -> np.ndarray:
        return require("lightgbm", "--format lightgbm").Booster(model_file=path).predict(inputs)
