import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import privguard
from privguard.models.learners.estimator_predictors import ClassifierPredictor
from privguard.tasks import Classification


def test_accuracy_and_a_bundles_predictions_follow_the_models_own_threshold():
    x, y = make_classification(900, flip_y=0.2, random_state=0)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(x[:500], y[:500])
    assert (model.predict(x) != model.predict_proba(x).argmax(axis=1)).mean() > 0.2
    report = privguard.audit(model, (x[:500], y[:500]), (x[500:], y[500:]), models=0, attack="loss", progress=False)
    assert report.point().accuracy.value == pytest.approx(model.score(x[500:], y[500:]))
    bundle = privguard.train(x, y, model=model, progress=False)
    np.testing.assert_array_equal(bundle.predict(x), bundle.model.predict(x))


@pytest.mark.parametrize("classes", [3, 4])
@pytest.mark.parametrize(
    "wrap", [lambda svc: svc, lambda svc: make_pipeline(StandardScaler(), GridSearchCV(svc, {"C": [1, 3]}, cv=2))]
)
def test_margins_for_pairs_of_classes_become_margins_for_classes(classes, wrap):
    x, y = make_classification(200, n_informative=6, n_classes=classes, random_state=0)
    pairwise, by_class = (wrap(SVC(decision_function_shape=shape)).fit(x, y) for shape in ("ovo", "ovr"))
    before = pairwise.decision_function(x)
    scores = ClassifierPredictor(pairwise, Classification(tuple("abcd"[:classes]))).scores(x)
    np.testing.assert_allclose(scores, by_class.decision_function(x))
    np.testing.assert_array_equal(pairwise.decision_function(x), before)
