"""The adapter for saved predictions: a model of any framework, known only by its outputs."""

from dataclasses import dataclass

import numpy as np

from privguard.data import Features
from privguard.data.readers.predictions import Outputs
from privguard.models.base import Predictor
from privguard.tasks import ScoreKind, Task


@dataclass(frozen=True, eq=False)
class SavedPredictor(Predictor):
    """`model` is its outputs [record, output], and its inputs pick records out of those. It has no learner."""

    saved_as: ScoreKind = "probabilities"

    @classmethod
    def each_of(cls, outputs: Outputs, task: Task) -> list["SavedPredictor"]:
        return [cls(values, task, saved_as=kind) for values, kind in zip(outputs.values, outputs.kinds, strict=True)]

    @property
    def kind(self) -> ScoreKind:
        return self.saved_as

    def outputs(self, inputs: Features) -> np.ndarray:
        return np.asarray(self.model[inputs])
