"""Attribute inference (Jayaraman and Evans 2022). The attacker knows a record but for one column.

They try each value on the model, and weigh its answers with a prior from an imputer that never saw the model.
"""

from collections.abc import Callable

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from privguard.attacks.membership.moments import masked_mean
from privguard.attacks.membership.perceptron import fit_perceptron
from privguard.tasks.logits import softmax

_FOLDS = 3
_MOST_PLAYERS = 4  # references that the weighing is learned on
_LEAST_CHANCE = 1e-4


def impute(known: np.ndarray, values: np.ndarray, count: int, units: np.ndarray) -> np.ndarray:
    """Each of `count` values' probability [record, value], from what is `known` of other units' records."""
    fold = np.random.default_rng(0).integers(_FOLDS, size=units.max() + 1)[units]
    prior = np.full((len(values), count), _LEAST_CHANCE)
    for held_out in (fold == index for index in np.unique(fold)):
        seen = np.unique(values[~held_out])
        if len(seen) < 2:
            prior[np.ix_(held_out, seen)] += 1
            continue
        trees = HistGradientBoostingClassifier(
            max_iter=50, max_leaf_nodes=12, l2_regularization=5, early_stopping=False, random_state=0
        )
        with threadpool_limits(1, "openmp"):
            trees.fit(known[~held_out], values[~held_out])
            prior[np.ix_(held_out, seen)] += trees.predict_proba(known[held_out])
    return prior / prior.sum(axis=1, keepdims=True)


def _evidence(signal: np.ndarray, usual: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """[record, value, feature]. `usual` is the signal of models that did not train on the record."""
    features = [np.log(prior), usual]
    for values in (np.log(prior), signal, signal - usual):
        features += [values - values.max(axis=1, keepdims=True), values - values.mean(axis=1, keepdims=True)]
    return np.stack([*features, signal, signal - usual], axis=-1, dtype=np.float32)


def calibrate(
    signals: np.ndarray, member: np.ndarray, prior: np.ndarray, values: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """From a target's signal [record, value] to each value's probability.

    The references' `signals` [model, record, value] on their own members, whose `values` the attacker knows, show
    how to weigh the evidence. `member` is [model, record].
    """
    usual = masked_mean(signals, ~member[..., None], signals.mean(axis=0))
    is_true = values[:, None] == np.arange(prior.shape[1])
    players = list(zip(signals, member, strict=True))[:_MOST_PLAYERS]
    rows = np.concatenate([_evidence(signal, usual, prior)[inside] for signal, inside in players])
    truth = np.concatenate([is_true[inside] for _, inside in players])
    classifier = fit_perceptron(rows.reshape(-1, rows.shape[-1]), truth.ravel())

    def posterior(signal: np.ndarray) -> np.ndarray:
        evidence = _evidence(signal, usual, prior)
        log_odds = classifier(evidence.reshape(-1, evidence.shape[-1])).reshape(prior.shape)
        return softmax(-np.logaddexp(0, -log_odds))

    return posterior
