"""From a table to a gated release: compare, train, audit, gate. Run it as `python examples/release.py`."""

from sklearn.datasets import make_classification

import privguard
from privguard.testing import assert_private

X, y = make_classification(6000, n_features=8, n_informative=5, flip_y=0.15, random_state=0)
limits = {"max_tpr": "15%", "max_epsilon": 4, "min_accuracy": "65%"}

sweep = privguard.compare(X, y, defense="dp-sgd:epsilon=1,4", epochs=10, models=8, **limits)
print(sweep.summary)

privguard.train(X, y, defense=sweep.recommended, epochs=10, out="privguard-model")
report = privguard.audit("privguard-model", models=4, out="privguard-audit")
print(report.summary)

assert_private("privguard-audit", artifact="privguard-model/bundle", **limits)
print("Released. First predictions:", privguard.load("privguard-model/bundle").predict(X[:5]))
