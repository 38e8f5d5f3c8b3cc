"""The output filters that services use. Each keeps the label, so the label-only attack answers them all."""

import numpy as np
from pydantic import Field

from privguard.defenses.base import Masking, State
from privguard.tasks.logits import softmax


class TopK(Masking):
    name = "top-k"
    summary = "Returns the k largest probabilities, and zero for the rest."

    k: int = Field(3, gt=0, description="how many classes are shown")

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        shown = probabilities.copy()
        np.put_along_axis(shown, np.argsort(-probabilities, kind="stable")[..., self.k :], 0, axis=-1)
        return shown

    def undo(self, answers: np.ndarray) -> np.ndarray:
        """The hidden classes share what the shown ones leave. With one class hidden, that is exact."""
        hidden, shown = answers == 0, np.where(answers > 0, answers, 1).min(axis=-1, keepdims=True)
        each = (1 - answers.sum(axis=-1, keepdims=True)) / np.maximum(hidden.sum(axis=-1, keepdims=True), 1)
        return np.where(hidden, each.clip(0, 0.999 * shown), answers)


class Rounding(Masking):
    name = "rounding"
    summary = "Rounds each probability."

    decimals: int = Field(1, ge=1, le=12, description="decimal places kept")

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        return probabilities.round(self.decimals)


class Temperature(Masking):
    name = "temperature"
    summary = "Divides the logits before the softmax. It can be undone exactly."

    t: float = Field(5.0, gt=0, description="above 1, answers look less confident")

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return softmax(np.log(probabilities) / self.t)

    def undo(self, answers: np.ndarray) -> np.ndarray:
        powers = (answers / np.maximum(answers.max(axis=-1, keepdims=True), 1e-300)) ** self.t
        return powers / np.maximum(powers.sum(axis=-1, keepdims=True), 1)


class LabelOnly(Masking):
    name = "label-only"
    summary = "Returns the predicted class alone."

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        return np.eye(probabilities.shape[-1])[probabilities.argmax(axis=-1)]
