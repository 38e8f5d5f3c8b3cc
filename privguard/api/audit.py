"""`audit`: attack a model that is already trained."""

from os import PathLike
from pathlib import Path
from typing import Any, Unpack

from privguard.auditing.audit import run_audit
from privguard.files import claim
from privguard.rendering.results import MembershipResult
from privguard.settings.audit import AuditSettings
from privguard.settings.keywords import AuditKeywords
from privguard.verdict.artifact import mark_unfinished


def audit(
    target: Any = None,
    members: Any = None,
    non_members: Any = None,
    *,
    config: str | PathLike[str] | None = None,
    **options: Unpack[AuditKeywords],
) -> MembershipResult:
    """Attack a model that is already trained, and report how well its training records can be told from others.

    Args:
        target: The model. Give a fitted estimator, a torch module, a bundle, or the path of one of these.
        members: The records that the model trained on. Give a path, a DataFrame, a pair (X, y), a torch Dataset or
            a DataLoader. The folder that `train` wrote holds its own records, and needs none.
        non_members: Records of the same kind that the model did not train on. Without them, the model's recipe is
            audited, by training it again on parts of `members`.
        config: A TOML file of options. A keyword wins over the file.
        **options: The flags of `privguard audit --help`, with underscores for hyphens. None leaves an option unset.
            Most calls need only `label`, which names the label's column; `by`, which names columns whose groups
            get figures of their own; and `out`, the folder for the report. That folder's private/ gets the risk of
            each record. For a torch module, give its recipe as `epochs`, `batch_size` and `lr`, or as `train_fn`.
            Given any of the gate's limits, such as `max_tpr="10%"`, it gathers evidence until they are decided or
            `time` is up.

    Returns:
        The report, which `gate` can judge. `summary` is its finding in a sentence, and `point()` has its figures.
        Given limits, its `verdict` is the gate's.

    Raises:
        InputError: The model, the records or an option cannot be used. The message names the cause.

    Example:
        >>> import privguard
        >>> report = privguard.audit("model.skops", "train.csv", "test.csv", label="income")
        >>> print(report.summary)
        >>> print(privguard.gate(report, max_tpr="10%"))
    """
    if out := options.get("out"):  # a mistake in another option must not leave an earlier pass standing
        with claim(Path(out)):
            mark_unfinished(Path(out))
    settings = AuditSettings.gather(
        config, {"target": target, "members": members, "non_members": non_members, **options}
    )
    with claim(settings.out):
        return run_audit(settings)
