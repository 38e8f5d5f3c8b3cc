"""CatBoost's own file."""

from pathlib import Path

import numpy as np

from privguard.bundle.bundle import Bundle
from privguard.data import Features
from privguard.extras import require
from privguard.frameworks.libraries.catboost import CatBoost
from privguard.releasing.export.boosters import BoosterExporter


class CatBoostExporter(BoosterExporter):
    name = "catboost"
    file = "model.cbm"
    library = CatBoost

    def outputs(self, path: Path, inputs: Features, bundle: Bundle) -> np.ndarray:
        catboost = require("catboost", "--format catboost")
        if bundle.manifest.label_scale:
            return catboost.CatBoostRegressor().load_model(str(path)).predict(inputs)
        return catboost.CatBoostClassifier().load_model(str(path)).predict_proba(inputs)
