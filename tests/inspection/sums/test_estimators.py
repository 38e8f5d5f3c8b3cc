"""Each reader's equations must hold for the true members, find them, and find nothing of other records."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    KBinsDiscretizer,
    MinMaxScaler,
    QuantileTransformer,
    StandardScaler,
)
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from privguard.inspection.equations.coins import solve
from privguard.inspection.sums.estimators import is_linear, read_estimator
from privguard.inspection.sums.records import FittedCandidates
from privguard.stats.roc import Roc

RECORDS = 400
MEMBER = np.random.default_rng(0).random(RECORDS) < 0.7
TIGHT = {"C": 0.1, "tol": 1e-10, "max_iter": 5000}
LIGHT = {"n_estimators": 6, "verbose": -1, "n_jobs": 1}
EXACT = [
    LogisticRegression(**TIGHT),
    LogisticRegression(class_weight={0: 3}, **TIGHT),
    make_pipeline(StandardScaler(), LogisticRegression(**TIGHT)),
    make_pipeline(FunctionTransformer(sparse.csr_matrix), LogisticRegression(**TIGHT)),
    GridSearchCV(LogisticRegression(**TIGHT), {"C": [0.1]}, cv=2),
    OneVsRestClassifier(LogisticRegression(**TIGHT)),
    OneVsRestClassifier(make_pipeline(StandardScaler(), LogisticRegression(**TIGHT))),
    OneVsOneClassifier(LogisticRegression(**TIGHT)),
    CalibratedClassifierCV(LogisticRegression(**TIGHT), ensemble=False),
    VotingClassifier([("a", LogisticRegression(**TIGHT)), ("b", GaussianNB())], voting="soft"),
    LinearDiscriminantAnalysis(),
    RidgeClassifier(10),
    LinearSVC(dual=False, **TIGHT),
    GaussianNB(),
    BernoulliNB(),
    make_pipeline(MinMaxScaler(clip=True), MultinomialNB()),
    make_pipeline(KBinsDiscretizer(3, encode="ordinal", strategy="uniform"), CategoricalNB()),
    DecisionTreeClassifier(random_state=0),
    make_pipeline(StandardScaler(), DecisionTreeClassifier(max_depth=1)),
    make_pipeline(PCA(3, svd_solver="full"), DecisionTreeClassifier(max_depth=1)),
    make_pipeline(TruncatedSVD(3, algorithm="arpack"), DecisionTreeClassifier(max_depth=1)),
    make_pipeline(Binarizer(threshold=1), TfidfTransformer(), DecisionTreeClassifier(max_depth=1)),
    ExtraTreesClassifier(5, min_samples_leaf=5, random_state=0),
    GradientBoostingClassifier(n_estimators=10, random_state=0),
    HistGradientBoostingClassifier(max_iter=10, l2_regularization=1),
    LGBMClassifier(reg_lambda=2, **LIGHT),
    XGBClassifier(n_estimators=5, reg_alpha=0.5, n_jobs=1),
]
BINARY = [
    LGBMClassifier(class_weight="balanced", **LIGHT),
    LGBMClassifier(scale_pos_weight=3, **LIGHT),
    LGBMClassifier(is_unbalance=True, **LIGHT),
    XGBClassifier(n_estimators=5, scale_pos_weight=3, n_jobs=1),
    XGBClassifier(n_estimators=10, monotone_constraints=(1,) * 80, n_jobs=1),
    LGBMClassifier(path_smooth=10, **LIGHT),
]
INEXACT = [
    RandomForestClassifier(40, min_samples_leaf=5, random_state=0),
    RandomForestClassifier(40, class_weight="balanced", max_samples=0.5, random_state=0),
    LGBMClassifier(**LIGHT | {"n_estimators": 40, "subsample": 0.8, "subsample_freq": 1}),
    XGBClassifier(n_estimators=30, subsample=0.8, n_jobs=1),
    MLPClassifier(32, alpha=1, max_iter=300, learning_rate_init=0.01, random_state=0),
]
pytestmark = pytest.mark.filterwarnings("ignore")


def read(estimator, classes, on_others=False):
    shares = [0.65, 0.35] if classes == 2 else None
    x, y = make_classification(
        2 * RECORDS, 80, n_informative=10, n_classes=classes, weights=shares, flip_y=0.1, random_state=0
    )
    rows = np.flatnonzero(MEMBER) + (RECORDS if on_others else 0)
    model = clone(estimator).fit(x[rows], y[rows])
    return read_estimator(model, FittedCandidates(x[:RECORDS], np.eye(classes)[y[:RECORDS]], MEMBER.sum()))


def auc(sums):
    return Roc.of(sum(solve(part).refined for part in sums.parts), MEMBER).auc


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [*((model, 2) for model in EXACT + BINARY), *((model, 3) for model in EXACT)],
    ids=lambda value: type(value).__name__,
)
def test_exact_sums_hold_for_the_members_and_give_them_away(estimator, classes):
    sums = read(estimator, classes)
    for equations in sums.parts:
        misfit = equations.terms.apply(MEMBER[:, None] * 1.0)[:, 0] - equations.sums
        assert equations.fit == "exact"
        assert misfit @ misfit < 1e-6 * equations.terms.squared_norms().sum()
    assert auc(sums) > 0.7


@pytest.mark.parametrize("estimator", INEXACT, ids=lambda value: type(value).__name__)
@pytest.mark.parametrize("classes", [2, 3])
def test_inexact_sums_give_members_away_too(estimator, classes):
    assert auc(read(estimator, classes)) > 0.7


@pytest.mark.parametrize("estimator", EXACT + INEXACT, ids=lambda value: type(value).__name__)
def test_a_model_of_other_records_reads_chance(estimator):
    assert auc(read(estimator, 2, on_others=True)) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "estimator",
    [KNeighborsClassifier(), LGBMClassifier(boosting_type="dart", **LIGHT)],
    ids=lambda value: type(value).__name__,
)
def test_a_model_with_other_sums_is_not_read(estimator):
    assert not read(estimator, 2).parts
    assert type(estimator).__name__ in read(estimator, 2).unread


@pytest.mark.parametrize(
    ("estimator", "said"),
    [
        (make_pipeline(QuantileTransformer(n_quantiles=50), GaussianNB()), "QuantileTransformer"),
        (LGBMClassifier(max_delta_step=0.5, **LIGHT), "constraints"),
    ],
    ids=["a step", "leaves"],
)
def test_what_is_left_unread_is_named(estimator, said):
    sums = read(estimator, 2)
    assert sums.parts and said in sums.unread


def test_a_calibrators_folds_are_read_together():
    sums = read(CalibratedClassifierCV(LogisticRegression(**TIGHT), cv=3), 3)
    assert len(sums.parts) == 3
    assert auc(sums) > 0.7


def test_which_models_are_linear():
    assert [is_linear(model) for model in EXACT] == [True] * 17 + [False] * 10
