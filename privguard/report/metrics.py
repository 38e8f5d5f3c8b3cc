"""How a utility metric is named and shown. Its key is scikit-learn's name for its scorer, so higher is better."""

from dataclasses import dataclass

from privguard.errors import InputError
from privguard.report.text import decimals, percent, percents
from privguard.stats.estimate import Estimate

CALIBRATION_ERROR = "calibration_error"  # it is no scorer, and lower is better
LANGUAGE_METRICS = {  # nor are the last three of these
    "neg_log_loss": "negated loss",
    "perplexity": "perplexity",
    "public_neg_log_loss": "public model's negated loss",
    "public_perplexity": "public model's perplexity",
}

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


def check_rises(metric: str | None) -> None:
    """Refuse a headline metric that does not rise with the model's utility."""
    if metric == CALIBRATION_ERROR:
        raise InputError("--metric must rise with utility. For calibration, use neg_brier_score.")
    if metric in list(LANGUAGE_METRICS)[1:]:
        raise InputError("--metric must rise with utility. For a language model, use neg_log_loss.")


@dataclass(frozen=True)
class Metric:
    name: str

    @property
    def words(self) -> str:
        return (_SHARES | _OTHERS | LANGUAGE_METRICS).get(self.name, self.name)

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
