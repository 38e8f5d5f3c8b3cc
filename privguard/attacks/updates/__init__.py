"""Attacks on online updates (Salem et al. 2020, "Updates-Leak"). An attack is one file and one entry here."""

from privguard.attacks.updates.base import UpdateAttack
from privguard.attacks.updates.bm_gan import BmGan
from privguard.attacks.updates.inversion import Inversion
from privguard.attacks.updates.label import Label
from privguard.attacks.updates.label_distribution import LabelDistribution
from privguard.attacks.updates.membership import Membership
from privguard.attacks.updates.on_weights import LabelDistributionWeights, LabelWeights, MembershipWeights
from privguard.attacks.updates.reconstruction import Reconstruction
from privguard.attacks.updates.tokens import Tokens

__all__ = ["UPDATE_ATTACKS", "UpdateAttack"]

_BUILT_IN: list[type[UpdateAttack]] = [Label, Reconstruction, LabelDistribution, BmGan, Membership]
_BUILT_IN += [Inversion, LabelWeights, LabelDistributionWeights, MembershipWeights, Tokens]
UPDATE_ATTACKS = {attack.name: attack for attack in _BUILT_IN}
