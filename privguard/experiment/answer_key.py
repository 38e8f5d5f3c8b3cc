"""Grading scores and answers against the truth, into the parts of a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import rankdata

from privguard.attacks.membership import ATTACKS
from privguard.experiment.suite import Scores
from privguard.report.schema import AttackFigures, Breakdown, Curve, Decisions, Figures, Leakage, Subgroup, fpr_key
from privguard.stats.leakage import Bounds, Trials, measure, share_found, strongest, thresholds
from privguard.stats.proportions import proportion
from privguard.stats.roc import Roc

SMALLEST_PUBLIC_SUBGROUP = 50  # distinct records or persons
_MOST_SUBGROUPS = 200


@dataclass(frozen=True)
class _Measured:
    bounds: dict[float | None, Bounds | None]
    curve: Curve

    def strength(self, fpr: float) -> list[float]:
        return [known.estimate.value if known else 0 for known in (self.bounds[fpr], self.bounds[None])]


@dataclass(frozen=True, eq=False)
class Truth:
    """What the attacks are graded against."""

    member: np.ndarray  # [target, record]
    units: np.ndarray  # [record]
    fprs: Sequence[float]

    def unmeasured(self) -> Leakage:
        return Leakage(auc=None, tpr=dict.fromkeys(map(fpr_key, self.fprs)), attacks={})

    def _figures(self, scores: np.ndarray, records: np.ndarray, rivals: int) -> _Measured:
        trials = Trials(scores[:, records], self.member[:, records], self.units[records])
        return _Measured(measure(trials, self.fprs, rivals), _curve(trials.roc))

    def _best(self, measured: Sequence[_Measured]) -> dict[str, Any]:
        """The fields of `Figures` for the strongest of several measurements."""
        return {
            "auc": strongest([one.bounds[None] for one in measured]),
            "tpr": {fpr_key(fpr): strongest([one.bounds[fpr] for one in measured]) for fpr in self.fprs},
        }

    def _measurable(self, records: np.ndarray) -> bool:
        return bool(self.member[:, records].any() and not self.member[:, records].all())

    def _counts(self, records: np.ndarray) -> dict[str, Any]:
        return {"members": int(self.member[:, records].sum()), "non_members": int((~self.member[:, records]).sum())}

    def leakage(self, scores: Scores, records: np.ndarray) -> Leakage:
        """On the `records` of a mask."""
        if not self._measurable(records):
            return self.unmeasured()
        measured = {name: self._figures(own, records, len(scores)) for name, own in scores.items()}
        attacks = {}
        for name, one in measured.items():
            decides = name in ATTACKS and ATTACKS[name].decides
            decisions = (
                _decisions(scores[name][:, records] > 0, self.member[:, records], self.units[records])
                if decides
                else None
            )
            attacks[name] = AttackFigures(**self._best([one]), roc=one.curve, decisions=decisions)
        return Leakage(**self._best(list(measured.values())), attacks=attacks, **self._counts(records))

    def worst_kind(self, scores: Scores, canaries: Mapping[str, np.ndarray], fpr: float) -> Leakage:
        """Each figure is that of the kind of canary that it is highest for."""
        kinds = {kind: records for kind, records in canaries.items() if self._measurable(records)}
        if not kinds:
            return self.unmeasured()
        rivals = len(scores) * len(kinds)
        measured = {(name, kind): self._figures(scores[name], kinds[kind], rivals) for name in scores for kind in kinds}
        attacks = {}
        for name in scores:
            own = [measured[name, kind] for kind in kinds]
            attacks[name] = AttackFigures(**self._best(own), roc=max(own, key=lambda one: one.strength(fpr)).curve)
        order = sorted(kinds, key=lambda kind: max(measured[name, kind].strength(fpr) for name in scores), reverse=True)
        return Leakage(
            **self._best(list(measured.values())),
            attacks=attacks,
            kinds={kind: Figures(**self._best([measured[name, kind] for name in scores])) for kind in order},
            **self._counts(kinds[order[0]]),
        )

    def per_person(self, scores: Scores, records: np.ndarray, groups: np.ndarray | None) -> Leakage | None:
        """An attacker who holds a person's rows pools them, by their sum or by the most telling one."""
        if groups is None or np.bincount(groups).max() == 1:
            return None
        order = np.flatnonzero(records)[np.argsort(groups[records], kind="stable")]
        _, starts, rows = np.unique(groups[order], return_index=True, return_counts=True)
        pooled = {}
        for name, own in scores.items():
            normal = ndtri(rankdata(own[:, order]) / (own[:, order].size + 1)).reshape(len(own), -1)
            pooled[f"{name}/sum"] = np.add.reduceat(normal, starts, axis=1) / np.sqrt(rows)
            pooled[f"{name}/max"] = np.maximum.reduceat(normal, starts, axis=1)
        member = np.logical_or.reduceat(self.member[:, order], starts, axis=1)
        return Truth(member, self.units[order][starts], self.fprs).leakage(pooled, np.ones(len(starts), bool))

    def breakdown(
        self,
        column: str,
        attack: str,
        scores: np.ndarray,
        records: np.ndarray,
        codes: np.ndarray,
        names: Sequence[str],
        fpr: float,
    ) -> Breakdown:
        """Leakage within each subgroup, at its own thresholds and at the overall one. `codes` index `names`."""
        subgroups, cuts = [], thresholds(scores[~self.member & records], fpr)
        sizes = np.bincount(codes[records], minlength=len(names))
        for code in np.argsort(-sizes, kind="stable")[:_MOST_SUBGROUPS]:
            own = records & (codes == code)
            member, units = self.member[:, own], self.units[own]
            if len(np.unique(units)) >= SMALLEST_PUBLIC_SUBGROUP and member.any():
                trials = None if member.all() else Trials(scores[:, own], member, units)
                subgroup = Subgroup(
                    name=names[code],
                    records=int(own.sum()),
                    found=share_found(scores[:, own], member, units, cuts) if cuts else None,
                    accused=share_found(scores[:, own], ~member, units, cuts) if cuts else None,
                    auc=trials.auc() if trials else None,
                    tpr={fpr_key(rate): trials.tpr(rate) if trials else None for rate in self.fprs},
                )
                subgroups.append(subgroup)
        subgroups.sort(key=lambda own: [-known.value if known else 0 for known in (own.found, own.auc)])
        return Breakdown(
            column=column, attack=attack, subgroups=subgroups, withheld=int((sizes > 0).sum()) - len(subgroups)
        )


def _curve(roc: Roc) -> Curve:
    fprs = [float(f"{fpr:.3g}") for fpr in np.geomspace(max(1 / roc.non_members, 1e-5), 1, 33)]
    return Curve(fpr=fprs, tpr=[float(f"{roc.tpr(fpr):.3g}") for fpr in fprs])


def _decisions(claimed: np.ndarray, member: np.ndarray, units: np.ndarray) -> Decisions:
    return Decisions(
        accuracy=proportion(claimed == member, np.ones_like(member), units),
        precision=proportion(member, claimed, units),
        recall=proportion(claimed, member, units),
    )


def brokenness(logits: Sequence[np.ndarray]) -> str | None:
    """Why models with these answers are of no use. Such a model says little, which would look like privacy."""
    faults = {
        "gave answers that are not finite, as after diverging": sum(not np.isfinite(own).all() for own in logits),
        "predicted one class for every record": sum(np.ptp(own.argmax(axis=1)) == 0 for own in logits),
    }
    for fault, count in faults.items():
        if count:
            return f"the model {fault}" if len(logits) == 1 else f"{count} of {len(logits)} models {fault}"
    return None
