"""The candidates as the last step of an estimator meets them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight

from privguard.data import Features


@dataclass(frozen=True, eq=False)
class Records:
    inputs: Features
    one_hot: np.ndarray  # [record, the model's class]; all 0 for a class that it never saw
    members: int  # how many of them it trained on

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
        labels = model.classes_[self.one_hot.argmax(axis=1)]
        rule = getattr(model, "class_weight", None)
        return self.one_hot @ compute_class_weight(rule, classes=model.classes_, y=labels)[:, None]
