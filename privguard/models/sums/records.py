"""The candidates as the last step of an estimator meets them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from privguard.data import Features


@dataclass(frozen=True, eq=False)
class Records:
    inputs: Features
    one_hot: np.ndarray  # [record, the model's class]; all 0 for a class that it never saw
    members: float  # how many of them it trained on
    numbers: np.ndarray | None = None  # a regressor's labels; `one_hot` then has one class for all

    def __len__(self) -> int:
        return len(self.one_hot)

    @property
    def share(self) -> float:
        return self.members / len(self)

    @property
    def matrix(self) -> Any:
        if sparse.issparse(self.inputs):
            return sparse.csr_array(self.inputs, dtype=np.float64)
        return np.asarray(self.inputs, np.float64)

    def weights(self, model: Any) -> np.ndarray:
        """[record, 1], from the model's `class_weight`. The candidates stand in for the members in a balanced one."""
        rule = getattr(model, "class_weight", None)
        weights = np.ones(self.one_hot.shape[1])
        if rule == "balanced":
            weights = len(self) / len(weights) / np.maximum(self.one_hot.sum(axis=0), 1)
        elif rule:  # some estimators key it by the class's number
            weights = np.array([rule.get(name, rule.get(index, 1)) for index, name in enumerate(model.classes_)])
        return self.one_hot @ weights[:, None]
