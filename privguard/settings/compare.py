"""The options of `compare`."""

from privguard.errors import InputError
from privguard.settings.policy import Limits, Policy, PolicyFile
from privguard.settings.run import AttackSettings, Data, Defenses, Model, Records


class CompareSettings(Limits, AttackSettings):
    default_out = "privguard-report"

    data: Data = "digits"
    records: Records = None
    model: Model = "mlp"
    defense: Defenses = []
    policy: PolicyFile = None

    def limits(self) -> Policy | None:
        given = self.model_dump(include=set(Limits.model_fields), exclude_defaults=True)
        if not (given.keys() - {"queries_only"} or self.policy):
            return None
        if self.fpr:
            given["fpr"] = self.headline_fpr
        policy = Policy.gather(self.policy, given)
        if policy.max_gain or policy.update_size:
            raise InputError(f"{self.policy} has limits on updates, which compare does not measure.")
        return policy
