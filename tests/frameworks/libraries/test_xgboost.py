"""Each objective and kind of booster is trained again as it was, or is refused by name."""

import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import privguard
from privguard import InputError
from privguard.frameworks.cloning import configured
from privguard.models.formats import read_model
from privguard.models.learners.estimators import EstimatorLearner
from tests.training.helpers import classes as classes_of

QUICK = {"models": 4, "attack": ["lira", "joint"], "progress": False}
USUAL = {"n_estimators": 4, "max_depth": 3, "learning_rate": 0.4, "random_state": 7, "n_jobs": 1}
X = np.random.default_rng(0).normal(size=(400, 4))
NUMBER = np.exp(X[:, 0] / 2 + np.random.default_rng(1).normal(size=400) / 2)
LABELS = {1: NUMBER, 2: (NUMBER > 1).astype(int), 3: np.digitize(NUMBER, [0.7, 1.4])}
AUDITED = [
    (2, {"objective": "binary:hinge"}),
    (2, {"objective": "reg:logistic"}),
    (2, {"objective": "multi:softprob", "num_class": 2}),
    (2, {"objective": "multi:softmax", "num_class": 2}),
    (2, {"booster": "dart", "rate_drop": 0.5, "one_drop": 1, "normalize_type": "forest"}),
    (2, {"booster": "gblinear", "reg_lambda": 0.1, "updater": "coord_descent", "max_depth": None}),
    (2, {"num_parallel_tree": 3, "subsample": 0.6}),
    (2, {"base_score": 0.9}),
    (3, {"objective": "multi:softmax"}),
    (3, {"multi_strategy": "multi_output_tree"}),
    (1, {"objective": "count:poisson", "max_delta_step": 1}),
    (1, {"objective": "reg:gamma"}),
    (1, {"objective": "reg:tweedie", "tweedie_variance_power": 1}),
    (1, {"objective": "reg:quantileerror", "quantile_alpha": 0.8}),
    (1, {"objective": "reg:pseudohubererror", "huber_slope": 3}),
]


def design(classes, parameters):
    return (xgboost.XGBRegressor if classes == 1 else xgboost.XGBClassifier)(**USUAL | parameters)


def reloaded(model):
    """As from its file. Its own `save_model` fails where scikit-learn is much newer than XGBoost."""
    booster = model.get_booster().copy()
    kind = "classifier" if hasattr(model, "predict_proba") else "regressor"
    booster.set_attr(scikit_learn=f'{{"_estimator_type": "{kind}"}}')
    return xgboost.Booster(model_file=booster.save_raw("json"))


@pytest.mark.parametrize(("classes", "parameters"), AUDITED, ids=str)
def test_a_reference_on_the_same_records_is_the_same_model(classes, parameters):
    model = design(classes, parameters).fit(X, LABELS[classes])
    fresh = design(classes, parameters)
    from_file = reloaded(model), EstimatorLearner("", lambda: fresh, fresh)
    for given in ((model, None), (model.get_booster(), None), from_file):
        learner, target = EstimatorLearner.like(*given)
        assert bool(learner.lost_recipe) == (given[0] is model.get_booster() and model.booster == "gblinear")
        if learner.lost_recipe:
            continue
        count = classes if hasattr(target, "classes_") else None
        reference = configured(learner.sample, (), 0, count).fit(X, LABELS[classes])
        for one in (target, reference):
            margins = one.predict(X, output_margin=True)
            np.testing.assert_allclose(margins, model.predict(X, output_margin=True), atol=1e-5)


def test_a_forests_references_are_forests():
    fresh = xgboost.XGBRFClassifier(n_estimators=5, max_depth=3, random_state=7, n_jobs=1)
    model = clone(fresh).fit(X, LABELS[2])
    stored = reloaded(model)
    learner, _ = EstimatorLearner.like(stored, EstimatorLearner("", lambda: fresh, fresh))
    reference = configured(learner.sample, (), 0, 2).fit(X, LABELS[2])
    np.testing.assert_allclose(reference.predict_proba(X), model.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(("classes", "parameters"), [one for one in AUDITED if one[0] > 1], ids=str)
def test_a_files_decisions_are_those_of_its_booster(classes, parameters):
    model = design(classes, parameters).fit(X, LABELS[classes])
    learner, target = EstimatorLearner.like(reloaded(model), None)
    predictor = learner.predictor(target, classes_of(classes))
    margins = model.get_booster().predict(xgboost.DMatrix(X), output_margin=True)
    theirs = margins > 0 if margins.ndim == 1 else margins.argmax(axis=1)
    np.testing.assert_array_equal(predictor.scores(X).argmax(axis=1), theirs)
    np.testing.assert_array_equal(predictor.decisions(X, predictor.scores(X)), theirs)


@pytest.mark.parametrize(
    ("classes", "parameters", "cause"),
    [
        (2, {"objective": "binary:logitraw"}, "binary:logitraw.*not probabilities"),
        (2, {"objective": "reg:squarederror"}, "reg:squarederror.*not probabilities"),
        (2, {"objective": "rank:pairwise"}, "rank:pairwise"),
        (1, {"objective": "survival:cox"}, "survival:cox"),
        (1, {"objective": "reg:quantileerror", "quantile_alpha": np.array([0.1, 0.9])}, "2 labels or quantiles"),
    ],
)
def test_answers_that_would_be_misread_are_refused(classes, parameters, cause):
    sides = [(X[rows], LABELS[classes][rows]) for rows in np.s_[:200, 200:]]
    model = design(classes, parameters).fit(*sides[0])
    for target in (model, make_pipeline(model), reloaded(model)):
        with pytest.raises(InputError, match=cause):
            privguard.audit(target, *sides, **QUICK)


def test_the_old_binary_format_is_named(tmp_path):
    (tmp_path / "model.bin").write_bytes(b"binf" + bytes(200))
    with pytest.raises(InputError, match=r"old binary format.*\.ubj"):
        read_model(tmp_path / "model.bin", trusted=False)


def test_categories_keep_the_order_that_the_model_met():
    """Before 3.1 it stores only their codes."""
    names = np.array(["low", "mid", "high"])
    table = pd.DataFrame({"a": X[:, 1], "level": pd.Categorical(names[LABELS[3]], names), "y": LABELS[2]})
    model = design(2, {"enable_categorical": True}).fit(table[["a", "level"]][:200], table.y[:200])
    right = np.mean(model.predict(table[["a", "level"]][200:]) == table.y[200:])
    point = privguard.audit(reloaded(model), table[:200], table[200:], label="y", model=design(2, {}), **QUICK).point()
    assert (point.accuracy.value, point.unread) == (pytest.approx(right), None)
