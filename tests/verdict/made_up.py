"""Reports with chosen figures, for testing the gate without training anything."""

from privguard.report.schema import (
    FORMAT,
    AttackFigures,
    Breakdown,
    Check,
    Data,
    Figures,
    Guarantee,
    Leakage,
    MembershipReport,
    Point,
    Subgroup,
)
from privguard.stats.estimate import Estimate


def estimate(value, reach=0.005):
    return Estimate(value=float(value), low=max(value - reach, 0.0), high=min(value + reach, 1.0))


def figures(tpr, reach=0.005):
    return {"auc": estimate(0.5 + tpr / 2, reach), "tpr": {"0.01": estimate(tpr, reach)}}


def cell(tpr, reach=0.005, references=None, with_twins=0.0, attack="learned"):
    return Leakage(
        **figures(tpr, reach),
        attacks={attack: AttackFigures(**figures(tpr, reach))},
        members=4000,
        non_members=4000,
        with_twins=with_twins,
        references=None if references is None else Figures(**figures(references)),
    )


def by_class(tpr):
    subgroup = Subgroup(name="rare", records=100, found=estimate(tpr), **figures(tpr))
    return [Breakdown(column="class", attack="learned", subgroups=[subgroup], withheld=0)]


def guarantee(ceiling, epsilon=8.0):
    return Guarantee(epsilon=epsilon, delta=1e-5, unit="record", accountant="prv", ceiling={"0.01": ceiling})


def report(kind="audit", persons=None, beyond_queries=None, **fields):
    """Every cell of an audit reads 2%, but for those in `fields`."""
    point = {"defense": "none", "accuracy": None, "canaries": None}
    point |= dict.fromkeys(["typical", "exposed", "file", "file_exposed"], cell(0.02))
    point |= dict.fromkeys(["breakdowns", "file_breakdowns"], by_class(0.02))
    point |= fields | {"persons": persons}
    point["epsilon"] = point["guarantee"].epsilon if point.get("guarantee") else None
    return MembershipReport(
        format=FORMAT,
        kind=kind,
        data=Data(records=8000, used=8000, classes=2, name="made up", persons=4000 if persons else None),
        model="a model",
        summary="",
        seed=0,
        config={},
        versions={},
        command=None,
        checks=[Check(name="outputs", passed=True, detail="")],
        skipped={},
        points=[Point(**point)],
        fpr=0.01,
        references=16,
        beyond_queries=beyond_queries,
    )
