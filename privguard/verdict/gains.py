"""The limits on what attribute inference, extraction and attacks on updates gain over their baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from privguard.report.reading import AnyPoint
from privguard.report.schema import Point
from privguard.report.updates import ON_WEIGHTS, TOKENS, UpdatePoint, twins
from privguard.settings.policy import EVERY_ATTACK, Policy
from privguard.verdict.bounds import held_to, severity
from privguard.verdict.findings import Finding, Limit
from privguard.verdict.remedies import More, RunAgain


def _limit(attack: str, size: int, policy: Policy) -> float | None:
    """A limit on an attack on answers holds for its twin on the weights too."""
    limits = policy.max_gain
    if attack == TOKENS.single:  # they are what can be rebuilt of a text
        return limits.get(attack) or _limit("inversion", size, policy)
    return limits.get(attack) or limits.get(twins(size).get(attack, attack)) or limits.get(EVERY_ATTACK)


def _unread_weights(point: UpdatePoint, policy: Policy) -> Iterator[Finding]:
    limited = [name for name in twins(point.update_size) if _limit(name, point.update_size, policy)]
    if missing := [name for name in limited if name not in point.attacks]:
        found = f"{', '.join(missing)} did not run."
        yield Finding("weights", "undecided", found, (RunAgain("updates"), "all-attacks", "withhold-versions"))
    elif limited and point.unread:
        yield Finding("weights", "undecided", point.unread, ("withhold-versions",))
    elif TOKENS.single in point.attacks and (limit := _limit(TOKENS.single, point.update_size, policy)):
        # Whoever can rebuild a text can also tell that it was used, so that figure bounds what other layers show.
        membership = point.attacks.get("membership-weights")
        if not (membership and membership.gain and membership.gain.high <= limit):
            found = "only their embedding was searched for texts, and membership-weights does not rule out the rest."
            yield Finding("weights", "undecided", found, ("private-updates", "withhold-versions"))


def gain_findings(point: UpdatePoint, policy: Policy) -> Iterator[Finding]:
    if policy.max_gain and not (policy.queries_only or point.broken):
        yield from _unread_weights(point, policy)
    for attack, figures in (point.on_answers() if policy.queries_only else point.attacks).items():
        limit = _limit(attack, point.update_size, policy)
        if not limit:
            continue
        about = Limit("max_gain", "gain", attack=attack)
        more = More("weight updates" if attack in ON_WEIGHTS else "target updates")
        if figures.gain:
            yield held_to(figures.gain, limit, about, more)
        else:
            yield Finding(about, "undecided", "too few target updates to measure it.", (more,))
        if figures.recovered_gain:  # one record may come back whole while the mean error hardly falls
            yield held_to(figures.recovered_gain, limit, replace(about, measure="recovered"), more)
        # One column can be given away while the mean over all of them is low.
        gains = {recovery.column: recovery.gain for recovery in figures.columns if recovery.gain}
        if gains:
            column = max(gains, key=lambda column: severity(gains[column], limit))
            yield held_to(gains[column], limit, replace(about, column=column), more)


def secret_findings(point: Point, policy: Policy) -> Iterator[Finding]:
    """The surest guesses are too few for a pass to wait for, so they count only when they are clearly over."""
    limits = {_key(name): limit for name, limit in policy.max_gain.items()}
    for secret in point.secrets:
        limit = limits.get(_key(secret.column), limits.get(EVERY_ATTACK))
        if not limit:
            continue
        about = Limit("max_gain", "gain", column=secret.column)
        if secret.everyone and secret.everyone.gain:
            yield held_to(secret.everyone.gain, limit, about, More("records"))
        else:
            yield Finding(about, "undecided", "too few records to measure it.", (More("records"),))
        if secret.surest and secret.surest.gain and secret.surest.gain.low > limit:
            yield held_to(secret.surest.gain, limit, replace(about, measure="surest_gain"), More("records"))
    for column in limits.keys() - {EVERY_ATTACK, *(_key(secret.column) for secret in point.secrets)}:
        yield Finding(Limit("max_gain", "gain", column=column), "undecided", "not measured.", ("name-secret",))


def _key(column: str) -> str:
    return " ".join(column.lower().replace("_", " ").split())


def missing_attacks(points: Sequence[AnyPoint], policy: Policy) -> Iterator[Finding]:
    """A limit on an attack that ran at none of the points cannot pass."""
    ran = {attack for point in points if isinstance(point, UpdatePoint) for attack in point.attacks}
    ran -= ON_WEIGHTS if policy.queries_only else set()
    for attack in policy.max_gain:
        if attack != EVERY_ATTACK and attack not in ran:
            about = Limit("max_gain", "gain", attack=attack)
            yield Finding(about, "undecided", "no such attack ran at these update sizes.", ("mend-cause",))


def extraction_findings(point: Point, policy: Policy) -> Iterator[Finding]:
    """Members with an identifier may be too few for a pass to wait for, so they count only when clearly over."""
    limit, found = policy.max_extraction, point.extraction
    if not limit or point.broken:
        return
    texts = {
        "members' texts": found.members if found else None,
        "planted secrets": found.secrets if found else None,
        "texts with an identifier": found.identifiers if found else None,
    }
    for name, estimate in texts.items():
        about = Limit("max_extraction", "extraction", subgroup=name)
        if name.endswith("identifier") and not (estimate and estimate.low > limit):
            continue
        if estimate is None:
            yield Finding(about, "undecided", "not measured.", ("more-references",))
            continue
        finding = held_to(estimate, limit, about, More("trials" if name == "planted secrets" else "records"))
        yield replace(finding, remedies=("forget",)) if finding.outcome == "fail" else finding
