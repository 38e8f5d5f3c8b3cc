"""Everything that decides how a model is trained, apart from its data and its seed."""

import math
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from privguard.errors import InputError
from privguard.settings.run import Tune
from privguard.stats.f_dp import gaussian_mu_at
from privguard.training.compression import Compression

RECIPE_OPTIONS = ("epochs", "batch_size", "lr", "optimizer", "schedule", "weight_decay")
"""The user's options that set a network's recipe."""

_CALIBRATION_SHARE = 0.1
_FEWEST_CALIBRATION_STEPS = 8
_MOST_CALIBRATION_NOISE = 0.03  # as a share of an even class's records

ENCODER_DELTA = 1e-7
"""The most that the encoder of a bundle adds to a delta or to a ceiling, by naming a value that one record has."""


class Ceiling(BaseModel):
    """The TPR that no attack on one record may exceed, at an FPR."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tpr: float = Field(gt=0, lt=1)
    fpr: float = Field(gt=0, lt=1)

    @property
    def is_reachable(self) -> bool:
        """Guessing has a TPR of the FPR, and the accountants need some room above that."""
        return self.tpr > 1.05 * self.fpr + 10 * ENCODER_DELTA

    @property
    def mu(self) -> float:
        """Of the Gaussian mechanism that has it (Kulynych et al. 2024), with room for the encoder and for rounding."""
        return gaussian_mu_at(self.fpr, self.tpr - 2 * ENCODER_DELTA)


class PrivacyPlan(BaseModel):
    """DP-SGD's parameters and their price. Trainers and the accountant both read this one value."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    sample_rate: float = Field(gt=0, le=1)
    steps: int = Field(gt=0)
    noise_multiplier: float = Field(gt=0)
    clip: float = Field(gt=0)
    delta: float = Field(gt=0, lt=1)
    epsilon: float = Field(ge=0, description="spent, as an upper bound")
    accountant: Literal["prv", "rdp", "gaussian"]
    budget: float | None = Field(None, description="the epsilon that was asked for, if any")
    ceiling: Ceiling | None = Field(None, description="the one that was asked for, if any")
    encoder_mu: float = Field(0, ge=0, description="of a bundle's encoder, if it reads all records; epsilon covers it")
    unit: Literal["record", "person"] = Field("record", description="what a step samples; of a person, one record")


class Rounds(BaseModel):
    """Of boosting, where early stopping chose them. A file may store more than its predictions use."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    stored: int = Field(gt=0)
    used: int = Field(gt=0)


class TreePlan(BaseModel):
    """With random splits, each tree is one step of the `PrivacyPlan`. With chosen ones, the trees share its steps."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    count: int = Field(300, gt=0)
    depth: int = Field(3, gt=0)
    lr: float = Field(0.3, gt=0)
    splits: Literal["random", "chosen"] = "random"
    blind: float = Field(0.03, gt=0, description="the weight of splits where the noisy counts show no records")

    def is_covered_by(self, plan: PrivacyPlan) -> bool:
        return plan.sample_rate == 1 and plan.clip == 1 and (self.splits == "chosen" or plan.steps > self.count)


class Recipe(BaseModel):
    """Targets and references are trained from the same recipe. A family with settings of its own has a subclass."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    size: int = Field(gt=0, description="expected number of training records")
    privacy: PrivacyPlan | None = None

    @property
    def is_augmented(self) -> bool:
        """Whether the model trains on flipped and shifted images, which an attacker then asks about too."""
        return False

    @property
    def reads_validation(self) -> bool:
        """Whether training looks at records that the model does not train on."""
        return False

    def check(self) -> None:
        """Refuse a guarantee that training by this recipe would not have."""
        if self.privacy:
            raise InputError("This family of models cannot be trained with a guarantee. Use dp-sgd or dp-trees.")

    def for_references(self, size: int) -> Self:
        """That of the likest model with another number of records."""
        if self.privacy is None:
            return self.but(size=size)
        # The batch size, the steps and the noise stay the same. Such a model claims no guarantee.
        rate = min(1.0, self.privacy.sample_rate * self.size / size)
        return self.but(size=size, privacy=self.privacy.model_copy(update={"sample_rate": rate}))

    def but(self, **changes: Any) -> Self:
        if unknown := sorted(changes.keys() - type(self).model_fields.keys()):
            raise InputError(f"A defense sets '{unknown[0]}', which this family of models does not have.")
        return self.model_validate({**dict(self), **changes})


class EstimatorRecipe(Recipe):
    """The rest is in the estimator's own parameters."""

    hyperparameters: tuple[tuple[str, bool | int | float | str | None], ...] = ()
    rounds: Rounds | None = None
    coarsen: bool = False  # train trees on rounded values
    strip: bool = False  # remove a tree model's training statistics
    strip_factor: float = Field(1, ge=1)  # how many times as coarsely as usual that rounds the leaves


class TreesRecipe(Recipe):
    trees: TreePlan = TreePlan()
    free_scores: int = Field(1, gt=0, description="numbers in each leaf")

    def check(self) -> None:
        if self.privacy and not self.trees.is_covered_by(self.privacy):
            raise InputError("Private trees read every record in every step, and this plan accounts for less.")


class NetworkRecipe(Recipe):
    inputs: int | None = Field(None, description="values in one encoded record")
    epochs: int = Field(20, gt=0)
    batch_size: int = Field(64, gt=0)
    lr: float = Field(1e-3, gt=0)
    optimizer: Literal["adam", "adamw", "sgd"] = "adam"
    schedule: Literal["constant", "linear"] = "constant"  # linear: up over a tenth of the steps, then down to zero
    tune: Tune | None = None  # what is trained of a pretrained model
    bfloat16: bool = False  # for products in training; weights, DP's norms and noise, and answers stay in float32
    holds_statistics: bool = False  # BatchNorm keeps those that it came with, as it always does under DP-SGD
    momentum: float = 0.9  # of SGD
    weight_decay: float = 0.0
    dropout: float | None = None  # None leaves the module's own rate
    label_smoothing: float = 0.0
    label_entropy: float | None = None  # HAMP: of the soft labels, as a share of log(classes)
    entropy_bonus: float = 0.0  # HAMP
    target_loss: float | None = None  # RelaxLoss
    patience: int | None = None  # epochs without a better validation loss before stopping
    augment: bool = False
    calibrated_classes: int = 0  # if any, the last steps of DP-SGD put their predicted rates right
    compression: Compression | None = None  # of an update

    @property
    def is_augmented(self) -> bool:
        return self.augment

    @property
    def reads_validation(self) -> bool:
        return self.patience is not None

    @property
    def steps_per_epoch(self) -> int:
        return max(1, round(self.size / self.batch_size))

    @property
    def calibration_steps(self) -> int:
        """None are spent where the noise would put the rates more wrong than it finds them."""
        plan = self.privacy
        if plan is None or not self.calibrated_classes or plan.steps < 4 * _FEWEST_CALIBRATION_STEPS:
            return 0
        steps = max(round(_CALIBRATION_SHARE * plan.steps), _FEWEST_CALIBRATION_STEPS)
        each_class = plan.sample_rate * self.size / self.calibrated_classes
        return steps if plan.noise_multiplier / each_class / math.sqrt(steps) < _MOST_CALIBRATION_NOISE else 0

    @property
    def steps(self) -> int:
        """Those that follow a gradient."""
        return self.privacy.steps - self.calibration_steps if self.privacy else self.epochs * self.steps_per_epoch

    @property
    def beta1(self) -> float:
        """Adam's momentum."""
        return 0.9

    def lr_at(self, step: int) -> float:
        """Steps count from 0."""
        if self.schedule == "constant":
            return self.lr
        steps = self.steps
        warm_up = math.ceil(steps / 10)
        return self.lr * min((step + 1) / warm_up, (steps - step) / max(steps - warm_up, 1))

    def check(self) -> None:
        if self.privacy and self.target_loss:
            raise InputError("relaxloss steers by the whole batch's loss, which would void dp-sgd's guarantee.")

    def for_references(self, size: int) -> Self:
        """Fine-tuning is short, so a model that took fewer steps would be far less sure."""
        if self.privacy or not self.tune:
            return super().for_references(size)
        return self.but(size=size, batch_size=max(round(self.batch_size * size / self.size), 1))


class LanguageRecipe(NetworkRecipe):
    rank: int | None = Field(None, gt=0, description="of an adapter that privguard makes")
    goldfish: int | None = Field(None, gt=1, description="one token in so many is left out of the loss")
    redact: bool = False
    persons: int | None = Field(None, gt=0, description="in training, if a guarantee is to be for each of them")

    @property
    def beta1(self) -> float:
        """DP-SGD takes few steps, and the usual momentum would lag behind them."""
        return 0.6 if self.privacy else super().beta1

    def lr_at(self, step: int) -> float:
        """As in the library's own Trainer, the rate falls from the first step. Only DP-SGD warms up."""
        is_falling = self.schedule == "linear" and not self.privacy
        return self.lr * (1 - step / self.steps) if is_falling else super().lr_at(step)

    def check(self) -> None:
        if self.patience or self.target_loss:
            raise InputError("early-stopping and relaxloss do not apply to a language model. Give fewer --epochs.")


def default_recipe(size: int, convolutional: bool, **chosen: Any) -> NetworkRecipe:
    """Adam at 1e-3, with fewer epochs and larger batches for more data. `chosen` values other than None win."""
    if size < 1500:
        epochs, batch_size = (40 if convolutional else 100), 64
    elif size < 6000:
        epochs, batch_size = (25 if convolutional else 50), 64
    else:
        epochs, batch_size = (12, 128) if convolutional else (20, 256)
    defaults = {"size": size, "epochs": epochs, "batch_size": batch_size}
    return NetworkRecipe.model_validate(defaults | {key: value for key, value in chosen.items() if value is not None})
