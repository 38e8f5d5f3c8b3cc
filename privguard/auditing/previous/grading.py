"""Grading the attacks on two releases, and checking that the references can speak for them."""

from dataclasses import dataclass

import numpy as np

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

LIKE_PAIRS = "references differ as the releases do"
_MOST_UNCHANGED = 100_000  # trials
_CLOSER = 4  # references have fewer records, so the same change moves them up to about half this many times as far
_FURTHER = 10
_ROUNDING = 1e-5  # of a signal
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

    def leakage(self, played: Played, kind: int) -> tuple[Leakage, Leakage]:
        """Of those who were added, or removed: from the answers, and from the files."""
        truth = self._truth(changed(played.member)[:, kind])
        everyone = np.ones(truth.member.shape[1], bool)
        records = everyone
        if truth.resamples_models:  # a sample of the others is enough to set the threshold
            draws = np.random.default_rng(0).random(truth.member.shape)
            records = truth.member | (draws < _MOST_UNCHANGED / truth.member.size)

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
        scores = [Scores(attack, values[None], np.arange(1)) for attack, values in signals.items()]
        leakage = self._truth(releases.old.member[None]).leakage(scores, gone)
        for attack, values in signals.items():
            trials = Trials(values[None, gone], removed, releases.units[gone])
            tpr, auc = trials.tpr(fpr, _REFUTING), trials.auc(_REFUTING)
            # Only this attack gives every record that was left out the same scores, whatever kind of record it is.
            if attack == LiraOffline() and auc.low > _LEAST_AUC:
                return leakage, [_not_erased(f"{attack} has an AUC of {decimals(trials.auc())}")]
            if tpr and tpr.low > 2 * fpr:
                return leakage, [_not_erased(f"{attack} finds {percents(trials.tpr(fpr))} at {rate(fpr)} FPR")]
        detail = (
            f"No attack on this release alone told the {int(removed.sum()):,} removed records from outsiders. That "
            "says little if they are few, or if its members cannot be told from outsiders either."
        )
        return leakage, [Check(name=ERASURE, passed=True, detail=detail)]


def _not_erased(evidence: str) -> Check:
    detail = (
        f"This release still tells the removed records from outsiders: {evidence}. Fine-tuning or unlearning does "
        "not erase them, so train it again from the start without them."
    )
    return Check(name=ERASURE, passed=False, detail=detail)


def like_pairs(own: Pair, references: Played, has_changes: bool) -> Check:
    """The closer two releases are, the more a change stands out. References that are further apart understate it."""
    distances = [pair.distance for pair in references.pairs]
    passed, detail = False, ""
    if not has_changes and own.distance > _FURTHER * max(distances) + _ROUNDING:
        detail = (
            "No record was added or removed, but the releases differ more than two trainings on the same records do. "
            "Check that --previous-members are the records of the previous release, and not of this one."
        )
    elif has_changes and own.distance == 0 < min(distances):
        detail = (
            "Records were added or removed, but the two releases give the very same answers, as no pair of references "
            "does. Check that --previous is the earlier file, and that this one was trained again."
        )
    elif has_changes and own.distance < min(distances) / _CLOSER:
        detail = (
            f"The releases are {np.median(distances) / own.distance:.0f} times as close as references that were "
            "retrained after such a change, so they may give more away. Check that --previous-members lists all of "
            "that release's records, prepared as --members are. If this one was fine-tuned from it, train it from "
            "the start, or measure its updates with privguard updates."
        )
    else:
        passed, detail = True, "The releases are no closer to each other than pairs of references are."
    return Check(name=LIKE_PAIRS, passed=passed, detail=detail)
