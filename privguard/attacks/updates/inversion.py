"""The records of an update, from the change of the weights."""

import torch
from pydantic import Field

from privguard.attacks.updates.base import (
    STRANGERS,
    Fitted,
    OnWeights,
    RecordAttack,
    is_recovered,
    matched,
    squared_distances,
)
from privguard.attacks.updates.bm_gan import BmGan, shadow_centres
from privguard.attacks.updates.evidence import Attacker, Contents, Seen, Shadows
from privguard.attacks.updates.reconstruction import single_baselines

_SURENESS = (-torch.inf, -8.0, -4.0, -2.0, -1.0, -0.6, -0.3, -0.1, 0.0)


class Inversion(OnWeights, RecordAttack):
    """A record that it is not sure enough of gives way to the k-means centre that the others leave uncovered."""

    name = "inversion"
    summary = "Rebuilds records from the change of the weights: exactly from a dense first layer, or by matching."
    sizes = "any"

    steps: int = Field(120, gt=0, description="of gradient matching")

    def fit(self, shadows: Shadows) -> Fitted:
        centres = shadow_centres(shadows.attacker, shadows.contents.size)

        def guess(seen: Seen, bar: float) -> torch.Tensor:
            clues = self.clues(seen)
            guesses = centres.repeat(len(clues), 1, 1)
            taken = torch.zeros(guesses.shape[:2], dtype=torch.bool, device=guesses.device)
            distances = squared_distances(clues.records, guesses)
            for record, misfit, distance in zip(
                *(part.unbind(1) for part in (clues.records, clues.misfits, distances)), strict=True
            ):
                updates = (misfit < bar).nonzero()[:, 0]
                slots = distance.masked_fill(taken, torch.inf).argmin(dim=1)[updates]
                guesses[updates, slots], taken[updates, slots] = record[updates], True
            return guesses

        real, strangers = shadows.contents.x(), shadows.attacker.records.x[:STRANGERS]

        def faults(bar: float) -> torch.Tensor:
            """The mean error, and the share of records that are not recovered."""
            guesses = matched(guess(shadows.seen, bar), real)
            missed = ~is_recovered(guesses, real, strangers)
            return torch.stack([(guesses - real).square().mean(), missed.float().mean()])

        # A noisy picture of the right record has a larger error than a blur has, and still gives that record away.
        blind = faults(-torch.inf).clamp(min=1e-12)
        bar = min(_SURENESS, key=lambda bar: (faults(bar) / blind).min().item())
        return Fitted(lambda seen: guess(seen, bar), f"records with a misfit under {bar:g}")

    def baselines(self, attacker: Attacker, truth: Contents) -> dict[str, torch.Tensor]:
        return single_baselines(attacker, truth) if truth.size == 1 else BmGan().baselines(attacker, truth)
