"""The limits on what attribute inference and attacks on updates gain over their baselines."""

from collections.abc import Iterator, Sequence

from privguard.report.reading import AnyPoint
from privguard.report.schema import Point
from privguard.report.updates import ON_WEIGHTS, UpdatePoint, twins
from privguard.settings.policy import EVERY_ATTACK, Policy
from privguard.verdict.bounds import Bound, more
from privguard.verdict.findings import Finding


def _limit(attack: str, size: int, policy: Policy) -> float | None:
    """A limit on an attack on answers holds for its twin on the weights too."""
    limits = policy.max_gain
    return limits.get(attack) or limits.get(twins(size).get(attack, attack)) or limits.get(EVERY_ATTACK)


def _unread_weights(point: UpdatePoint, policy: Policy) -> Iterator[Finding]:
    limited = [name for name in twins(point.update_size) if _limit(name, point.update_size, policy)]
    served = "If nobody receives the model's versions, add --queries-only."
    if missing := [name for name in limited if name not in point.attacks]:
        detail = f"{', '.join(missing)} did not run. Run updates again with no --attack. {served}"
        yield Finding("the weights", "undecided", detail)
    elif limited and point.unread:
        yield Finding("the weights", "undecided", f"{point.unread}. {served}")


def gain_findings(point: UpdatePoint, policy: Policy) -> Iterator[Finding]:
    if policy.max_gain and not (policy.queries_only or point.broken):
        yield from _unread_weights(point, policy)
    for attack, figures in (point.on_answers() if policy.queries_only else point.attacks).items():
        limit = _limit(attack, point.update_size, policy)
        if not limit:
            continue
        bound = Bound(limit, more("updates (--weight-updates)" if attack in ON_WEIGHTS else "target updates"))
        if figures.gain:
            yield bound.finding(f"gain of {attack}", figures.gain)
        else:
            yield Finding(f"gain of {attack}", "undecided", "too few target updates to measure it.")
        if figures.recovered_gain:  # one record may come back whole while the mean error hardly falls
            yield bound.finding(f"records recovered by {attack}, beyond its baselines", figures.recovered_gain)
        # One column can be given away while the mean over all of them is low.
        gains = {recovery.column: recovery.gain for recovery in figures.columns if recovery.gain}
        if gains:
            column = max(gains, key=lambda column: bound.severity(gains[column]))
            yield bound.finding(f"gain of {attack} on {column}", gains[column])


def secret_findings(point: Point, policy: Policy) -> Iterator[Finding]:
    """The surest guesses are too few for a pass to wait for, so they count only when they are clearly over."""
    limits = {_key(name): limit for name, limit in policy.max_gain.items()}
    for secret in point.secrets:
        limit = limits.get(_key(secret.column), limits.get(EVERY_ATTACK))
        if not limit:
            continue
        bound = Bound(limit, more("records"))
        name = f"gain in inferring {secret.column}"
        if secret.everyone and secret.everyone.gain:
            yield bound.finding(name, secret.everyone.gain)
        else:
            yield Finding(name, "undecided", "too few records to measure it.")
        if secret.surest and secret.surest.gain and secret.surest.gain.low > limit:
            yield bound.finding(f"{name}, surest guesses", secret.surest.gain)
    for column in limits.keys() - {EVERY_ATTACK, *(_key(secret.column) for secret in point.secrets)}:
        yield Finding(f"gain in inferring {column}", "undecided", "not measured. Give it as --secret.")


def _key(column: str) -> str:
    return " ".join(column.lower().replace("_", " ").split())


def missing_attacks(points: Sequence[AnyPoint], policy: Policy) -> Iterator[Finding]:
    """A limit on an attack that ran at none of the points cannot pass."""
    ran = {attack for point in points if isinstance(point, UpdatePoint) for attack in point.attacks}
    ran -= ON_WEIGHTS if policy.queries_only else set()
    for attack in policy.max_gain:
        if attack != EVERY_ATTACK and attack not in ran:
            yield Finding(f"gain of {attack}", "undecided", "no such attack ran at these update sizes.")
