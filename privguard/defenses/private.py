"""What the defenses with a guarantee share: a budget, as an epsilon or as the most that an attack may find."""

from typing import Self

from pydantic import Field, field_serializer, model_validator

from privguard.defenses.base import Defense
from privguard.errors import InputError
from privguard.settings.rates import HEADLINE_FPR, Fpr, Rate
from privguard.training.recipe import Ceiling


class PrivateTraining(Defense):
    """Given both an epsilon and a TPR, it adds the least noise that keeps within both."""

    epsilon: float | None = Field(None, ge=0.01, le=10_000, description="the privacy budget to spend")
    tpr: Rate | None = Field(None, description="the most members that any attack may find, as 10%")
    fpr: Fpr | None = Field(None, description="the false-positive rate of tpr; that of --fpr, or 1%, if unset")
    releases: int | None = Field(None, ge=2, le=1000, description="how many share epsilon and tpr, if not just one")

    @model_validator(mode="after")
    def _has_a_reachable_ceiling(self) -> Self:
        if self.fpr and not self.tpr:
            raise ValueError("fpr says where tpr holds, so give tpr too")
        if self.releases and not (self.epsilon or self.tpr):
            raise ValueError("releases share a budget, so give epsilon or tpr too")
        if self.tpr == 1:
            raise ValueError("a tpr of 100% asks for no noise at all")
        return self

    @field_serializer("tpr", "fpr")
    def _as_percent(self, rate: float | None) -> str | None:
        return None if rate is None else f"{100 * rate:.12g}%"

    def at_fpr(self, fpr: float) -> Self:
        """A spec that names no FPR means 1%, so any other is written into it."""
        return self.model_copy(update={"fpr": fpr}) if self.tpr and not self.fpr and fpr != HEADLINE_FPR else self

    @property
    def ceiling(self) -> Ceiling | None:
        if self.tpr is None:
            return None
        ceiling = Ceiling(tpr=self.tpr, fpr=self.fpr or HEADLINE_FPR)
        if not ceiling.is_reachable:
            raise InputError(f"{self} leaves no room above guessing, which finds as many as the FPR. Raise tpr.")
        return ceiling


def checked_delta(given: float | None, size: int) -> float:
    from privguard.training.dp.accountant import default_delta  # Opacus is slow to import

    delta = given or default_delta(size)
    if delta > 1 / max(size, 100):
        raise InputError(
            f"A delta of {delta:g} would allow whole records to be published. Keep it under 1 / {max(size, 100):,}."
        )
    return delta
