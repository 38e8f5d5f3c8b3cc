from decimal import Decimal

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from skl2onnx import to_onnx
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.impute import IterativeImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    QuantileTransformer,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard.frameworks.cloning import clone
from privguard.inspection.equations.coins import solve
from privguard.inspection.queries import Splits, Sums
from privguard.models.learners.estimator_predictors import ClassifierPredictor
from privguard.models.trees.coarsen import finish_coarsening, start_coarsening
from privguard.models.trees.recognition import ignores_rounding
from privguard.queries import Candidates
from privguard.stats.roc import Roc
from privguard.tasks import Classification

MEMBER = np.arange(2000) % 2 == 0


def records(seed=0, width=5):
    rng = np.random.default_rng(seed)
    x = rng.lognormal(size=(len(MEMBER), width))
    return pd.DataFrame(x).add_prefix("c"), (np.log(x).sum(axis=1) + rng.logistic(size=len(x)) > 0).astype(int)


def forest(**settings):
    return ensemble.RandomForestClassifier(15, min_samples_leaf=30, random_state=0, **settings)


class WithRatios(ClassifierMixin, BaseEstimator):
    def fit(self, x, y):
        self.trees_ = forest().fit(x.to_numpy() / x.to_numpy()[:, ::-1], y)
        self.classes_ = self.trees_.classes_
        return self

    def predict(self, x):
        return self.trees_.predict(x.to_numpy() / x.to_numpy()[:, ::-1])


class InSegments(WithRatios):
    def fit(self, x, y):
        self.trees_ = {side: forest().fit(x[(x.c0 > 1) == side], y[(x.c0 > 1) == side]) for side in (False, True)}
        self.classes_ = np.unique(y)
        return self

    def given(self, x):
        return x

    def predict_proba(self, x):
        answers = np.zeros((len(x), 2))
        for side, trees in self.trees_.items():
            if (rows := (x.c0 > 1) == side).any():
                answers[rows] = trees.predict_proba(self.given(x[rows]))
        return answers

    def predict(self, x):
        return self.predict_proba(x).argmax(axis=1)


class InScaledSegments(InSegments):
    def fit(self, x, y):
        self.kept_ = list(super().fit(x, y).trees_.values())
        return self

    def given(self, x):
        return x * 1.0001


class ScoreOfTrees(TransformerMixin, BaseEstimator):
    def fit(self, x, y):
        self.trees_ = forest().fit(x * 3 + 1, y)
        return self

    def transform(self, x):
        return self.trees_.predict_proba(x * 3 + 1)


class WithBoosters(WithRatios):
    def fit(self, x, y):
        self.first_ = lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x**2, y), 8)
        self.second_ = xgboost.train({"nthread": 1}, xgboost.DMatrix(x**2, y), 8)
        self.classes_ = np.unique(y)
        return self

    def predict(self, x):
        return (self.first_.predict(x**2) + self.second_.predict(xgboost.DMatrix(x**2)) > 1).astype(int)


class Logarithms(WithRatios):
    """Gives its part other inputs than its own, of the same width."""

    def __init__(self, part):
        self.part = part

    def fit(self, x, y):
        self.parts_ = {"only": clone(self.part).fit(np.log(x), y)}
        self.classes_ = np.unique(y)
        return self

    def predict(self, x):
        return self.parts_["only"].predict(np.log(x))


class LogarithmsInHalves(Logarithms):
    def predict(self, x):
        return np.concatenate([Logarithms.predict(self, half) for half in (x[:900], x[900:])])


class Unused(Logarithms):
    """Its part fails on the class's own inputs, and `predict` does not call it."""

    def fit(self, x, y):
        self.part_ = make_pipeline(StandardScaler(), clone(self.part)).fit(x.iloc[:, :3], y)
        self.classes_ = np.unique(y)
        return self

    def predict(self, x):
        return np.zeros(len(x), int)


STEP_FUNCTIONS = {
    "KBinsDiscretizer": make_pipeline(KBinsDiscretizer(40), LogisticRegression()),
    "CalibratedClassifierCV": CalibratedClassifierCV(LogisticRegression(), method="isotonic"),
}
OWN_CLASSES = {"with ratios": WithRatios(), "in segments": InSegments(), "with boosters": WithBoosters()}
IMPUTER = IterativeImputer(ensemble.RandomForestRegressor(5, min_samples_leaf=30, random_state=0), max_iter=1)
NOT_COARSENED = OWN_CLASSES | {
    "isotonic": CalibratedClassifierCV(LogisticRegression(), method="isotonic"),
    "in a step": make_pipeline(ScoreOfTrees(), LogisticRegression()),
    "in an imputer": make_pipeline(IMPUTER, LogisticRegression()),
}
TREES = {
    "extra trees": ensemble.ExtraTreesClassifier(100, min_samples_leaf=10, random_state=0),
    "tree": DecisionTreeClassifier(min_samples_leaf=8, random_state=0),
    "forest": forest(),
    "gradient boosting": ensemble.GradientBoostingClassifier(n_estimators=30, subsample=0.7, random_state=0),
    "AdaBoost": ensemble.AdaBoostClassifier(n_estimators=80, random_state=0),
    "bagging": ensemble.BaggingClassifier(DecisionTreeClassifier(min_samples_leaf=30), max_features=3, random_state=0),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=15),
    "LightGBM": lightgbm.LGBMClassifier(n_estimators=15, verbose=-1, n_jobs=1),
    "XGBoost": xgboost.XGBClassifier(n_estimators=15, n_jobs=1),
    "XGBoost, exact": xgboost.XGBClassifier(n_estimators=15, max_depth=4, tree_method="exact", n_jobs=1),
    "CatBoost": catboost.CatBoostClassifier(30, verbose=0, thread_count=1, allow_writing_files=False),
    "behind a scaler": make_pipeline(StandardScaler(), forest()),
    "behind columns": make_pipeline(make_column_transformer((StandardScaler(), ["c3", "c0", "c1"])), forest()),
    "in a search": GridSearchCV(make_pipeline(StandardScaler(), forest()), {}, cv=2),
    "calibrated": CalibratedClassifierCV(forest(), cv=2),
    "in a vote": ensemble.VotingClassifier([("a", forest()), ("b", LogisticRegression())], voting="soft"),
}


def ask(query, model, x, y):
    predictor = ClassifierPredictor(model, Classification(("0", "1")))
    return query.ask(predictor, Candidates(x, y, int(MEMBER.sum())))


def fitted(model, x, y):
    return clone(model).fit(x[MEMBER], y[MEMBER])


def tpr(scores):
    return Roc.of(scores, MEMBER).tpr(0.01)


@pytest.mark.parametrize("model", (TREES | NOT_COARSENED).values(), ids=TREES | NOT_COARSENED)
def test_it_names_members_and_reads_chance_on_a_model_of_other_records(model):
    reply = ask(Splits(), fitted(model, *records()), *records())
    assert tpr(reply["answers"]) > 0.05 and reply["unread"] == ""
    assert tpr(ask(Splits(), fitted(model, *records(1)), *records())["file"]) < 0.025


@pytest.mark.parametrize("name", TREES)
def test_a_coarsened_model_names_no_one_and_takes_raw_values(name):
    x, y = records()
    model = clone(TREES[name])
    model.fit(start_coarsening(model, x[MEMBER], np.arange(MEMBER.sum())), y[MEMBER])
    finish_coarsening(model)
    assert tpr(ask(Splits(), model, x, y)["file"]) < 0.03
    assert "coarsen" not in repr(model)
    assert model.score(x[~MEMBER], y[~MEMBER]) > fitted(TREES[name], x, y).score(x[~MEMBER], y[~MEMBER]) - 0.03


def test_it_reads_at_least_what_a_plain_search_for_midpoints_does():
    x, y = records()
    model = fitted(forest(), x, y)
    values = x.to_numpy(np.float32)
    named = np.zeros(len(x))
    for tree in model.estimators_:
        reaches = tree.decision_path(values).toarray().T > 0
        for node in np.flatnonzero(tree.tree_.children_left >= 0):
            rows = np.flatnonzero(reaches[node])
            column = values[rows, tree.tree_.feature[node]].astype(float)
            is_half = np.isin(2 * tree.tree_.threshold[node] - column, column)
            named[rows[is_half]] += is_half.sum() == 2
    assert tpr(ask(Splits(), model, x, y)["answers"]) >= tpr(named) > 0.3


@pytest.mark.parametrize("name", ["forest", "LightGBM", "histogram"])
def test_queries_do_show_the_thresholds_that_count_for_answers(name):
    x, y = records()
    model = fitted(TREES[name], x, y)
    jumps = []
    for points in ClassifierPredictor(model, None).split_points(x, 1000):
        for node, at in list(zip(points.node_of, points.at, strict=True))[:: len(points.at) // 3 + 1]:
            rows, values = (part[points.nodes == node] for part in (points.rows, points.values))
            column = np.abs(x.to_numpy()[rows].T - values).sum(axis=1).argmin()
            sides = [x.iloc[rows].assign(**{f"c{column}": at * factor}) for factor in (1 - 1e-6, 1 + 1e-6)]
            jumps.append((model.predict_proba(sides[0]) != model.predict_proba(sides[1])).any() == points.in_answers)
    assert len(jumps) > 2 and all(jumps)


def test_unused_bin_edges_count_for_the_file_alone():
    x, y = records()
    reply = ask(Splits(), fitted(ensemble.HistGradientBoostingClassifier(max_iter=3, max_depth=1), x, y), x, y)
    assert tpr(reply["answers"]) < 0.03 and tpr(reply["file"]) > 0.7


@pytest.mark.parametrize(
    "change",
    [
        lambda x: (x * 20_000).round(),
        lambda x: x + 1.7e9,
        lambda x: x.mask(x > 3),
        lambda x: x.assign(c0=pd.Categorical(x.c0 > 1), c1=7),
    ],
    ids=["whole numbers", "timestamps", "gaps", "a category and a constant"],
)
def test_other_kinds_of_column(change):
    x, y = records()
    assert tpr(ask(Splits(), fitted(TREES["LightGBM"], change(x), y), change(x), y)["answers"]) > 0.15


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.map(lambda value: Decimal(f"{value:.6f}")),
        lambda x: x.astype(str),
        lambda x: x.astype("category"),
        lambda x: (x * 1e9).astype("timedelta64[ns]"),
    ],
    ids=["decimals", "text", "categories", "durations"],
)
def test_columns_that_the_estimator_converts_to_numbers(change):
    x, y = records()
    assert tpr(ask(Splits(), fitted(forest(), change(x), y), change(x), y)["answers"]) > 0.3


def audit_of(model, **options):
    x, y = records()
    table = x.assign(y=y)
    sides = [table[MEMBER], None if options.pop("alone", False) else table[~MEMBER]]
    return privguard.audit(model, *sides, **{"label": "y", "models": 4, "progress": False} | options)


def failed(report):
    return [check.name for check in [*report.checks, *report.point().checks] if not check.passed]


def test_trees_in_a_class_of_the_users_are_read_or_fail_a_check():
    assert "split points" in failed(audit_of(fitted(InScaledSegments(), *records()), attack=["loss", "split-points"]))
    assert "adaptive attacks" in failed(audit_of(fitted(InSegments(), *records()), attack="lira"))


@pytest.mark.parametrize("name", STEP_FUNCTIONS)
def test_bins_and_calibrators_in_a_class_of_the_users_are_read_or_said_to_be_unread(name):
    x, y = records()
    reply = ask(Splits(), fitted(Logarithms(STEP_FUNCTIONS[name]), x, y), x, y)
    assert tpr(reply["answers"]) > 0.05 and reply["unread"] == ""
    for kind in (LogarithmsInHalves, Unused):
        assert ask(Splits(), fitted(kind(STEP_FUNCTIONS[name]), x, y), x, y)["unread"] == name


def test_calibrated_trees_in_a_class_of_the_users_are_read():
    x, y = records()
    reply = ask(Splits(), fitted(Logarithms(CalibratedClassifierCV(forest(), method="isotonic", cv=2)), x, y), x, y)
    assert tpr(reply["answers"]) > 0.05 and reply["unread"] == ""


def test_a_model_that_was_coarsened_once_and_then_fitted_again_gets_plain_references():
    model = fitted(forest(), *records())
    finish_coarsening(model)
    assert audit_of(model, alone=True, attack="split-points").point().typical.tpr["0.01"].low > 0.2


def test_bagged_boosters_are_audited_from_arrow_columns():
    x, y = records()
    table = x.assign(y=y, row_id=np.arange(len(y))).convert_dtypes(dtype_backend="pyarrow")
    model = fitted(ensemble.BaggingClassifier(TREES["LightGBM"], 2, random_state=0), x, y)
    report = privguard.audit(model, table[MEMBER], table[~MEMBER], label="y", models=2, progress=False)
    assert report.point().typical.attacks["split-points"].tpr["0.01"].low > 0.1


def test_an_audit_leaves_a_frozen_step_as_it_was():
    selector = RFE(forest(), n_features_to_select=4).fit(*records(1))
    with pytest.raises(privguard.InputError, match="FrozenEstimator"):
        audit_of(fitted(make_pipeline(FrozenEstimator(selector), forest()), *records()))
    assert type(selector) is RFE


def test_a_recipe_that_rounds_does_not_clear_a_model_that_did_not():
    model = fitted(forest(), *records())
    report = audit_of(model, alone=True, attack="split-points", train_fn=lambda fresh, x, y: fresh.fit(x.round(1), y))
    assert "split points like its stand-in's" in failed(report)


@pytest.mark.parametrize("is_coarsened", [True, False])
def test_a_boosters_own_file_gets_references_that_are_coarsened_as_it_was(tmp_path, is_coarsened):
    x, y = records()
    model, x = clone(TREES["LightGBM"]), x[MEMBER]
    model.fit(start_coarsening(model, x, np.arange(len(x))) if is_coarsened else x, y[MEMBER])
    model.booster_.save_model(tmp_path / "model.txt")
    references = audit_of(tmp_path / "model.txt", attack="split-points").point().typical.references
    assert (references.tpr["0.01"].value < 0.04) == is_coarsened


def test_a_model_that_trained_on_float32_is_read_from_float64():
    x, y = records()
    assert tpr(ask(Splits(), fitted(TREES["LightGBM"], x.astype(np.float32), y), x, y)["answers"]) > 0.15


def test_sparse_inputs():
    x, y = records()
    x = x.assign(kind=(x.c0 * 1000).round() % 60)
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    for last in (forest(max_features=None), TREES["LightGBM"]):
        assert tpr(ask(Splits(), fitted(make_pipeline(encoder, last), x, y), x, y)["answers"]) > 0.05


@pytest.mark.parametrize(
    "step",
    [
        MinMaxScaler(),
        MaxAbsScaler(),
        RobustScaler(),
        SimpleImputer(strategy="median"),
        KBinsDiscretizer(4),
        QuantileTransformer(n_quantiles=5),
        SplineTransformer(knots="quantile"),
    ],
    ids=lambda step: type(step).__name__,
)
@pytest.mark.filterwarnings("ignore")
def test_a_steps_extremes_and_quantiles_name_their_holders(step):
    x, y = records(width=60)
    assert tpr(ask(Splits(), fitted(make_pipeline(step, LogisticRegression(max_iter=5)), x, y), x, y)["file"]) > 0.05


def test_the_joint_attack_does_better_from_what_it_finds_than_beside_it():
    x, y = records()
    model = fitted(lightgbm.LGBMClassifier(n_estimators=15, num_leaves=8, verbose=-1, n_jobs=1), x, y)
    [sums] = ClassifierPredictor(model, Classification(("0", "1"))).sums(x, y, 1000).parts
    beside = solve(sums).refined + ask(Splits(), model, x, y)["file"]
    assert Roc.of(ask(Sums(), model, x, y)["refined"], MEMBER).auc > Roc.of(beside, MEMBER).auc


def test_an_onnx_file_of_trees_does_not_hide_its_split_points(tmp_path):
    x, y = records()
    x = x.to_numpy(np.float32)
    (tmp_path / "forest.onnx").write_bytes(to_onnx(fitted(forest(), x, y), x[:1]).SerializeToString())
    sides = (x[MEMBER], y[MEMBER]), (x[~MEMBER], y[~MEMBER])
    report = privguard.audit(tmp_path / "forest.onnx", *sides, model=forest(), models=4, progress=False)
    assert report.point().typical.attacks["split-points"].tpr["0.01"].low > 0.3


@pytest.mark.parametrize("name", ["tree", "forest", "histogram", "LightGBM", "XGBoost", "CatBoost", "calibrated"])
def test_answers_alone_tell_a_coarsened_model_from_a_plain_one(name):
    x, y = records()
    x, persons = x.assign(c0=np.log(x.c0), c1=(x.c1 * 1000).astype(int))[MEMBER], np.arange(MEMBER.sum())
    for inputs in (x, start_coarsening(clone(TREES[name]), x, persons)):
        predictor = ClassifierPredictor(clone(TREES[name]).fit(inputs, y[MEMBER]), None)
        assert ignores_rounding(predictor, TREES[name], x, persons) == (inputs is not x)
