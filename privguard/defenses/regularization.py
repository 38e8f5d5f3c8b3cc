"""Ordinary regularizers of networks. None gives a guarantee."""

from pydantic import Field

from privguard.defenses.base import Defense, tuned_part
from privguard.models import Learner
from privguard.training.recipe import NetworkRecipe

_DECAY_LADDERS = {None: (0.001, 0.003, 0.01, 0.03, 0.1, 0.3), "head": (0.0001, 0.001, 0.01, 0.1)}


class WeightDecay(Defense):
    name = "weight-decay"
    summary = "An L2 penalty on the weights, applied in the optimizer."

    strength: float = Field(0.01, gt=0, description="added to each gradient, times the weight")

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        strengths = {None: "0.01,0.05", "head": "0.001"}.get(tuned_part(learner))
        return [f"weight-decay:strength={strengths}"] if strengths else []

    @classmethod
    def ladders(cls, learner: Learner) -> list[list[str]]:
        strengths = _DECAY_LADDERS.get(tuned_part(learner))
        return [[f"weight-decay:strength={strength}" for strength in strengths]] if strengths else []

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return recipe.but(weight_decay=self.strength)


class Dropout(Defense):
    name = "dropout"
    summary = "Sets the rate of every nn.Dropout layer."

    rate: float = Field(0.5, gt=0, lt=1, description="share of units dropped")

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        rates = {None: "0.5,0.8", "head": "0.5"}.get(tuned_part(learner))
        return [f"dropout:rate={rates}"] if rates else []

    @classmethod
    def ladders(cls, learner: Learner) -> list[list[str]]:
        return [] if tuned_part(learner) else [[f"dropout:rate={rate}" for rate in (0.5, 0.8, 0.9)]]

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return recipe.but(dropout=self.rate)


class LabelSmoothing(Defense):
    name = "label-smoothing"
    summary = "Trains toward soft labels. It often makes leakage worse."
    task = "classification"

    amount: float = Field(0.1, gt=0, lt=1, description="probability spread evenly over the classes")

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return [] if tuned_part(learner) else ["label-smoothing:amount=0.1"]

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return recipe.but(label_smoothing=self.amount)


class EarlyStopping(Defense):
    name = "early-stopping"
    summary = "Keeps the weights of the epoch with the lowest loss on held-out records."

    patience: int = Field(3, gt=0, description="epochs to wait for a lower loss")

    @classmethod
    def sweep(cls, learner: Learner) -> list[str]:
        return [cls.name] if tuned_part(learner) in (None, "head") else []

    @classmethod
    def ladders(cls, learner: Learner) -> list[list[str]]:
        return [] if tuned_part(learner) else [[cls.name]]

    def change_recipe(self, recipe: NetworkRecipe) -> NetworkRecipe:
        return recipe.but(patience=self.patience)
