"""The loss attack (Yeom et al. 2018)."""

from privguard.attacks.membership.answers import References
from privguard.attacks.membership.base import Attack, Scorer


class LossAttack(Attack):
    """Scores phi, which orders records as the loss does but does not saturate."""

    name = "loss"
    summary = "Thresholds the target's confidence in the true class. Needs no references, and is weak."
    needs_in = needs_out = False
    min_pairs = 0

    def calibrate(self, references: References) -> Scorer:
        return lambda target: target.task.signal(target.logits, target.labels)
