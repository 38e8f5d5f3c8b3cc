"""How many rows a fitted estimator says that it trained on."""

from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from privguard.frameworks.cloning import fitted_parts
from privguard.frameworks.ensembles import ensemble_of
from privguard.inspection.sums.estimators import last_step


def rows_seen(model: Any) -> float:
    """Or something that grows in step with them, such as their total weight. It is 0 if nothing shows."""
    scalers = [part for _, part in fitted_parts(model) if isinstance(part, StandardScaler)]
    by_scaler = max((float(np.max(getattr(scaler, "n_samples_seen_", 0))) for scaler in scalers), default=0)
    return _by_last_step(last_step(model)) or by_scaler


def _by_last_step(model: Any) -> float:
    if ensemble := ensemble_of(model):
        return ensemble.root_cover()
    if len(parts := getattr(model, "estimators_", [])):
        return rows_seen(parts[0])
    return float(np.sum(getattr(model, "class_count_", getattr(model, "n_samples_fit_", 0))))
