"""The options of a command that measures models, and can hold them to the gate's limits."""

from typing import Any, Self

from privguard.errors import InputError
from privguard.settings.policy import Limits, Policy, PolicyFile
from privguard.settings.run import AttackSettings


class GatedSettings(Limits, AttackSettings):
    policy: PolicyFile = None

    def limits(self) -> Policy | None:
        """A flag wins over the policy file, even where it repeats its own default."""
        changed = self.model_dump(include=set(Limits.model_fields), exclude_defaults=True)
        if not (changed.keys() - {"queries_only", "metric"} or self.policy):
            return None
        given = self.model_dump(include=self.model_fields_set.intersection(Limits.model_fields))
        if self.fpr:
            given["fpr"] = self.headline_fpr
        policy = Policy.gather(self.policy, given)
        if policy.update_size or (policy.max_gain and not self.secret):
            raise InputError("The limits are on updates, or on a gain with no --secret, and neither is measured here.")
        return policy

    def measuring_for(self, policy: Policy | None) -> Self:
        """With the FPR and the metric that the policy is about."""
        if policy is None:
            return self
        changes: dict[str, Any] = {"metric": policy.metric} if policy.metric else {}
        if policy.fpr != self.headline_fpr:
            changes["fpr"] = [policy.fpr, *self.fpr]
        return self.model_copy(update=changes)
