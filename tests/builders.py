"""Reports and games with chosen figures, for tests that train nothing.

Left alone, a report passes `max_tpr="10%"` or `max_gain="10%"`. Any keyword replaces the field of that name.
"""

from pathlib import Path

import numpy as np
from scipy.special import ndtri

from privguard.attacks.membership.learned import Learned
from privguard.data import load_dataset
from privguard.evaluation.ground_truth import GroundTruth
from privguard.evaluation.suite import Scores
from privguard.game.game import GIVEN, Game, deal, flip_coins
from privguard.rendering.prose import audit_summary
from privguard.rendering.results import MembershipResult, UpdatesResult
from privguard.report.schema import (
    DP_CLAIM,
    FORMAT,
    AttackFigures,
    Breakdown,
    Check,
    Curve,
    Data,
    Figures,
    Guarantee,
    Leakage,
    Point,
    Subgroup,
)
from privguard.report.updates import KINDS, WEIGHT_KINDS, Comparison, UpdateFigures, UpdateGuarantee, UpdatePoint
from privguard.stats.estimate import Estimate
from privguard.tasks import task_of

FPR = 0.01


def estimate(value, reach=0.005):
    return Estimate(value=float(value), low=max(value - reach, 0.0), high=min(value + reach, 1.0))


def figures(tpr, reach=0.005):
    """`tpr` is at 1% FPR. There are too few non-members for 0.1%."""
    tprs = {"0.1": estimate(tpr**0.5, reach), "0.01": estimate(tpr, reach), "0.001": None}
    return {"auc": estimate(0.5 + tpr / 2, reach), "tpr": tprs}


def cell(tpr, reach=0.005, references=None, attack="learned", **fields):
    """One cell of a point's grid, with one attack. `references` is their TPR."""
    roc = Curve(fpr=[0.01, 0.1, 1.0], tpr=[tpr, tpr**0.5, 1.0])
    usual = {
        "attacks": {attack: AttackFigures(**figures(tpr, reach), roc=roc)},
        "members": 2000,
        "non_members": 2000,
        "references": None if references is None else Figures(**figures(references)),
    }
    return Leakage(**figures(tpr, reach), **usual | fields)


def by_subgroup(tpr, column="class", name="rare", withheld=0):
    subgroup = Subgroup(name=name, records=100, found=estimate(tpr), **figures(tpr))
    return [Breakdown(column=column, attack="learned", subgroups=[subgroup], withheld=withheld)]


def guarantee(ceiling, epsilon=8.0):
    """`ceiling` is at 1% FPR."""
    ceilings = {"0.1": ceiling**0.5, "0.01": ceiling, "0.001": ceiling**1.5}
    return Guarantee(epsilon=epsilon, delta=1e-5, unit="record", accountant="prv", ceiling=ceilings)


def check(name="outputs", passed=True):
    return Check(name=name, passed=passed, detail="It was made up.")


def point(defense="none", tpr=0.02, accuracy=0.9, **fields):
    """Every population but persons reads `tpr`, through the answers and from the file."""
    usual = dict.fromkeys(["typical", "exposed", "canaries", "file", "file_exposed", "file_canaries"], cell(tpr))
    usual |= dict.fromkeys(["breakdowns", "file_breakdowns"], by_subgroup(tpr))
    usual |= {"utility": {"accuracy": estimate(accuracy)}, "epsilon": None}
    if claim := fields.get("guarantee"):
        usual |= {"epsilon": claim.epsilon, "checks": [check(DP_CLAIM)]}
    return Point(defense=defense, accuracy=estimate(accuracy), **usual | fields)


def _common(points):
    persons = 2000 if any(getattr(one, "persons", None) for one in points) else None
    return {
        "format": FORMAT,
        "data": Data(records=4000, used=4000, classes=2, name="made up", persons=persons),
        "model": "a model",
        "summary": "It was made up.",
        "seed": 0,
        "config": {},
        "versions": {"scikit-learn": "1.0"},
        "command": None,
        "checks": [check()],
        "skipped": {},
        "points": list(points),
    }


def compare_report(*points, **fields):
    """With no points, it has a leaky undefended one and a private one."""
    private = point("dp-sgd:epsilon=8", accuracy=0.87, guarantee=guarantee(0.23))
    usual = _common(points or [point(tpr=0.4), private]) | {"kind": "compare", "fpr": FPR, "references": 16}
    return MembershipResult(**usual | fields)


def audit_report(audited=None, **fields):
    """Of that point, less its canaries."""
    audited = (audited or point()).model_copy(update={"canaries": None, "file_canaries": None})
    report = compare_report(audited, kind="audit", **fields)
    return report.model_copy(update={"summary": audit_summary(report)})


def update_figures(gain, reach=0.005, **fields):
    """One attack on updates, whose baseline is right half of the time."""
    usual = {"attack": estimate(0.5 + gain / 2), "baseline": estimate(0.5), "gain": estimate(gain, reach)}
    guessing = Comparison(baseline=usual["baseline"], difference=estimate(gain / 2), gain=usual["gain"])
    return UpdateFigures(metric="accuracy", baselines={"guessing": guessing}, **usual | fields)


def update_point(defense="none", gain=0.02, accuracy=0.9, size=1, epsilon=None, attacks=None, **fields):
    """Every attack has that `gain`, but for those in `attacks`, where None takes one away."""
    every = {kind.attack(size): update_figures(gain) for kind in (*KINDS, *WEIGHT_KINDS)}
    every["inversion"] = update_figures(gain, recovered=estimate(gain), recovered_baseline=estimate(0))
    every |= attacks or {}
    usual = {"accuracy": estimate(accuracy), "accuracy_later": estimate(accuracy)}
    if epsilon:
        usual["guarantee"] = UpdateGuarantee(
            epsilon=epsilon, delta=1e-5, accountant="prv", composed={"1": epsilon}, label_ceiling=None
        )
    ran = {name: attack for name, attack in every.items() if attack}
    return UpdatePoint(defense=defense, update_size=size, epsilon=epsilon, attacks=ran, **usual | fields)


def updates_report(*points, **fields):
    return UpdatesResult(**_common(points or [update_point()]) | {"kind": "updates"} | fields)


def written(report, folder):
    """The folder, with the report.json alone. `save` draws the plots too, which is slow."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    if report.artifact:
        report = report.model_copy(update={"artifact": report.artifact.seen_from(folder)})
    (folder / "report.json").write_text(report.model_dump_json(), "utf-8")
    return folder


def objections(verdict):
    """The outcome of each finding that is not a pass, by its name."""
    return {finding.name: finding.outcome for finding in verdict.findings if finding.outcome != "pass"}


def _noise(records, labels):
    rng = np.random.default_rng(0)
    return load_dataset(rng.normal(size=(records, 2)), rng.integers(2, size=records) if labels is None else labels)


def dealt_game(records=1000, models=4, labels=None):
    """As `compare` deals it, on records of noise."""
    dataset = _noise(records, labels)
    return deal(dataset, task_of(dataset), models, seed=0)


def given_game(members=1000, non_members=1000, references=2, labels=None):
    """As `audit` plays it. The target comes first, and trained on the first `members` records."""
    dataset = _noise(members + non_members, labels)
    units = np.arange(len(dataset))
    everyone = np.ones(len(dataset), bool)
    return Game(
        dataset=dataset,
        task=task_of(dataset),
        member=np.vstack([units < members, flip_coins(units, references, seed=0)]),
        pair=np.array([GIVEN, *np.arange(references) // 2]),
        seeds=list(range(references + 1)),
        units=units,
        alone=everyone,
        typical=everyone,
        aside=~everyone,
        validation=~everyone,
    )


def scores(game, rng, tpr=FPR, auc=None, attack=None):
    """One attack's on every target: normal, and shifted for members to that true TPR at 1% FPR, or to that AUC."""
    shift = ndtri(tpr) - ndtri(FPR) if auc is None else np.sqrt(2) * ndtri(auc)
    member = game.member[game.targets]
    return Scores(attack or Learned(), rng.normal(size=member.shape) + shift * member, game.targets)


def ground_truth(game, fpr=FPR):
    return GroundTruth(game.member, game.units, [fpr], fpr, game.alone)


def graded(game, *attacks, fpr=FPR):
    """The cell for typical records, from the scores of those attacks."""
    return ground_truth(game, fpr).leakage(attacks, game.typical)
