"""The candidates as the last step of an estimator meets them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from privguard.data import Features


@dataclass(frozen=True, eq=False)
class FittedCandidates:
    inputs: Features
    one_hot: np.ndarray  # [record, the model's class]; all 0 for a class that it never saw
    members: float  # how many of them it trained on
    numbers: np.ndarray | None = None  # [record] or [record, label], where leaves store means; `one_hot` is then all 1
    shares: np.ndarray | None = None  # [record]: of its class's candidates, the share that are members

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

    @property
    def labels(self) -> np.ndarray:
        """[record, class or label]"""
        return self.one_hot if self.numbers is None else self.numbers.reshape(len(self), -1)

    @property
    def members_by_class(self) -> np.ndarray:
        """[class]: the counts to be expected."""
        return np.asarray(self.share * self.one_hot.sum(axis=0).clip(1))

    def class_weights(self, model: Any) -> np.ndarray:
        """[class], from the model's `class_weight`. Without `shares`, balanced ones are a guess."""
        rule = getattr(model, "class_weight", None)
        counts = self.one_hot.sum(axis=0) if self.shares is None else self.shares @ self.one_hot / self.share
        if not rule or self.numbers is not None:
            return np.ones(len(counts))
        if isinstance(rule, str):
            return np.asarray(counts.sum() / len(counts) / np.maximum(counts, 1))
        is_by_number = isinstance(model, HistGradientBoostingClassifier)
        return np.array([rule.get(key, 1) for key in (range(len(counts)) if is_by_number else model.classes_)], float)
