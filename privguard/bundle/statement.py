"""What a bundle claims."""

from privguard.bundle.manifest import PrivacyStatement
from privguard.bundle.statistics import Statistics
from privguard.defenses import Stack
from privguard.training.recipe import PrivacyPlan


def privacy_statement(plan: PrivacyPlan | None, known: Statistics, stack: Stack, per_person: bool) -> PrivacyStatement:
    served = " The output defense guards answers only: whoever holds this bundle can bypass it." * bool(stack.outputs)
    if plan is None:
        return PrivacyStatement(
            epsilon=None, delta=None, unit=None, text="This model has no formal privacy guarantee." + served
        )
    epsilon, delta, unit = (
        max(plan.epsilon, known.epsilon),
        max(plan.delta, known.delta),
        "person" if per_person else "record",
    )
    text = (
        f"Everything in this bundle is ({epsilon:.3f}, "
        f"{delta:g})-differentially private for adding or removing one {unit}. "
        "The names and types of the columns (identifiers among them), the size and value range of images, "
        "the spelling of class names and any declared schema are "
        "taken as public. Other models trained on the same records, and choosing among them, are not covered."
    )
    return PrivacyStatement(epsilon=epsilon, delta=delta, unit="person" if per_person else "record", text=text + served)
