"""In scikit-learn's gradient boosting, the nodes just above the leaves keep their residuals' mean and variance."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from privguard.frameworks.ensembles.base import Boosting
from privguard.inspection.equations.systems import LeafSums
from privguard.inspection.sums.boosting import residuals
from privguard.inspection.sums.records import FittedCandidates


def residual_moments(model: Any, boosting: Boosting, records: FittedCandidates) -> Iterator[LeafSums]:
    inputs = records.matrix.astype(np.float32)
    margins = np.tile(boosting.start, (len(records), 1))
    for index, (part, tree) in enumerate(zip(model.estimators_.ravel(), boosting.trees, strict=True)):
        output = index % margins.shape[1]
        if output == 0:
            errors, _ = residuals(margins, records)
        above = np.flatnonzero(~tree.is_leaf & (tree.is_leaf[tree.left] | tree.is_leaf[tree.right]))
        passes = sparse.csr_array(part.decision_path(inputs).T)[above]
        means, counts = part.tree_.value[above, 0, 0], part.tree_.n_node_samples[above]
        yield LeafSums((passes * errors[:, output]).tocsr(), counts * means)
        yield LeafSums((passes * errors[:, output] ** 2).tocsr(), counts * (part.tree_.impurity[above] + means**2))
        margins[:, output] += tree.values[boosting.reached[index]]
