"""Opening a skops file. Unless the user trusts it, it runs no code, and damage to it is refused."""

import json
import zipfile
from pathlib import Path
from typing import Any

from privguard.errors import InputError, blame
from privguard.frameworks.damage import damaged_part, is_damaged_lightgbm
from privguard.frameworks.libraries.catboost import ARCHIVE_TRIAL
from privguard.frameworks.libraries.trial import damaged, try_loading
from privguard.models.formats.base import Format

_CATBOOST = {f"catboost.core.CatBoost{kind}" for kind in ("", "Classifier", "Ranker", "Regressor")}
# Types that skops does not trust on its own, and that hold a fitted model's data without running any.
_DATA_TYPES = {
    "builtins.bytearray",
    *_CATBOOST,
    "collections.OrderedDict",
    "collections.defaultdict",
    "imblearn.combine._smote_enn.SMOTEENN",
    "imblearn.combine._smote_tomek.SMOTETomek",
    "imblearn.ensemble._bagging.BalancedBaggingClassifier",
    "imblearn.ensemble._forest.BalancedRandomForestClassifier",
    "imblearn.over_sampling._adasyn.ADASYN",
    "imblearn.over_sampling._random_over_sampler.RandomOverSampler",
    "imblearn.over_sampling._smote.base.SMOTE",
    "imblearn.over_sampling._smote.base.SMOTENC",
    "imblearn.over_sampling._smote.filter.BorderlineSMOTE",
    "imblearn.over_sampling._smote.filter.SVMSMOTE",
    "imblearn.pipeline.Pipeline",
    "imblearn.under_sampling._prototype_selection._edited_nearest_neighbours.EditedNearestNeighbours",
    "imblearn.under_sampling._prototype_selection._nearmiss.NearMiss",
    "imblearn.under_sampling._prototype_selection._random_under_sampler.RandomUnderSampler",
    "imblearn.under_sampling._prototype_selection._tomek_links.TomekLinks",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.LGBMClassifier",
    "lightgbm.sklearn.LGBMRanker",
    "lightgbm.sklearn.LGBMRegressor",
    "numpy.dtype",
    "scipy.sparse._csc.csc_array",
    "scipy.sparse._csc.csc_matrix",
    "scipy.sparse._csr.csr_array",
    "scipy.sparse._csr.csr_matrix",
    "sklearn.calibration._CalibratedClassifier",
    "sklearn.calibration._SigmoidCalibration",
    "sklearn.compose._column_transformer._RemainderColsList",
    "sklearn.compose._column_transformer.make_column_selector",
    "sklearn.ensemble._hist_gradient_boosting.predictor.TreePredictor",
    "sklearn.feature_selection._univariate_selection.chi2",
    "sklearn.feature_selection._univariate_selection.f_classif",
    "sklearn.feature_selection._univariate_selection.f_regression",
    "sklearn.metrics._classification.accuracy_score",
    "sklearn.metrics._classification.balanced_accuracy_score",
    "sklearn.metrics._classification.f1_score",
    "sklearn.metrics._classification.precision_score",
    "sklearn.metrics._classification.recall_score",
    "sklearn.metrics._dist_metrics.EuclideanDistance64",
    "sklearn.metrics._ranking.roc_auc_score",
    "sklearn.metrics._scorer._CurveScorer",
    "sklearn.metrics._scorer._PassthroughScorer",
    "sklearn.metrics._scorer._Scorer",
    "sklearn.model_selection._split.KFold",
    "sklearn.model_selection._split.StratifiedKFold",
    "sklearn.neighbors._ball_tree.BallTree",
    "sklearn.neighbors._kd_tree.KDTree",
    "sklearn.neural_network._stochastic_optimizers.AdamOptimizer",
    "sklearn.neural_network._stochastic_optimizers.SGDOptimizer",
    "sklearn.tree._tree.Tree",
    "sklearn.utils._metadata_requests.MetadataRequest",
    "sklearn.utils._metadata_requests.MethodMetadataRequest",
    "xgboost.core.Booster",
    "xgboost.sklearn.XGBClassifier",
    "xgboost.sklearn.XGBRFClassifier",
    "xgboost.sklearn.XGBRFRegressor",
    "xgboost.sklearn.XGBRanker",
    "xgboost.sklearn.XGBRegressor",
    # HistGradientBoostingClassifier keeps these for categorical columns. A partial can only wrap a trusted type.
    "functools.partial",
    "sklearn.utils.validation.check_array",
}
_LIGHTGBM = "lightgbm.basic.Booster"
_BOOSTERS = {_LIGHTGBM, "xgboost.core.Booster"}  # native code parses these while the file loads
_TRIAL = "import sys, skops.io as io; io.dumps(io.load(sys.argv[1], trusted=sys.argv[2:]))"


def skops_bytes(model: Any) -> bytes:
    import skops.io  # slow to import

    return skops.io.dumps(model, compression=zipfile.ZIP_DEFLATED, compresslevel=1)


class Skops(Format):
    suffixes = (".skops",)

    def opens(self, path: Path, head: bytes) -> bool:
        return path.suffix.lower() in self.suffixes or head.startswith(b"PK\x03\x04")  # it is a zip file

    def read(self, path: Path, trusted: bool) -> Any:
        return load_skops(path, trusted)

    def write(self, model: Any, suffix: str) -> bytes:
        return skops_bytes(model)


def load_skops(path: Path, trusted: bool) -> Any:
    import skops.io  # slow to import

    with blame(f"Cannot open {path} as a skops file"):
        unknown_types = skops.io.get_untrusted_types(file=path)
        if trusted:
            return skops.io.load(path, trusted=unknown_types)
        if foreign := sorted(set(unknown_types) - _DATA_TYPES):
            raise InputError(
                f"{path} holds {', '.join(foreign)}, and loading that could run code. If you trust the file, add "
                "--trust-pickle."
            )
        if _LIGHTGBM in unknown_types and any(map(is_damaged_lightgbm, _strings(path))):
            raise damaged(path, "its booster")
        if _BOOSTERS.intersection(unknown_types):
            try_loading(_TRIAL, path, "a skops file", *unknown_types)
        if _CATBOOST.intersection(unknown_types):
            try_loading(ARCHIVE_TRIAL, path, "a skops file")
        model = skops.io.load(path, trusted=unknown_types)
        if part := damaged_part(model):
            raise damaged(path, part)
        return model


def _strings(path: Path) -> list[str]:
    """Those in the file, read without loading it."""
    nodes: list[dict[str, Any]] = []
    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read("schema.json"), object_hook=nodes.append)
    values = [json.loads(node["content"]) for node in nodes if node.get("__loader__") == "JsonNode"]
    return [value for value in values if isinstance(value, str)]
