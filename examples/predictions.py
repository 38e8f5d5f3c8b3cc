"""Saving outputs for `privguard audit --predictions`. Put any framework's training in `fit_and_predict`."""

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

X, y = make_classification(3000, flip_y=0.15, random_state=0)
member = np.arange(len(y)) < 2000  # what the released model trained on


def fit_and_predict(rows: np.ndarray) -> np.ndarray:
    """Train on `rows` exactly as the released model was trained, and answer for every record."""
    return RandomForestClassifier(10).fit(X[rows], y[rows]).predict_proba(X)


# References draw on members and non-members alike. Each pair splits them by a coin for each record.
coins = np.random.default_rng(0).random((8, len(y))) < 0.5
reference_member = np.array([side for coin in coins for side in (coin, ~coin)])

np.savez(
    "predictions.npz",
    labels=y,
    member=member,
    probabilities=fit_and_predict(member),
    reference_member=reference_member,
    reference_probabilities=[fit_and_predict(rows) for rows in reference_member],
)
