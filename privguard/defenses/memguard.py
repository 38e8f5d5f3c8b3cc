"""MemGuard (Jia et al. 2019)."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from privguard.defenses.base import DefenderAnswers, Masking, State
from privguard.tasks.logits import softmax

_MOST_ROWS = 1000
_STEPS, _STEP_SIZE, _HALVINGS = 60, 0.4, 12
_LEAST_SHARE = 1e-3  # answers are flattened to this, since the classifier has no gradient where they saturate


def membership_logit(logits: np.ndarray, state: State) -> tuple[np.ndarray, np.ndarray]:
    """The defender's classifier on sorted answers [record], and its gradient with respect to `logits`."""
    p = softmax(logits)
    hidden = np.tanh(p @ state["w1"] + state["b1"])
    by_p = ((1 - hidden**2) * state["w2"][:, 0]) @ state["w1"].T
    return hidden @ state["w2"][:, 0] + state["b2"], p * (by_p - (p * by_p).sum(axis=1, keepdims=True))


class MemGuard(Masking):
    """It moves every answer that it can, which is the paper's setting with no budget on distortion."""

    name = "memguard"
    summary = "Moves each answer, keeping its label, until the defender's membership classifier reads 0.5."
    reads_records = True

    def fit(self, own: DefenderAnswers) -> State:
        count = min(len(own.members), len(own.non_members), _MOST_ROWS)
        rng = np.random.default_rng(0)
        rows = np.concatenate([rng.permutation(side)[:count] for side in (own.members, own.non_members)])
        classifier = MLPClassifier((16,), "tanh", solver="lbfgs", alpha=0.1, max_iter=50, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier.fit(-np.sort(-rows), np.arange(2 * count) < count)
        (w1, w2), (b1, b2) = classifier.coefs_, classifier.intercepts_
        return {"w1": w1, "b1": b1, "w2": w2, "b2": b2}

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        flat = probabilities.reshape(-1, probabilities.shape[-1])
        order = np.argsort(-flat, kind="stable")
        # Sorted logits are moved and sorted again, so the label stays on top.
        before = np.log(np.maximum(np.take_along_axis(flat, order, axis=1), _LEAST_SHARE))
        after, side = before.copy(), np.sign(membership_logit(before, state)[0])
        moving = np.arange(len(flat))
        for _ in range(_STEPS):
            score, gradient = membership_logit(after[moving], state)
            short = score * side[moving] > 0
            moving, gradient = moving[short], gradient[short]
            step = _STEP_SIZE * side[moving, None] / (np.linalg.norm(gradient, axis=1, keepdims=True) + 1e-30)
            before[moving] = after[moving]
            after[moving] = -np.sort(step * gradient - after[moving])
        # Where the gradient led nowhere, the line to the flattest or the surest answer may still cross.
        ramp = -np.arange(before.shape[1], dtype=float)
        for far in (1e-3 * ramp, np.maximum(10 * ramp, -10) + 1e-3 * ramp):
            stuck = membership_logit(after, state)[0] * side > 0
            stuck &= membership_logit(far[None], state)[0] * side < 0
            before[stuck], after[stuck] = after[stuck], far
        for _ in range(_HALVINGS):
            middle = (before + after) / 2
            short = (membership_logit(middle, state)[0] * side > 0)[:, None]
            before, after = np.where(short, middle, before), np.where(short, after, middle)
        answers = np.empty_like(flat)
        np.put_along_axis(answers, order, softmax(after), axis=1)
        return answers.reshape(probabilities.shape)
