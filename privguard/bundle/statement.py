"""What a bundle claims."""

import math
from collections.abc import Sequence

from privguard.bundle.holdout import drops_copies
from privguard.bundle.manifest import EarlierRelease, PrivacyStatement
from privguard.bundle.series import as_release, composed_guarantee
from privguard.bundle.statistics import Statistics
from privguard.data.encoding.declared import Declared
from privguard.defenses import Stack
from privguard.errors import InputError
from privguard.report.schema import fpr_key
from privguard.report.text import rate
from privguard.settings.train import TrainSettings
from privguard.stats.f_dp import gaussian_tpr
from privguard.training.recipe import ENCODER_DELTA, PrivacyPlan
from privguard.verdict.stated_epsilon import SEARCHED

_PUBLIC = (
    "Taken as public are the names of the columns and which of them have pandas' category type; "
    "the file's layout (its text encoding, separator, header, and title or closing rows); "
    "the shape of an array's records, and the number type of an array of images; "
    "the spelling of class names, and which spellings are one class; "
    "the options and any declared schema; "
    "and the weights of a pretrained model, or any that your own factory starts from."
)
_NOT_COVERED = (
    "Not covered are what was done to the records beforehand, other models trained on them, "
    "choosing among those, and whether train refuses the data or the gate passes the model."
)
_CHOSEN = f"It was trained with differential privacy, but no epsilon covers how it was picked. {SEARCHED}."
_OUTPUT_DEFENSE = "The output defense guards answers only: whoever holds this bundle can bypass it."


def bundle_ceilings(plan: PrivacyPlan, encoder_epsilon: float, delta: float, fprs: Sequence[float]) -> list[float]:
    """A record bears on what the plan covers or else on the encoder alone, so the higher of their ceilings holds."""
    from privguard.training.dp.accountant import gaussian_mu, tpr_ceilings  # Opacus is slow to import

    mu = gaussian_mu(encoder_epsilon, min(delta, ENCODER_DELTA))
    of_encoder = [min(gaussian_tpr(fpr, mu) + ENCODER_DELTA, 1) for fpr in fprs]
    return list(map(max, tpr_ceilings(plan, fprs), of_encoder))


def with_earlier_releases(
    statement: PrivacyStatement, plan: PrivacyPlan | None, earlier: Sequence[EarlierRelease], fpr: float
) -> PrivacyStatement:
    """What they come to together is said first, so that no reader takes the bundle's own epsilon for it."""
    if not earlier or statement.epsilon is None:
        return statement
    before = "the release before it" if len(earlier) == 1 else f"the {len(earlier):,} releases before it"
    sentence = f"Together with {before}, there is no guarantee, since they do not all have one for a {statement.unit}."
    if together := composed_guarantee([*earlier, as_release(plan, statement)], [fpr]):
        sentence = (
            f"Together with {before}, its epsilon is {math.ceil(together.epsilon * 1e3) / 1e3:.3f} at delta "
            f"{together.delta:g}, and its ceiling is {_rounded_up(together.ceiling[fpr_key(fpr)])} at {rate(fpr)} FPR."
        )
    return statement.model_copy(update={"text": f"{sentence} What follows is for this one alone. {statement.text}"})


def _rounded_up(share: float) -> str:
    return rate(math.ceil(share * 1e5) / 1e5)


def privacy_statement(
    plan: PrivacyPlan | None,
    known: Statistics,
    stack: Stack,
    settings: TrainSettings,
    declared: Declared,
    searched: bool,
) -> PrivacyStatement:
    served = [_OUTPUT_DEFENSE] if stack.outputs else []
    if plan is None or searched:
        why = [_CHOSEN] if plan else []
        text = " ".join(["This model has no formal privacy guarantee.", *why, *served])
        return PrivacyStatement(epsilon=None, delta=None, unit=None, text=text)
    if known.shared_mu > plan.encoder_mu:
        raise InputError(
            f"What {stack} leaves for the encoder depends on the data, so it cannot be stated in a bundle."
        )
    if settings.samples_persons and plan.unit != "person":
        raise InputError(f"{stack} draws records and not persons, so it gives no guarantee per person.")
    epsilon = max(plan.epsilon, known.epsilon)
    delta = max(plan.delta, known.delta)
    per_person = settings.group is not None
    unit = "person" if per_person else "record"
    if drops_copies(settings):
        unit += " with all its copies"
    fpr = plan.ceiling.fpr if plan.ceiling else settings.headline_fpr
    [ceiling] = bundle_ceilings(plan, known.epsilon, delta, [fpr])
    sentences = [
        f"Everything in this bundle is ({math.ceil(epsilon * 1e3) / 1e3:.3f}, {delta:g})-differentially private "
        f"for adding or removing one {unit}.",
        f"No test of whether it was used has a TPR above {_rounded_up(ceiling)} at {rate(fpr)} FPR.",
    ]
    if settings.public_classes:
        sentences.append("The set of class names was declared public.")
    if declared.distinct_people:
        sentences.append("Identical rows were declared to be different people; copies of one person are not covered.")
    text = " ".join([*sentences, _PUBLIC, _NOT_COVERED, *served])
    return PrivacyStatement(
        epsilon=epsilon,
        delta=delta,
        unit="person" if per_person else "record",
        text=text,
        encoder_epsilon=known.epsilon,
    )
