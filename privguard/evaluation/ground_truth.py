"""Grading scores against the truth, into the parts of a report."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from privguard.evaluation.suite import Scores
from privguard.report.schema import AttackFigures, Breakdown, Curve, Decisions, Figures, Leakage, Subgroup, fpr_key
from privguard.stats.estimate import non_members_needed
from privguard.stats.leakage import Bounds, Trials, measure, share_found, strongest, thresholds
from privguard.stats.proportions import proportion
from privguard.stats.roc import Roc
from privguard.tasks.base import Strata
from privguard.training.run.cores import in_threads

SMALLEST_PUBLIC_SUBGROUP = 50  # distinct records or persons
_MOST_SUBGROUPS = 200


@dataclass(frozen=True)
class _Measured:
    bounds: dict[float | None, Bounds | None]
    curve: Curve

    def strength(self, fpr: float) -> list[float]:
        return [known.estimate.value if known else 0 for known in (self.bounds[fpr], self.bounds[None])]


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """What the attacks are graded against."""

    member: np.ndarray  # [model, record]
    units: np.ndarray  # [record]
    fprs: Sequence[float]
    fpr: float  # the headline
    alone: np.ndarray | None = None  # a mask of the records that have no twin, of a person with no other row
    resamples_models: bool = False  # for pooled trials of many models, on records that are then taken as fixed

    def unmeasured(self) -> Leakage:
        return Leakage(auc=None, tpr=dict.fromkeys(map(fpr_key, self.fprs)), attacks={})

    def _truth(self, models: np.ndarray, records: np.ndarray) -> np.ndarray:
        """Of the trials. `records` is a mask [record], or one for each model."""
        member = self.member[models]
        return member[:, records] if records.ndim == 1 else member[records[models]][None]

    def _figures(self, scores: Scores, records: np.ndarray, rivals: int) -> _Measured:
        member = self._truth(scores.models, records)
        if records.ndim == 1:
            trials = Trials(scores.values[:, records], member, self.units[records])
        else:
            chosen = records[scores.models]
            models, rows = chosen.nonzero()
            units = self.units[rows]
            if self.resamples_models:
                trials = Trials(scores.values[chosen][None], member, units * len(chosen) + models, True, models)
            else:
                trials = Trials(scores.values[chosen][None], member, units, pooled=True)
        return _Measured(measure(trials, self.fprs, rivals), _curve(trials.roc))

    def _best(self, measured: Sequence[_Measured]) -> dict[str, Any]:
        """The fields of `Figures` for the strongest of several measurements."""
        return {
            "auc": strongest([one.bounds[None] for one in measured]),
            "tpr": {fpr_key(fpr): strongest([one.bounds[fpr] for one in measured]) for fpr in self.fprs},
        }

    def measurable(self, models: np.ndarray, records: np.ndarray) -> bool:
        member = self._truth(models, records)
        return bool(member.any() and not member.all())

    def _counts(self, models: np.ndarray, records: np.ndarray) -> dict[str, Any]:
        member = self._truth(models, records)
        return {"members": int(member.sum()), "non_members": int((~member).sum())}

    def _with_twins(self, models: np.ndarray, records: np.ndarray) -> float:
        """The share of the members' trials."""
        if self.alone is None:
            return 0
        return float(self._truth(models, records & ~self.alone).sum() / self._truth(models, records).sum())

    def _with_enough_trials(self, scores: Sequence[Scores], records: np.ndarray) -> list[Scores]:
        """An attack that ran on fewer models than others is left out where it alone could not show the headline."""
        trials = [self._counts(one.models, records)["non_members"] for one in scores]
        needed = min(non_members_needed(self.fpr), max(trials, default=0))
        enough = [one for one, count in zip(scores, trials, strict=True) if count >= needed]
        return [one for one in enough if self.measurable(one.models, records)]

    def _attack_figures(self, scores: Scores, measured: Sequence[_Measured], **more: Any) -> AttackFigures:
        strongest_curve = max(measured, key=lambda one: one.strength(self.fpr)).curve
        return AttackFigures(
            attack=str(scores.attack),
            repeats="unlimited" if scores.repeats == math.inf else int(scores.repeats),
            view=scores.view or "record",
            roc=strongest_curve,
            **self._best(measured),
            **more,
        )

    def leakage(self, scores: Sequence[Scores], records: np.ndarray, rivals: int = 0) -> Leakage:
        """On the `records` of a mask [record], or of one for each model. `rivals` are attacks graded elsewhere."""
        scores = self._with_enough_trials(scores, records)
        if not scores:
            return self.unmeasured()
        measured = in_threads(lambda one: self._figures(one, records, len(scores) + rivals), scores)
        attacks = {
            one.label: self._attack_figures(one, [figures], decisions=self._decisions(one, records))
            for one, figures in zip(scores, measured, strict=True)
        }
        return Leakage(
            **self._best(measured),
            attacks=attacks,
            with_twins=self._with_twins(_widest(scores), records),
            **self._counts(_widest(scores), records),
        )

    def _decisions(self, scores: Scores, records: np.ndarray) -> Decisions | None:
        if not scores.attack.decides or scores.repeats > 1 or scores.view or records.ndim > 1:
            return None
        claimed = scores.values[:, records] > 0
        member, units = self._truth(scores.models, records), self.units[records]
        return Decisions(
            accuracy=proportion(claimed == member, np.ones_like(member), units),
            precision=proportion(member, claimed, units),
            recall=proportion(claimed, member, units),
        )

    def worst_kind(self, scores: Sequence[Scores], masks: Mapping[str, np.ndarray]) -> Leakage:
        """Each figure is that of the kind of record that it is highest for."""
        kinds = {kind: records for kind, records in masks.items() if self.measurable(_widest(scores), records)}
        for records in kinds.values():
            scores = self._with_enough_trials(scores, records)
        if not (kinds and scores):
            return self.unmeasured()
        rivals = len(scores) * len(kinds)
        by_kind = {kind: [self._figures(one, kinds[kind], rivals) for one in scores] for kind in kinds}
        by_attack = zip(scores, zip(*by_kind.values(), strict=True), strict=True)
        order = sorted(kinds, key=lambda kind: max(one.strength(self.fpr) for one in by_kind[kind]), reverse=True)
        return Leakage(
            **self._best([one for measured in by_kind.values() for one in measured]),
            attacks={one.label: self._attack_figures(one, measured) for one, measured in by_attack},
            kinds={kind: Figures(**self._best(by_kind[kind])) for kind in order},
            with_twins=max(self._with_twins(_widest(scores), records) for records in kinds.values()),
            **self._counts(_widest(scores), kinds[order[0]]),
        )

    def headline(self, scores: Sequence[Scores], records: np.ndarray) -> Figures | None:
        """The strongest attack's figures alone. Only the strongest few by their plain TPR get intervals."""
        scores = self._with_enough_trials(scores, records)
        ranked = sorted(
            scores, key=lambda one: Roc.of(one.values[:, records], self._truth(one.models, records)).tpr(self.fpr)
        )
        return (
            Figures(**self._best([self._figures(one, records, len(scores)) for one in ranked[-2:]])) if scores else None
        )

    def among_twins(self, scores: Sequence[Scores], records: np.ndarray, singles: np.ndarray) -> Leakage:
        """Where most records have a twin on the other side, those ties must not hide the `singles`, which have none.

        They are measured by themselves if there are enough. Otherwise the attacker may accuse only them.
        """
        if (~self._truth(_widest(scores), records & singles)).sum() >= non_members_needed(self.fpr):
            return self.worst_kind(scores, {"all records": records, "records with no twin": records & singles})
        narrowed = [
            replace(one, values=np.where(singles, one.values, one.values.min() - 1), view="no-twin") for one in scores
        ]
        return self.leakage([*scores, *narrowed], records)

    def per_person(self, scores: Sequence[Scores], records: np.ndarray, groups: np.ndarray | None) -> Leakage | None:
        """An attacker who holds a person's rows pools them, by their sum or by the most telling one."""
        if groups is None or np.bincount(groups).max() == 1:
            return None
        order = np.flatnonzero(records)[np.argsort(groups[records], kind="stable")]
        _, starts, rows = np.unique(groups[order], return_index=True, return_counts=True)
        pooled = []
        for one in scores:
            values = one.values[:, order]
            normal = ndtri(rankdata(values) / (values.size + 1)).reshape(values.shape)
            pooled.append(replace(one, values=np.add.reduceat(normal, starts, axis=1) / np.sqrt(rows), view="sum"))
            pooled.append(replace(one, values=np.maximum.reduceat(normal, starts, axis=1), view="max"))
        member = np.logical_or.reduceat(self.member[:, order], starts, axis=1)
        alone = None if self.alone is None else self.alone[order][starts]
        persons = replace(self, member=member, units=self.units[order][starts], alone=alone)
        return persons.leakage(pooled, np.ones(len(starts), bool))

    def breakdown(self, strata: Strata, scores: Scores, records: np.ndarray, exposed: np.ndarray) -> Breakdown:
        """Leakage within each subgroup, at its own thresholds and at the overall one. `exposed` is a mask."""
        cuts = thresholds(scores.values[~self.member[scores.models] & records], self.fpr)
        sizes = np.bincount(strata.codes[records], minlength=len(strata.names))

        def subgroup_of(code: int) -> Subgroup | None:
            rows = records & (strata.codes == code)
            values, member, units = scores.values[:, rows], self._truth(scores.models, rows), self.units[rows]
            if len(np.unique(units)) < SMALLEST_PUBLIC_SUBGROUP or not member.any():
                return None
            trials = None if member.all() else Trials(values, member, units)
            return Subgroup(
                name=strata.names[code],
                records=int(rows.sum()),
                most_exposed=int((rows & exposed).sum()) if exposed.any() else None,
                found=share_found(values, member, units, cuts) if cuts else None,
                accused=share_found(values, ~member, units, cuts) if cuts else None,
                auc=trials.auc() if trials else None,
                tpr={fpr_key(rate): trials.tpr(rate) if trials else None for rate in self.fprs},
            )

        largest = np.argsort(-sizes, kind="stable")[:_MOST_SUBGROUPS].tolist()
        subgroups = list(filter(None, in_threads(subgroup_of, largest)))
        subgroups.sort(key=lambda subgroup: [-known.value if known else 0 for known in (subgroup.found, subgroup.auc)])
        withheld = int((sizes > 0).sum()) - len(subgroups)
        return Breakdown(column=strata.title, attack=scores.label, subgroups=subgroups, withheld=withheld)


def _widest(scores: Sequence[Scores]) -> np.ndarray:
    """The models of the attack that ran on most."""
    return max((one.models for one in scores), key=len, default=np.zeros(0, int))


def _curve(roc: Roc) -> Curve:
    fprs = [float(f"{fpr:.3g}") for fpr in np.geomspace(max(1 / roc.non_members, 1e-5), 1, 33)]
    return Curve(fpr=fprs, tpr=[float(f"{roc.tpr(fpr):.3g}") for fpr in fprs])
