"""Naive Bayes stores each class's count, and its members' sums of each feature.

Its log-odds are linear in those features, and give away the ratios of the sums. So it counts as a linear model.
"""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB
from sklearn.preprocessing import binarize

from privguard.inspection.equations.systems import Equations, StoredSums, layer_equations, leaf_terms
from privguard.inspection.sums.records import FittedCandidates

_ROUNDING = 1e-8


def read_naive_bayes(model: Any, records: FittedCandidates) -> StoredSums:
    inputs = records.matrix
    counts = model.class_count_[:, None]
    if isinstance(model, GaussianNB):
        centre = model.theta_.mean(axis=0)
        means = model.theta_ - centre
        inputs = np.hstack([inputs - centre, (inputs - centre) ** 2])
        sums = counts * np.hstack([means, model.var_ - model.epsilon_ + means**2])
    elif isinstance(model, CategoricalNB):
        columns = zip(inputs.T, model.category_count_, strict=True)
        inputs = sparse.vstack([leaf_terms(codes, 1, stored.shape[1]) for codes, stored in columns]).T
        sums = np.hstack(model.category_count_)
    else:
        if isinstance(model, BernoulliNB) and model.binarize is not None:
            inputs = binarize(inputs, threshold=model.binarize)
        sums = model.feature_count_
    ones = np.ones((len(records), 1))
    inputs = sparse.hstack([ones, inputs], format="csr") if sparse.issparse(inputs) else np.hstack([ones, inputs])
    layers = [(inputs, records.one_hot[:, [at]], row[:, None]) for at, row in enumerate(np.hstack([counts, sums]))]
    return StoredSums([Equations(*layer_equations(layers), "exact", _ROUNDING, records.share, is_linear=True)])
