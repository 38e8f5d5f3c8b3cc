"""HAMP (Chen and Pattabiraman 2024)."""

import numpy as np
from pydantic import Field
from scipy.stats import rankdata

from privguard.defenses.base import DefenderAnswers, Masking, State
from privguard.tasks.logits import softmax
from privguard.training.recipe import NetworkRecipe


class Hamp(Masking):
    name = "hamp"
    summary = "Trains toward high-entropy labels, and answers with a random input's scores in the true order."
    suits = "networks"
    reads_noise = True

    gamma: float = Field(0.95, gt=0, lt=1, description="entropy of the soft labels, as a share of the most")
    alpha: float = Field(0.001, ge=0, description="weight of the entropy bonus")

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return recipe.but(label_entropy=self.gamma, entropy_bonus=self.alpha)

    def fit(self, own: DefenderAnswers) -> State:
        return {"decoys": np.sort(own.random, axis=1)}

    def answer(self, probabilities: np.ndarray, rng: np.random.Generator, state: State) -> np.ndarray:
        decoys = state["decoys"][rng.integers(len(state["decoys"]), size=probabilities.shape[:-1])]
        answers = np.empty_like(probabilities)
        np.put_along_axis(answers, np.argsort(probabilities), decoys, axis=-1)
        return answers

    def undo(self, answers: np.ndarray) -> np.ndarray:
        """Only the order says anything of the record. The values would be noise to an attack."""
        return softmax(rankdata(answers, axis=-1))
