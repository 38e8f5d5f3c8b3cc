"""`audit`: attack a model that is already trained."""

from os import PathLike
from typing import Any

from privguard.auditing.audit import run_audit
from privguard.files import claim
from privguard.rendering.results import MembershipResult
from privguard.settings.audit import AuditSettings


def audit(
    target: Any = None,
    members: Any = None,
    non_members: Any = None,
    *,
    config: str | PathLike[str] | None = None,
    **options: Any,
) -> MembershipResult:
    """Attack a trained model, check the audit itself, and return the report.

    `target` is a fitted estimator, a torch module, a bundle, or the path of one. `members` and `non_members` are
    paths, DataFrames with `label=`, (X, y) pairs, torch Datasets or DataLoaders. Without `non_members`, the recipe
    is audited. `options` are the command's. With `out=`, the report folder is written, and the risk of each record
    under its private/.
    """
    settings = AuditSettings.gather(
        config, {"target": target, "members": members, "non_members": non_members, **options}
    )
    with claim(settings.out):
        return run_audit(settings)
