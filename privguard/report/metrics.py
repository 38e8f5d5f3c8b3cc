"""How a utility metric is named and shown. Its key is scikit-learn's name for its scorer, so higher is better."""

from dataclasses import dataclass

from privguard.report.text import decimals, percent, percents
from privguard.stats.estimate import Estimate

CALIBRATION_ERROR = "calibration_error"  # the one that is no scorer, and for which lower is better

_SHARES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "recall": "recall",
    "precision": "precision",
    CALIBRATION_ERROR: "calibration error",
}
_OTHERS = {
    "roc_auc": "ROC AUC",
    "average_precision": "average precision",
    "f1_macro": "macro F1",
    "neg_brier_score": "negated Brier score",
    "r2": "R²",
    "neg_root_mean_squared_error": "negated RMSE",
    "neg_mean_absolute_error": "negated MAE",
}


@dataclass(frozen=True)
class Metric:
    name: str

    @property
    def words(self) -> str:
        return (_SHARES | _OTHERS).get(self.name, self.name)

    @property
    def title(self) -> str:
        return self.words[0].upper() + self.words[1:]

    @property
    def in_percent(self) -> bool:
        return self.name in _SHARES

    def value(self, value: float) -> str:
        return percent(value) if self.in_percent else f"{value:.3f}"

    def estimate(self, estimate: Estimate | None) -> str:
        return percents(estimate) if self.in_percent else decimals(estimate)
