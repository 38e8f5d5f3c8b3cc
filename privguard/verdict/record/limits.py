"""The limits on a record, and those that one run put in place of its policy file's."""

import math
from collections.abc import Iterator
from typing import Any

from privguard.paths import shareable
from privguard.report.reading import AnyReport
from privguard.report.schema import MembershipReport
from privguard.report.text import rate
from privguard.settings.policy import EVERY_ATTACK, Policy
from privguard.verdict.findings import Override

_RATES = ("max_tpr", "max_exposed_tpr", "max_subgroup_tpr", "max_gain", "max_extraction", "min_accuracy", "fpr")
# These can weaken a policy that does not mention them.
_EXCEPTIONS = ("max_exposed_tpr", "queries_only", "update_size")


def recorded_limits(report: AnyReport, policy: Policy) -> dict[str, Any]:
    """Those that were set, with the defaults that they depend on."""
    limits = policy.model_dump(mode="json", exclude_defaults=True, exclude={"about"})
    if policy.limits_membership:
        limits["fpr"] = policy.fpr
    if policy.max_epsilon:
        limits["max_delta"] = policy.max_delta
    if policy.baseline:
        limits["baseline"] = shareable(policy.baseline)
    if isinstance(report, MembershipReport) and policy.min_utility is not None:
        limits["metric"] = policy.metric or report.metric
    return limits


def overrides(report: AnyReport, written: Policy, policy: Policy) -> Iterator[Override]:
    """`written` is what the file says alone. A limit that is only added to those overrides nothing."""
    before, after = recorded_limits(report, written), recorded_limits(report, policy)
    for option in dict.fromkeys([*before, *_EXCEPTIONS]):
        if before.get(option) == after.get(option):
            continue
        is_looser = _is_looser(option, written, policy)
        if option in before or (written.limits_leakage and is_looser):
            yield Override(option, before.get(option), after.get(option), is_looser)


def _is_looser(option: str, written: Policy, policy: Policy) -> bool | None:
    """None where neither value is the stricter one."""
    was, now = getattr(written, option), getattr(policy, option)
    if option == "max_gain":
        return any(_gain(now, name) > _gain(was, name) for name in was | now)
    if option == "max_exposed_tpr":
        return now > (was or written.max_tpr or math.inf)
    if option == "queries_only" or option.startswith("max_"):
        return now > was
    if option == "fpr" or option.startswith("min_"):
        return now < was
    return True if option == "update_size" and was is None else None


def _gain(limits: dict[str, float], name: str) -> float:
    return limits.get(name, limits.get(EVERY_ATTACK, math.inf))


def spelled(option: str, value: Any) -> str:
    """A recorded limit's value, as a user writes it."""
    if isinstance(value, dict):
        named = [f"{name}={spelled(option, limit)}" for name, limit in value.items()]
        return " and ".join(one.removeprefix(f"{EVERY_ATTACK}=") for one in named)
    if isinstance(value, float):
        return rate(value) if option in _RATES else f"{value:g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "not set" if value is None else str(value)


def key_name(option: str) -> str:
    return option.replace("_", "-")


def override_alert(override: Override, file: str) -> str:
    was, now = (spelled(override.option, value) for value in (override.in_file, override.used))
    direction = {True: ", which is looser", False: ", which is stricter", None: ""}[override.is_looser]
    return (
        f"The policy was overridden. In {file}, {key_name(override.option)} is {was}. This run used {now}{direction}."
    )
