"""What a reader must know of an audit that was gathered in steps, and its figures that are not the model's own."""

from privguard.rendering.cells import Cell, Table, decimal_cell, percent_cell
from privguard.report.schema import CANARIES, FILE_CANARIES, Figures, MembershipReport, fpr_key, needs_file
from privguard.report.text import rate
from privguard.settings.policy import Limits, Policy

_BOUNDS = (CANARIES, FILE_CANARIES)


def own_policy(report: MembershipReport) -> Policy | None:
    """The limits on leakage among an audit's options. A baseline is another file, which the page cannot read."""
    limits = {name: value for name, value in report.config.items() if name in Limits.model_fields}
    policy = Policy.of_valid(limits | {"baseline": None, "fpr": report.fpr})
    return policy if report.kind == "audit" and policy.limits_leakage else None


def is_bound(report: MembershipReport, view: str) -> bool:
    """An audit's canaries were planted in its references, so they are no finding about the model."""
    return report.kind == "audit" and view in _BOUNDS


def without_bounds(report: MembershipReport) -> MembershipReport:
    if report.kind != "audit":
        return report
    points = [point.model_copy(update={"canaries": None, "file_canaries": None}) for point in report.points]
    return report.model_copy(update={"points": points})


def ending(report: MembershipReport) -> list[str]:
    """Why the audit ended before it had measured everything, if it did."""
    if report.stopped_early:
        not_run = f" These attacks did not run: {', '.join(report.skipped)}." if report.skipped else ""
        return [f"The audit stopped at a clear failure, so the model may leak more than was found.{not_run}"]
    if report.out_of_time:
        return ["The audit ran out of time before the evidence decided its limits. A longer --time gathers more."]
    return []


def notes(report: MembershipReport) -> list[str]:
    """On how to read its figures."""
    sentences = []
    if report.look > 1:
        sentences.append(
            f"This is look {report.look} at the evidence. The upper ends of its intervals are widened, "
            "so that looking again does not let a model pass by luck."
        )
    if report.further_targets:
        sentences.append(
            f"The audit also attacked further models ({report.further_targets:,}), which it trained like the "
            "references. Their figures show what this way of training leaks, and are not the audited model's own."
        )
    if any(is_bound(report, view) for view, _ in report.points[0].views()):
        sentences.append(
            "The upper bound is not a finding about this model. It comes from worst-case records (canaries) that were "
            "planted in the reference models, and from an attacker who is given more than a real one has. A low bound "
            "speaks for the most exposed members, and a high one does not show that they leak."
        )
    return sentences


def tables(report: MembershipReport) -> list[Table]:
    """The figures that were measured on other models than the audited one."""
    key = fpr_key(report.fpr)

    def cells(figures: Figures) -> list[Cell]:
        return [decimal_cell(figures.auc), percent_cell(figures.tpr.get(key))]

    further, bounds = [], []
    for view, leakage in report.points[0].views():
        if is_bound(report, view):
            access = Cell("file" if needs_file(view) else "answers")
            parts = {"strongest": leakage, **leakage.attacks, **leakage.kinds}
            bounds += [[Cell(name), access, *cells(figures)] for name, figures in parts.items()]
        elif report.further_targets and leakage.references:
            further.append([Cell(view), *cells(leakage.references)])
    figures = ["AUC", f"TPR at {rate(report.fpr)}"]
    both = [
        Table("Further models, trained like the references", ["Attacked", *figures], further),
        Table("Upper bound, from canaries in the references", ["Attack or canary", "From", *figures], bounds),
    ]
    return [table for table in both if table.rows]
