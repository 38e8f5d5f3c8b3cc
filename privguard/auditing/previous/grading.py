"""Grading the attacks on two releases, and testing an erasure."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from privguard.attacks.changes import Calibration, Pair
from privguard.attacks.membership import Attack
from privguard.attacks.membership.joint import Joint
from privguard.attacks.membership.lira import LiraOffline
from privguard.attacks.membership.split_points import SplitPointAttack
from privguard.auditing.previous.attacker import Played
from privguard.auditing.previous.records import NEW
from privguard.auditing.previous.releases import Releases, changed
from privguard.data.identity import joined
from privguard.evaluation.grid import stronger
from privguard.evaluation.ground_truth import GroundTruth
from privguard.evaluation.suite import Scores
from privguard.game.game import is_alone
from privguard.report.schema import ERASURE, Check, Leakage
from privguard.report.text import decimals, percents, rate
from privguard.settings.audit import AuditSettings
from privguard.stats.leakage import Trials

_MOST_UNCHANGED = 100_000  # trials
_FEWEST_OUTSIDERS = 30  # in a class, for it to be measured against its own
_REFUTING = 0.0005  # the chance that one figure calls a true erasure into doubt
_LEAST_AUC = 0.53  # whom a team removes is seldom a random sample, and may be a little easier to fit


@dataclass(frozen=True, eq=False)
class Grader:
    releases: Releases
    settings: AuditSettings

    def _truth(self, member: np.ndarray) -> GroundTruth:
        new, settings = self.releases.new, self.settings
        is_per_person = new.bundle is not None and new.bundle.manifest.privacy.unit == "person"
        alone = is_alone(joined(new.identical, None if is_per_person else new.records.groups))
        pooled = len(member) > 1
        return GroundTruth(member, self.releases.persons, settings.fprs, settings.headline_fpr, alone, pooled)

    def leakage(self, played: Played, kind: int, among: np.ndarray | None = None) -> tuple[Leakage, Leakage]:
        """Of those who were added, or removed: from the answers, and from the files. `among` masks the others."""
        truth = self._truth(changed(played.member)[:, kind])
        everyone = np.ones(truth.member.shape[1], bool) if among is None else among
        records = everyone
        if truth.resamples_models:  # a sample of the others is enough to set the threshold
            draws = np.random.default_rng(0).random(truth.member.shape)
            records = truth.member | (everyone & (draws < _MOST_UNCHANGED / (len(draws) * everyone.sum())))

        def graded(needs_files: bool) -> Leakage | None:
            models = np.arange(len(played.pairs))
            chosen = [one for one in played.scores if one.needs_files == needs_files]
            scores = [Scores(one.attack, one.values[:, kind], models, view=one.view) for one in chosen]
            if not scores:
                return None
            leakage = truth.leakage(scores, records)
            persons = truth.per_person(scores, everyone, self.releases.new.records.groups)
            return stronger(leakage, persons) if persons and persons.auc else leakage

        answers, files = graded(needs_files=False), graded(needs_files=True)
        assert answers
        return answers, stronger(answers, files) if files else answers

    def erasure(self, own: Pair, calibration: Calibration | None) -> tuple[Leakage | None, list[Check]]:
        """Whether the new release alone tells the removed from outsiders. Neither may have a twin among its members."""
        releases, fpr = self.releases, self.settings.headline_fpr
        gone = ~np.isin(releases.units, releases.units[releases.new.member])
        removed = releases.old.member[None, gone]
        signals: dict[Attack, np.ndarray] = (
            {LiraOffline(): calibration.new.above_out(own.phi[NEW])} if calibration else {}
        )
        read = {SplitPointAttack(): "stored split points", Joint(): "sums"}
        signals |= {attack: own.read[name][NEW] for attack, name in read.items() if name in own.read}
        if not signals or removed.all() or not removed.any():
            return None, []
        strata = releases.new.model.predictor.task.strata(releases.new.model.dataset.labels).codes
        outsider = gone & ~releases.old.member
        signals = {attack: _within_strata(values, strata, outsider) for attack, values in signals.items()}
        scores = [Scores(attack, values[None], np.arange(1)) for attack, values in signals.items()]
        leakage = self._truth(releases.old.member[None]).leakage(scores, gone)
        for attack, values in signals.items():
            trials = Trials(values[None, gone], removed, releases.units[gone])
            tpr, auc = trials.tpr(fpr, _REFUTING), trials.auc(_REFUTING)
            # Only this attack gives every record that was left out the same scores, whatever kind of record it is.
            if attack == LiraOffline() and auc.low > _LEAST_AUC:
                return leakage, [self._not_erased(f"{attack} has an AUC of {decimals(trials.auc())}")]
            if tpr and tpr.low > 2 * fpr:
                return leakage, [self._not_erased(f"{attack} finds {percents(trials.tpr(fpr))} at {rate(fpr)} FPR")]
        detail = (
            f"No attack on this release alone told the {int(removed.sum()):,} removed records from outsiders. That "
            "says little if they are few, or if its members cannot be told from outsiders either."
        )
        return leakage, [Check(name=ERASURE, passed=True, detail=detail)]

    def _not_erased(self, evidence: str) -> Check:
        if not self.releases.member.all(axis=0).any():
            detail = (
                f"The two lists of members share no record, and yet this release shows the previous ones: {evidence}. "
                "Save both lists in the same way, with the same rounding. If they do differ, train it from the start."
            )
            return Check(name="matching records", passed=False, detail=detail)
        detail = (
            f"This release still tells the removed records from outsiders: {evidence}. Fine-tuning or unlearning does "
            "not erase them, so train it again from the start without them."
        )
        return Check(name=ERASURE, passed=False, detail=detail)


def _within_strata(values: np.ndarray, strata: np.ndarray, outsider: np.ndarray) -> np.ndarray:
    """In deviations of the outsiders of the same class. A model may favour a class more than its references do."""
    groups = np.where(np.bincount(strata, outsider)[strata] < _FEWEST_OUTSIDERS, -1, strata)
    theirs = pd.Series(values).where(outsider)
    centre = theirs.groupby(groups).transform("mean").fillna(theirs.mean())
    spread = theirs.groupby(groups).transform("std").fillna(0).clip(lower=np.nan_to_num(theirs.std()) / 2 or 1)
    return np.asarray((values - centre) / spread)
