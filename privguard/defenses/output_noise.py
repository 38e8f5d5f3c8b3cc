"""Random noise on every answer."""

import math
from typing import Literal

import numpy as np
from pydantic import Field

from privguard.defenses.base import OutputDefense, State
from privguard.models import Learner


class OutputNoise(OutputDefense):
    name = "output-noise"
    summary = "Adds fresh noise to each probability, or to a standardised prediction. Repeating a query undoes it."

    scale: float = Field(0.1, gt=0, le=1000, description="half-width of uniform noise, or deviation of Gaussian")
    distribution: Literal["uniform", "gaussian"] = Field("uniform", description="uniform or gaussian")
    queries: int | None = Field(
        None, gt=0, le=10_000, description="most times the service answers one query; no limit if unset"
    )

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return ["output-noise:scale=0.3"]

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        shape = probabilities.shape
        noisy = rng.uniform(-1, 1, shape) if self.distribution == "uniform" else rng.standard_normal(shape)
        noisy *= self.scale
        noisy += probabilities
        if shape[-1] == 1:  # a regressor's
            return noisy
        np.clip(noisy, 0, 1, out=noisy)
        noisy[~noisy.any(axis=-1)] = 1  # every class was clipped away
        return noisy / noisy.sum(axis=-1, keepdims=True)

    def repeats(self) -> float:
        return self.queries or math.inf
