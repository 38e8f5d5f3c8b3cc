"""XGBoost's JSON file."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.bundle.bundle import Bundle
from privguard.data import Features
from privguard.extras import require
from privguard.frameworks.libraries.xgboost import XgBoost
from privguard.releasing.export.boosters import BoosterExporter


class XgBoostExporter(BoosterExporter):
    name = "xgboost"
    file = "model.json"
    library = XgBoost

    def check_estimator(self, model: Any) -> None:
        super().check_estimator(model)
        if pd.notna(model.missing):
            raise self.refusal(f"the file would not store that {model.missing} means missing. Use --format skops")

    def content(self, bundle: Bundle) -> bytes:
        """It ends at the best round, since a Booster would go on past that."""
        booster = bundle.model.get_booster()
        rounds = self.library().rounds(bundle.model)
        is_cut = rounds and rounds.used < rounds.stored
        return bytes((booster[: rounds.used] if rounds and is_cut else booster).save_raw("json"))

    def outputs(self, path: Path, inputs: Features, bundle: Bundle) -> np.ndarray:
        xgboost = require("xgboost", "--format xgboost")
        opened = xgboost.XGBRegressor() if bundle.manifest.label_scale else xgboost.XGBClassifier()
        opened.load_model(path)
        return opened.predict(inputs) if bundle.manifest.label_scale else opened.predict_proba(inputs)
