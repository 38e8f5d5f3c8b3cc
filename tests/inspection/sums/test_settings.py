"""Whatever a model's settings, its sums hold for its true members as well as they claim to, or are left unread."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, linear_model, svm, tree
from sklearn.base import is_classifier
from sklearn.datasets import make_classification
from xgboost import XGBClassifier, XGBRegressor

import privguard
from privguard.inspection.equations.coins import solve
from privguard.inspection.equations.misfit import misfits, sketch
from privguard.inspection.sums.estimators import read_estimator
from privguard.inspection.sums.records import FittedCandidates
from privguard.models.trees.strip import can_strip, is_stripped
from privguard.stats.roc import Roc

COLUMNS = 30
MONOTONE = [1, -1] + [0] * (COLUMNS - 2)
WEIGHTS = {"class_weight": ["balanced", "balanced", {1: 2.7}]}
TREE = {
    "max_depth": [2, 6],
    "min_samples_leaf": [3, 20],
    "max_features": [0.5],
    "ccp_alpha": [0.002],
    "min_weight_fraction_leaf": [0.02],
    "max_leaf_nodes": [12],
}
FOREST = TREE | {"bootstrap": [True, False], "max_samples": [0.3], "monotonic_cst": [MONOTONE]}
CRITERIA = {"criterion": ["absolute_error", "poisson"]}
BOOSTING = TREE | {"learning_rate": [0.02, 0.7], "subsample": [0.6], "n_iter_no_change": [5], "init": ["zero"]}
HISTOGRAM = {
    "learning_rate": [0.02, 0.7],
    "l2_regularization": [0.5, 30],
    "max_depth": [1, 3],
    "min_samples_leaf": [2, 50],
    "max_features": [0.5],
    "max_bins": [16],
    "early_stopping": [True],
    "categorical_features": [[2]],
    "monotonic_cst": [MONOTONE],
    "interaction_cst": ["pairwise"],
}
SHARED = {
    "learning_rate": [0.02, 0.7],
    "reg_alpha": [0.3, 3],
    "reg_lambda": [0, 30],
    "max_depth": [1, 3],
    "subsample": [0.6],
    "colsample_bytree": [0.5],
    "min_child_weight": [0.1, 5],
    "max_bin": [16],
    "scale_pos_weight": [0.4, 3.3],
}
LIGHTGBM = SHARED | {
    "subsample_freq": [1, 2],
    "pos_bagging_fraction": [0.7],
    "neg_bagging_fraction": [0.4],
    "boost_from_average": [False],
    "is_unbalance": [True],
    "extra_trees": [True],
    "min_child_samples": [3, 60],
    "min_split_gain": [2],
    "categorical_column": [[2]],
}
XGBOOST = SHARED | {"gamma": [1], "base_score": [0.3], "tree_method": ["exact", "approx"], "grow_policy": ["lossguide"]}
# Most of these leave a model unread, so at most one is drawn.
RARE = {
    "LGBM": [
        {"boosting_type": "dart"},
        {"boosting_type": "rf"},
        {"data_sample_strategy": "goss"},
        {"monotone_constraints": MONOTONE},
        {"max_delta_step": 0.5},
        {"path_smooth": 5},
        {"use_quantized_grad": True},
        {"linear_tree": True},
        {"sigmoid": 2},
        {"reg_sqrt": True},
        {"cegb_penalty_split": 0.001},
        *({"objective": name} for name in ("multiclassova", "cross_entropy", "huber", "poisson", "regression_l1")),
    ],
    "XGB": [
        {"booster": "dart", "rate_drop": 0.3},
        {"booster": "gblinear"},
        {"num_parallel_tree": 2},
        {"multi_strategy": "multi_output_tree"},
        {"sampling_method": "gradient_based"},
        {"monotone_constraints": tuple(MONOTONE)},
        {"max_delta_step": 0.5},
        *({"objective": name} for name in ("binary:logitraw", "binary:hinge", "multi:softmax", "count:poisson")),
        *({"objective": name} for name in ("reg:absoluteerror", "reg:pseudohubererror", "reg:gamma")),
    ],
    "Gradient": [{"loss": name} for name in ("exponential", "huber", "absolute_error")],
    "Hist": [{"loss": name} for name in ("poisson", "absolute_error")],
}
CONVERGED = {"tol": 1e-8, "max_iter": 3000}
LINEAR = {"fit_intercept": [False]}
FAMILIES = [
    (tree.DecisionTreeClassifier(), TREE | WEIGHTS | {"criterion": ["entropy"], "monotonic_cst": [MONOTONE]}),
    (tree.DecisionTreeRegressor(), TREE | CRITERIA | {"monotonic_cst": [MONOTONE]}),
    (ensemble.RandomForestClassifier(8), FOREST | {"class_weight": ["balanced", "balanced_subsample", {1: 2.7}]}),
    (ensemble.ExtraTreesClassifier(8), FOREST | WEIGHTS),
    (ensemble.RandomForestRegressor(5), FOREST | CRITERIA),
    (ensemble.GradientBoostingClassifier(n_estimators=5), BOOSTING),
    (ensemble.GradientBoostingRegressor(n_estimators=8), BOOSTING),
    (ensemble.HistGradientBoostingClassifier(max_iter=5), HISTOGRAM | WEIGHTS),
    (ensemble.HistGradientBoostingRegressor(max_iter=8), HISTOGRAM),
    (LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1), LIGHTGBM | WEIGHTS),
    (LGBMRegressor(n_estimators=8, verbose=-1, n_jobs=1), LIGHTGBM),
    (XGBClassifier(n_estimators=8, n_jobs=1, verbosity=0), XGBOOST),
    (XGBRegressor(n_estimators=8, n_jobs=1, verbosity=0), XGBOOST),
    (
        linear_model.LogisticRegression(**CONVERGED),
        LINEAR | WEIGHTS | {"C": [0.01], "solver": ["newton-cholesky", "liblinear", "saga"], "l1_ratio": [0.5, 1]},
    ),
    (linear_model.RidgeClassifier(), LINEAR | WEIGHTS | {"alpha": [100], "positive": [True]}),
    (svm.LinearSVC(**CONVERGED), LINEAR | WEIGHTS | {"C": [0.01], "penalty": ["l1"]}),
    (linear_model.Ridge(), LINEAR | {"alpha": [100], "positive": [True]}),
    (linear_model.ElasticNet(0.01, **CONVERGED), LINEAR | {"l1_ratio": [0.1, 1], "positive": [True]}),
]
pytestmark = pytest.mark.filterwarnings("ignore")


def drawn(family, seed, count=600):
    """A model of random settings on random records, with who its members are. None if its library refuses them."""
    rng = np.random.default_rng(seed)
    blank, choices = family
    settings = {name: values[rng.integers(len(values))] for name, values in choices.items() if rng.random() < 0.3}
    for start, rare in RARE.items():
        if type(blank).__name__.startswith(start) and rng.random() < 0.25:
            settings |= rare[rng.integers(len(rare))]
    x = rng.normal(size=(count, COLUMNS))
    x[:, 2] = rng.integers(7, size=count)
    signal = x[:, 0] - x[:, 1] * x[:, 3] + x[:, 2] % 2 + rng.normal(size=count)
    member = rng.random(count) < 0.7
    if is_classifier(blank):
        cuts = [[0.8], [0.3], [0.97], [0.6, 0.85], [0.1, 0.5, 0.7]][rng.integers(5)]
        y = np.digitize(signal, np.quantile(signal, cuts))
        records = FittedCandidates(x, np.eye(len(cuts) + 1)[y], member.sum())
    else:
        y = (signal + rng.choice([10, 300])) * rng.choice([1, 1e4])
        records = FittedCandidates(x, np.ones((count, 1)), member.sum(), y)
    try:
        model = type(blank)(**blank.get_params() | settings | {"random_state": seed}).fit(x[member], y[member])
    except Exception:
        return None
    return model, records, member


def misfit(equations, member):
    """The members' mean squared residual, in the unit of `noise`."""
    residuals = equations.terms.apply(member[:, None] * 1.0)[:, 0] - equations.sums
    return residuals @ residuals / equations.terms.squared_norms().sum()


def alarms(sums, member):
    found = [known for part in sums.parts if (known := sketch(part, member.sum())) is not None]
    return bool(found) and misfits(np.stack(found), member)


def name_of(family):
    return type(family[0]).__name__


@pytest.mark.parametrize("family", FAMILIES, ids=name_of)
def test_sums_hold_for_the_true_members_as_well_as_they_claim_to(family):
    checked = 0
    for model, records, member in filter(None, (drawn(family, seed) for seed in range(8))):
        is_balanced = getattr(model, "class_weight", None) == "balanced"
        for stripped in (False, True) if can_strip(model) else (False,):
            try:
                sums = read_estimator(privguard.strip(model) if stripped else model, records)
            except privguard.InputError:
                assert stripped and not read_estimator(model, records).parts
                continue
            assert sums.parts or sums.unread
            assert not alarms(sums, member), model
            for part in sums.parts:
                is_of_all = part.share > 0.97 * records.share
                if part.fit == "proportional" or not part.terms.shape[0] or not is_of_all:
                    continue
                if is_balanced and (stripped or part.is_linear):  # few sums do not settle the classes' counts
                    is_few = part.terms.shape[0] < 0.05 * member.sum()
                    assert is_few or misfit(part, member) < max(0.05, 5 * part.noise), model
                else:
                    assert misfit(part, member) < (50 if part.noise < 1e-6 else 5) * part.noise, model
                checked += 1
    assert checked


def unbalanced(classes, columns=10, count=1500):
    shares = [0.8, 0.2] if classes == 2 else [0.6, 0.3, 0.1]
    x, y = make_classification(count, columns, n_informative=6, n_classes=classes, weights=shares, random_state=0)
    member = np.random.default_rng(0).random(count) < np.where(y == 0, 0.58, 0.62)
    return x[member], y[member], FittedCandidates(x, np.eye(classes)[y], member.sum()), member


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "model",
    [
        ensemble.HistGradientBoostingClassifier(max_iter=3, l2_regularization=2, class_weight="balanced"),
        LGBMClassifier(n_estimators=3, reg_alpha=1, class_weight="balanced", verbose=-1, n_jobs=1),
        ensemble.ExtraTreesClassifier(3, min_samples_leaf=9, class_weight="balanced", random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_trees_show_their_balanced_weights_exactly(model, classes):
    x, y, records, member = unbalanced(classes)
    (part,) = read_estimator(model.fit(x, y), records).parts
    assert part.fit == "exact" and misfit(part, member) < 1e-9


def test_a_linear_models_balanced_weights_are_solved_for():
    x, y, records, member = unbalanced(2, columns=260, count=600)
    model = linear_model.LogisticRegression(C=0.003, class_weight="balanced", tol=1e-8).fit(x, y)
    (part,) = read_estimator(model, records).parts
    assert misfit(part, member) < 1e-8
    assert Roc.of(solve(part).refined, member).tpr(0.01) > 0.95


@pytest.mark.parametrize(
    ("model", "weight"),
    [
        (ensemble.HistGradientBoostingClassifier(max_iter=10), 1.01),
        (LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1), 1.01),
        (XGBClassifier(n_estimators=10, n_jobs=1), 0.7),
    ],
    ids=["histogram", "lightgbm", "xgboost"],
)
def test_the_check_finds_weights_that_the_model_does_not_state(model, weight):
    x, y, records, member = unbalanced(2)
    assert not alarms(read_estimator(model.fit(x, y), records), member)
    assert alarms(read_estimator(model.fit(x, y, sample_weight=np.where(y, weight, 1)), records), member)


def test_class_weights_are_looked_up_by_the_classes_names():
    x, y, records, member = unbalanced(2)
    model = LGBMClassifier(n_estimators=5, class_weight={1: 3}, verbose=-1, n_jobs=1).fit(x, y + 1)
    assert misfit(read_estimator(model, records).parts[0], member) < 1e-9


def without_counts(stored, x, y):
    model = ensemble.ExtraTreesClassifier(10, min_samples_leaf=3, random_state=0).fit(x, y)
    for part in model.estimators_:
        part.tree_.n_node_samples[:] = part.tree_.weighted_n_node_samples[:] = stored
        part.tree_.impurity[:] = 0
    return model


def test_stripped_trees_whose_counts_are_one_are_read_by_their_values():
    x, y, records, member = unbalanced(2, count=600)
    model = without_counts(1, x, y)
    (part,) = read_estimator(model, records).parts
    assert is_stripped(model) and misfit(part, member) < 1e-9
    assert Roc.of(solve(part).refined, member).auc > 0.6


def test_trees_whose_counts_are_zero_are_read_by_their_votes():
    """As diffprivlib's are."""
    x, y, records, member = unbalanced(2, count=600)
    model = without_counts(0, x, y)
    for part in model.estimators_:
        part.tree_.value[:] = np.eye(2)[part.tree_.value.argmax(axis=2)]
    (part,) = read_estimator(model, records).parts
    assert not is_stripped(model) and part.fit == "proportional"
    assert Roc.of(solve(part).refined[records.one_hot[:, 1] > 0], member[records.one_hot[:, 1] > 0]).auc > 0.6
