"""The contents of report.json for `updates`."""

from typing import Any, Literal, NamedTuple

from pydantic import Field

from privguard.errors import InputError
from privguard.report.schema import Check, Figures, Node, Report, Share
from privguard.spec import same_spec
from privguard.stats.estimate import Estimate

STREAM = 100  # one update hardly moves accuracy, but the damage of many adds up


class Kind(NamedTuple):
    """What is found out about an update, by the attack for one record and the attack for several."""

    title: str
    single: str
    several: str

    def attack(self, update_size: int) -> str:
        return self.single if update_size == 1 else self.several


KINDS = (
    Kind("Labels", "label", "label-distribution"),
    Kind("Records", "reconstruction", "bm-gan"),
    Kind("Membership", "membership", "membership"),
)
WEIGHT_KINDS = (
    Kind("Labels", "label-weights", "label-distribution-weights"),
    Kind("Records", "inversion", "inversion"),
    Kind("Membership", "membership-weights", "membership-weights"),
)
TOKENS = Kind("Tokens", "tokens", "tokens")  # from the weights of a model with an embedding
ON_WEIGHTS = {name for kind in (*WEIGHT_KINDS, TOKENS) for name in (kind.single, kind.several)}


def twins(update_size: int) -> dict[str, str]:
    """For each attack on the weights, the one on answers that asks the same."""
    return {
        ours.attack(update_size): theirs.attack(update_size) for ours, theirs in zip(WEIGHT_KINDS, KINDS, strict=True)
    }


class Comparison(Node):
    """An attack beside one baseline, paired by update."""

    baseline: Estimate | None
    difference: Estimate | None = Field(description="in the metric's unit; above zero, the attack is better")
    gain: Estimate | None


class ColumnRecovery(Node):
    """One column of a table. The error is the share of wrong values, or the MSE of standardised ones."""

    column: str
    metric: Literal["error rate", "mse"]
    attack: Estimate
    baseline: Estimate
    gain: Estimate | None = Field(description="its interval holds for all columns at once")


class UpdateFigures(Node):
    metric: str
    attack: Estimate | None
    baseline: Estimate | None = Field(description="the strongest baseline for this attack")
    gain: Estimate | None = Field(
        description="the share of the baseline's error that the attack removes; for membership, 2 AUC - 1"
    )
    difference: Estimate | None = Field(None, description="from the strongest baseline; above zero is better")
    strongest_baseline: str | None = None
    baselines: dict[str, Comparison] = {}
    choice: str | None = Field(None, description="the input or score that did best on held-out shadow updates")
    shadow_gain: Estimate | None = Field(None, description="the gain on the held-out shadow model")
    queries: int | None = Field(1, description="how often each query was repeated; null for without limit")
    leakage: Figures | None = Field(None, description="for membership: AUC and TPR at low FPR")
    columns: list[ColumnRecovery] = []
    recovered: Share | None = Field(None, description="of the records, those nearer their guess than 1,000 others are")
    recovered_baseline: Share | None = Field(None, description="the same for the baseline that recovers most")
    recovered_gain: Estimate | None = Field(None, description="of the records that this baseline misses")

    @property
    def larger_gain(self) -> Estimate | None:
        """In the mean error, or in the records recovered."""
        return max(filter(None, [self.gain, self.recovered_gain]), key=lambda gain: gain.value, default=None)

    @property
    def found(self) -> bool:
        """Whether the attack beat every baseline, with intervals that exclude zero."""
        return any(gain.low > 0 for gain in (self.gain, self.recovered_gain) if gain)


class UpdateGuarantee(Node):
    """(epsilon, delta)-differential privacy for adding or removing one record of an update."""

    epsilon: float = Field(ge=0)
    delta: float
    accountant: str
    composed: dict[str, float] = Field(description="epsilon for a record that is in this many updates")
    label_ceiling: float | None = Field(description="at size 1, the label accuracy that no attack can exceed")


class UpdatePoint(Node):
    defense: str
    update_size: int
    accuracy: Share | None = Field(description="after one update, on the answers as they are served")
    epsilon: float | None = Field(ge=0)
    broken: str | None = None
    attacks: dict[str, UpdateFigures]
    other_queries: dict[str, UpdateFigures] = Field(
        {}, description="where repeating a query helps: each attack with the other number of repeats"
    )
    accuracy_before: Share | None = None
    accuracy_later: Share | None = Field(None, description=f"over the last fifth of one run of {STREAM} updates")
    guarantee: UpdateGuarantee | None = None
    checks: list[Check] = []
    unread: str | None = Field(None, description="why the attacks on the weights may miss what those give away")
    recipe: dict[str, Any] = {}

    def on_answers(self) -> dict[str, UpdateFigures]:
        return {name: figures for name, figures in self.attacks.items() if name not in ON_WEIGHTS}

    def strongest(self) -> tuple[str, Estimate] | None:
        """The attack with the largest gain."""
        gains = [(name, gain) for name, figures in self.attacks.items() if (gain := figures.larger_gain)]
        return max(gains, key=lambda entry: entry[1].value, default=None)


class UpdatesReport(Report):
    kind: Literal["updates"]
    points: list[UpdatePoint] = Field(min_length=1)
    split: dict[str, int] = Field({}, description="records in each of the disjoint parts of the data")

    @property
    def reads_weights(self) -> bool:
        return any(ON_WEIGHTS & point.attacks.keys() for point in self.points)

    def sizes(self) -> list[int]:
        return sorted({point.update_size for point in self.points})

    def defenses(self) -> list[str]:
        return list(dict.fromkeys(point.defense for point in self.points))

    def point(self, defense: str | None = None, update_size: int | None = None) -> UpdatePoint:
        """The one point with that defense and size."""
        fitting = [
            point
            for point in self.points
            if (defense is None or same_spec(point.defense, defense)) and update_size in (None, point.update_size)
        ]
        if len(fitting) != 1:
            listed = ", ".join(f"{point.defense} at size {point.update_size}" for point in self.points)
            raise InputError(f"Pick one point by its defense and update size, from: {listed}.")
        return fitting[0]
