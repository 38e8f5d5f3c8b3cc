"""Membership inference. An attack is one file and one entry of `ATTACKS`."""

from collections.abc import Sequence

from privguard.attacks.membership.answers import Answers, References
from privguard.attacks.membership.base import Attack, Scorer
from privguard.attacks.membership.joint import Joint, JointFile, JointGaussian
from privguard.attacks.membership.label_only import LabelOnlyAttack
from privguard.attacks.membership.learned import Learned, LearnedJoint
from privguard.attacks.membership.lira import Lira, LiraOffline
from privguard.attacks.membership.loss import LossAttack
from privguard.attacks.membership.rmia import Rmia, RmiaOffline
from privguard.attacks.membership.shadow import Shadow
from privguard.attacks.membership.split_points import SplitPointAttack
from privguard.attacks.membership.tokens import ON_TOKENS
from privguard.plugins import Registry
from privguard.spec import parse

__all__ = ["ATTACKS", "Answers", "Attack", "References", "Scorer", "parse_attacks"]

_ON_FILES: list[type[Attack]] = [Joint, JointGaussian, JointFile, LearnedJoint]
_ON_ANSWERS: list[type[Attack]] = [
    LossAttack,
    Shadow,
    Rmia,
    RmiaOffline,
    Lira,
    LiraOffline,
    Learned,
    LabelOnlyAttack,
    SplitPointAttack,
    *ON_TOKENS,
]
ATTACKS = Registry("privguard.attacks", Attack, [*_ON_ANSWERS, *_ON_FILES])


def parse_attacks(specs: Sequence[str]) -> list[Attack]:
    """The attacks that `specs` name, without repeats."""
    attacks = [attack for spec in specs for attack in parse(spec, "attack", ATTACKS)]
    return list({str(attack): attack for attack in attacks}.values())
