"""Models of several labels, of which one is so rare that some references train on nobody who has it."""

import numpy as np
import pytest
from catboost import CatBoost, CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import privguard
from privguard.frameworks.libraries import as_estimator
from privguard.models.learners.estimator_inputs import with_both_values
from privguard.models.learners.networks import NetworkPredictor
from privguard.tasks.multilabel import Multilabel

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 4))
Y = np.column_stack([X[:, :2] + RNG.normal(size=(600, 2)) > 0, np.arange(600) == 7]).astype(int)
CAT = {"loss_function": "MultiLogloss", "iterations": 3, "verbose": False, "allow_writing_files": False}


@pytest.mark.parametrize(
    "design",
    [
        MultiOutputClassifier(LogisticRegression()),
        MultiOutputClassifier(LGBMClassifier(n_estimators=3, verbose=-1)),
        ClassifierChain(DecisionTreeClassifier(max_depth=3)),
        CatBoostClassifier(**CAT),
    ],
)
def test_a_label_that_one_member_has_does_not_stop_the_audit(design):
    sides = (X[:300], Y[:300]), (X[300:], Y[300:])
    report = privguard.audit(design.fit(*sides[0]), *sides, models=4, attack="lira", progress=False)
    assert report.references == 4
    assert next(check for check in report.checks if check.name == "references like the target").passed


def test_one_label_of_one_record_changes_and_only_for_an_estimator_that_needs_it():
    x, y = X[300:], Y[300:]
    assert with_both_values(DecisionTreeClassifier(), x, y) is y
    changed = with_both_values(MultiOutputClassifier(LogisticRegression()), x, y)
    assert np.argwhere(changed != y).tolist() == [[0, 2]]


def test_a_bare_catboost_model_of_several_labels_is_a_classifier():
    bare = CatBoost(CAT).fit(X, Y)
    np.testing.assert_allclose(as_estimator(bare).predict_proba(X), bare.predict(X, "Probability"))


def test_a_softmax_hides_the_labels_scores_so_the_file_is_not_cleared():
    sigmoid, softmax = (
        NetworkPredictor(nn.Sequential(nn.Linear(4, 3), head), Multilabel(tuple("abc"))).sums(np.float32(X), Y, 300)
        for head in (nn.Sigmoid(), nn.Softmax(1))
    )
    assert not sigmoid.unread
    assert "softmax" in softmax.unread
