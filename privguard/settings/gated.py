"""The options of a command that measures models, and can hold them to the gate's limits."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer

from privguard.errors import InputError
from privguard.settings.about import AboutSettings
from privguard.settings.flag import Flag, Panel
from privguard.settings.policy import Limits, Policy, PolicyFile, StoredPolicy
from privguard.settings.run import AttackSettings, Source

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


def _seconds(given: float | str) -> float:
    """A number is in seconds, but a bare one on the command line could be meant as minutes."""
    if not isinstance(given, str):
        return given
    found = re.fullmatch(r"(\d+\.?\d*) *(s|m|min|h)", given.strip().lower())
    if found is None:
        raise ValueError(f"'{given}' is not a duration; write it as 90s, 5m or 2h")
    return float(found[1]) * _SECONDS[found[2]]


class GatedSettings(AboutSettings, Limits, AttackSettings):
    policy: PolicyFile = None
    trust_pickle: Annotated[bool, Flag(Panel.GENERAL, None, "Load a model's file that can run code.")] = False

    def given_limits(self) -> dict[str, Any]:
        """Those of the flags, which win over the policy file even where they repeat their own default."""
        given = self.model_dump(include=self.model_fields_set.intersection([*Limits.model_fields, "about"]))
        return given | {"fpr": self.headline_fpr} if self.fpr else given

    def limits(self) -> Policy | None:
        changed = self.model_dump(include=set(Limits.model_fields), exclude_defaults=True)
        if not (changed.keys() - {"queries_only", "metric"} or self.policy):
            return None
        content = StoredPolicy.read(self.policy).content if self.policy else {}
        policy = Policy.of(content, self.policy, self.given_limits())
        if policy.update_size or (policy.max_gain and not self.secret):
            raise InputError("The limits are on updates, or on a gain with no --secret, and neither is measured here.")
        return policy

    def recorded(self) -> dict[str, Any]:
        """With the limits of the policy file too, so that report.html can draw them."""
        policy = self.limits()
        limits = policy.model_dump(include=Limits.model_fields.keys() - {"baseline", "metric"}) if policy else {}
        return super().recorded() | limits

    def measuring_for(self, policy: Policy | None) -> Self:
        """With the FPR and the metric that the policy is about."""
        if policy is None:
            return self
        changes: dict[str, Any] = {"metric": policy.metric} if policy.metric else {}
        if policy.fpr != self.headline_fpr:
            changes["fpr"] = [policy.fpr, *self.fpr]
        return self.model_copy(update=changes)


class GatheringSettings(GatedSettings):
    """Of a command that audits one model, and gathers evidence until its limits are decided."""

    time: Annotated[
        float,
        BeforeValidator(_seconds),
        Field(gt=0),
        PlainSerializer(lambda seconds: f"{seconds:g}s"),
        Flag(Panel.LIMITS, "DURATION", "How long to go on gathering evidence, as in 90s or 5m; 10m by default."),
    ] = 600
    previous: Annotated[
        Source, Flag(Panel.DATA, "MODEL", "The release before this one, which the attacker holds too.")
    ] = None
    previous_members: Annotated[
        Source, Flag(Panel.DATA, "FILE", "The records that it trained on, unless it is a folder that train wrote.")
    ] = None
