"""The shadow-model attack (Shokri et al. 2017)."""

from collections.abc import Callable

import numpy as np
from scipy.special import expit

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.tasks.logits import softmax

_MOST_ROWS = 24_000
_FEWEST_ROWS = 40  # of members and of non-members, for a class to get a classifier of its own
_TOP, _MOST_CLASSES = 3, 100
_NEWTON_STEPS = 8


def _features(answers: Answers) -> np.ndarray:
    """The log-probability vector, its largest entries in order, and phi, which keeps apart values near 1."""
    p = np.log(softmax(answers.logits) + 1e-12)
    return np.column_stack([p[:, :_MOST_CLASSES], np.sort(p, axis=1)[:, -_TOP:], answers.phi])


def _fit(rows: np.ndarray, member: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Logistic regression on standardised rows; returns the log-odds of membership at even priors."""
    center, scale = rows.mean(axis=0), rows.std(axis=0) + 1e-6
    design = np.ones((len(rows), rows.shape[1] + 1))
    design[:, :-1] = (rows - center) / scale
    weights, ridge = np.zeros(design.shape[1]), np.eye(design.shape[1])
    # Newton's method, written out: a library's checks cost more than each of these hundreds of small fits.
    for _ in range(_NEWTON_STEPS):
        p = expit(design @ weights)
        spread = design * np.sqrt(p * (1 - p) + 0.01)[:, None]
        step = np.linalg.solve(spread.T @ spread + ridge, design.T @ (member - p) - weights)
        weights += step
        if np.abs(step).max() < 0.02:
            break
    offset = weights[-1] - np.log(member.mean() / (1 - member.mean()))
    return lambda new: (new - center) / scale @ weights[:-1] + offset


class Shadow(Attack):
    name = "shadow"
    summary = "One classifier per class, trained to tell the references' member answers from the rest."
    task = "classification"
    needs_in = needs_out = False
    decides = True

    def obstacle(self, member: np.ndarray, pair: np.ndarray) -> str | None:
        if len(member) and (member.all() or not member.any()):
            return "it needs the references' answers on both their members and their non-members"
        return super().obstacle(member, pair)

    def calibrate(self, references: References) -> Scorer:
        sample = references.sample(_MOST_ROWS // len(references))
        rows = np.concatenate([_features(model) for model in sample.models])
        labels = np.concatenate([model.labels for model in sample.models])
        member = sample.member.ravel()
        shared = _fit(rows, member)
        by_class = {
            label: _fit(rows[labels == label], member[labels == label])
            for label in np.unique(labels)
            if np.bincount(member[labels == label], minlength=2).min() >= _FEWEST_ROWS
        }

        def score(target: Answers) -> np.ndarray:
            features = _features(target)
            scores = shared(features)
            for label, classifier in by_class.items():
                scores[target.labels == label] = classifier(features[target.labels == label])
            return scores

        return score
