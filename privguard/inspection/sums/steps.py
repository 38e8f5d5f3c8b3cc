"""A Pipeline's earlier steps store sums too: means and moments, principal components, and document frequencies."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from privguard.frameworks.contents import contents
from privguard.frameworks.random_maps import RANDOM_MAPS, SameMap
from privguard.inspection.equations.systems import Equations, StoredSums, layer_equations
from privguard.inspection.sums.dense import Layer
from privguard.inspection.sums.records import FittedCandidates

_ROUNDING = 1e-5  # of statistics in float32, or from a randomised solver
MOST_UNREAD = 0.1  # learned numbers for each member; as many exact sums would give about 6% of members away


def read_steps(steps: Iterable[tuple[Any, Any]], records: FittedCandidates) -> StoredSums:
    """`steps` are the fitted transformers, each with its inputs."""
    layers = []
    unread = {}
    for step, inputs in steps:
        read = _layer(step, replace(records, inputs=inputs))
        if read:
            layers.append(read)
        elif not isinstance(step, (*RANDOM_MAPS, SameMap, FrozenEstimator)):
            unread[step] = _learned_numbers(step)
    parts = [Equations(*layer_equations(layers), "exact", _ROUNDING, records.share)] if layers else []
    if sum(map(len, unread.values())) <= MOST_UNREAD * records.members:
        return StoredSums(parts, spared=tuple(unread.values()))
    largest = max(unread, key=lambda step: len(unread[step]))
    return StoredSums(
        parts, f"no attack reads the {len(unread[largest]):,} numbers that its {type(largest).__name__} learned"
    )


def _learned_numbers(step: Any) -> np.ndarray:
    fitted = [value for name, value in vars(step).items() if name.endswith("_") and name != "categories_"]
    arrays = [value.data if sparse.issparse(value) else value for _, value in contents(fitted)]
    return np.unique(np.concatenate([np.zeros(0), *(array.ravel() for array in arrays if array.dtype.kind == "f")]))


def _layer(step: Any, records: FittedCandidates) -> Layer | None:
    ones = np.ones((len(records), 1))
    if isinstance(step, StandardScaler) and step.mean_ is not None:
        return _moments(step, records.matrix, ones)
    if isinstance(step, SimpleImputer) and step.strategy == "mean" and not sparse.issparse(records.inputs):
        known = records.matrix != step.missing_values
        return np.nan_to_num(records.matrix - step.statistics_) * known, ones, np.zeros((len(step.statistics_), 1))
    if isinstance(step, PCA | TruncatedSVD) and not (isinstance(step, PCA) and sparse.issparse(records.inputs)):
        return _components(step, records.matrix, ones)
    if isinstance(step, TfidfTransformer | TfidfVectorizer) and step.use_idf:
        smoothing = int(step.smooth_idf)
        frequencies = (records.members + smoothing) / np.exp(step.idf_ - 1) - smoothing
        return (sparse.csr_array(step.transform(records.inputs)) > 0).astype(np.float64), ones, frequencies[:, None]
    return None


def _moments(scaler: StandardScaler, inputs: Any, ones: np.ndarray) -> Layer:
    centre = 0 if sparse.issparse(inputs) else scaler.mean_
    shifted = inputs if sparse.issparse(inputs) else np.nan_to_num(inputs - centre)
    powers = [shifted]
    means = [scaler.mean_ - centre]
    if scaler.var_ is not None:
        powers.append(shifted**2)
        means.append(scaler.var_ + means[0] ** 2)
    stack = sparse.hstack if sparse.issparse(inputs) else np.hstack
    return (
        stack(powers),
        ones,
        np.nan_to_num(np.concatenate([scaler.n_samples_seen_ * mean for mean in means]))[:, None],
    )


def _components(step: Any, inputs: Any, ones: np.ndarray) -> Layer:
    """Each is an eigenvector of the members' scatter matrix. PCA's members also average to its mean."""
    axes = step.components_.T.astype(np.float64)
    stretched = axes * step.singular_values_**2
    if isinstance(step, TruncatedSVD):
        return inputs, inputs @ axes, stretched
    centred = inputs - step.mean_
    return centred, np.hstack([centred @ axes, ones]), np.hstack([stretched, np.zeros((len(axes), 1))])
