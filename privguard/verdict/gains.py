"""The limits on what attacks on updates gain over their baselines."""

from collections.abc import Iterator, Sequence

from privguard.report.reading import AnyPoint
from privguard.report.updates import UpdatePoint
from privguard.settings.policy import EVERY_ATTACK, Policy
from privguard.verdict.bounds import Bound, more
from privguard.verdict.findings import Finding


def gain_findings(point: UpdatePoint, policy: Policy) -> Iterator[Finding]:
    for attack, figures in point.attacks.items():
        limit = policy.max_gain.get(attack, policy.max_gain.get(EVERY_ATTACK))
        if not limit:
            continue
        bound = Bound(limit, more("target updates"))
        if figures.gain:
            yield bound.finding(f"gain of {attack}", figures.gain)
        else:
            yield Finding(f"gain of {attack}", "undecided", "too few target updates to measure it.")
        # One column can be given away while the mean over all of them is low.
        gains = {recovery.column: recovery.gain for recovery in figures.columns if recovery.gain}
        if gains:
            column = max(gains, key=lambda column: bound.severity(gains[column]))
            yield bound.finding(f"gain of {attack} on {column}", gains[column])


def missing_attacks(points: Sequence[AnyPoint], policy: Policy) -> Iterator[Finding]:
    """A limit on an attack that ran at none of the points cannot pass."""
    ran = {attack for point in points if isinstance(point, UpdatePoint) for attack in point.attacks}
    for attack in policy.max_gain:
        if attack != EVERY_ATTACK and attack not in ran:
            yield Finding(f"gain of {attack}", "undecided", "no such attack ran at these update sizes.")
