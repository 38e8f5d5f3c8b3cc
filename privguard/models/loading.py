"""Opening model files. Nothing in a file runs unless the user trusts it."""

from pathlib import Path
from typing import Any

from privguard.errors import InputError, blame

_TORCH_SUFFIXES = {".pt", ".pth", ".ckpt", ".bin"}
# Types that skops does not trust on its own, and that hold a fitted model's data without running any.
_DATA_TYPES = {
    "builtins.bytearray",
    "collections.OrderedDict",
    "collections.defaultdict",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "numpy.dtype",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRFClassifier",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.metrics._classification.accuracy_score",
    "sklearn.metrics._classification.f1_score",
    "sklearn.metrics._ranking.roc_auc_score",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    # HistGradientBoostingClassifier keeps these for categorical columns. A partial can only wrap a trusted type.
    "functools.partial",
    "sklearn.utils.validation.check_array",
}


def load_skops(path: Path, trusted: bool) -> Any:
    import skops.io  # slow to import

    with blame(f"Cannot open {path} as a skops file"):
        unknown_types = skops.io.get_untrusted_types(file=path)
        if not trusted and (foreign := sorted(set(unknown_types) - _DATA_TYPES)):
            raise InputError(
                f"{path} holds {', '.join(foreign)}, and loading that could run code. If you trust the file, add "
                "--trust-pickle."
            )
        return skops.io.load(path, trusted=unknown_types)
