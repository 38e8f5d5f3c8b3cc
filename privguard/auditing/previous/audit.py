"""What two releases give away together. Given limits, it adds pairs of references until they are decided."""

import time
from collections.abc import Iterator

import numpy as np

from privguard.attacks.changes import Calibration
from privguard.auditing.previous.attacker import Attacker, Played
from privguard.auditing.previous.checks import like_pairs, sums_fit
from privguard.auditing.previous.grading import Grader
from privguard.auditing.previous.releases import Releases, changed
from privguard.auditing.report import Audited
from privguard.inspection.sums.steps import MOST_UNREAD
from privguard.progress import Progress
from privguard.report.schema import Change, ChangeLeakage, Changes, Check, SavedUp, fpr_key
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Policy
from privguard.stats.estimate import non_members_needed
from privguard.verdict.changes import change_findings, change_limit, is_proved_for_changes, wants_pairs
from privguard.verdict.findings import Outcome
from privguard.verdict.indirect import FEWEST_PAIRS
from privguard.verdict.leakage import is_shipped
from privguard.verdict.looks import wider
from privguard.verdict.remedies import Remedy, SaveUp

_GROWTH = 4  # of the pairs from one look to the next, and of the changes that are saved up
_MOST_PAIRS = 512
_MOST_SCORES = 4 * 10**7  # pairs x records x the outputs or attacks of each
_ATTACKS = 8
_FEWEST_SAVED_UP = 32
_MOST_SAVED_UP = 0.3  # of the members


class ChangesAudit:
    """`audited` is the new release's own audit. After the `deadline`, on the monotonic clock, nothing is added."""

    def __init__(
        self, audited: Audited, releases: Releases, settings: AuditSettings, progress: Progress, deadline: float
    ) -> None:
        self._audited = audited
        self._releases = releases
        self._settings = settings
        self._progress = progress
        self._deadline = deadline
        self._attacker = Attacker(releases, settings, progress)
        self._grader = Grader(releases, settings)
        self._seconds = 0.0  # that one pair takes
        self._calibration: Calibration | None = None  # from the latest look
        self._knows_recipe = bool(releases.new.bundle or releases.new.model.learner.train_fn)

    def run(self, policy: Policy | None) -> Audited:
        pairs = self._settings.models // 2
        with self._attacker:
            if policy is None:
                return self._look(pairs)
            if self._audited.report.point().guarantee and "models" not in self._settings.model_fields_set:
                audited = self._look(0)
                if is_proved_for_changes(audited.report, policy):
                    return audited
            audited = self._looks(pairs, policy)
            if _has_remedy(audited, policy, "unlike-others") and pairs >= FEWEST_PAIRS and self._knows_recipe:
                audited = self._among_their_like(audited, pairs)
            if change_limit(policy) and _has_remedy(audited, policy, SaveUp(), "fail"):
                return _with(audited, saved_up=list(self._saved_up(audited, max(pairs, FEWEST_PAIRS), policy)))
            return audited

    def _looks(self, pairs: int, policy: Policy) -> Audited:
        audited = self._look(pairs)
        scores = len(self._releases.persons) * max(self._releases.new.model.predictor.task.outputs, _ATTACKS)
        most = min(max(_MOST_SCORES // scores, _GROWTH * pairs), _MOST_PAIRS)
        look = 1
        while 0 < pairs < most and wants_pairs(audited.report, policy):
            affordable = pairs + int((self._deadline - time.monotonic()) / self._seconds)
            total = min(_GROWTH * pairs, most, affordable) // 2 * 2
            if total < min(1.5 * pairs, most - 1):
                return _with(audited, out_of_time=True)
            if total <= pairs:
                break
            pairs, look = total, look + 1
            audited = self._look(pairs, look)
        return audited

    def _look(self, pairs: int, look: int = 1) -> Audited:
        attacker, releases = self._attacker, self._releases
        has_changes = bool(attacker.counts.any())
        pairs = pairs if has_changes else min(pairs, 2)
        started = time.monotonic()
        references, calibration = attacker.play(pairs, attacker.counts) or (None, None)
        self._seconds = max(self._seconds, (time.monotonic() - started) / max(pairs, 1), 1e-3) if pairs else 0
        self._calibration = calibration
        own = attacker.play_own(calibration, solves=has_changes and pairs > 0)
        self._progress.stage("Attacking the two releases")
        erasure, checks = self._grader.erasure(own.pairs[0], calibration)
        if references:
            self._knows_recipe |= bool(sums_fit(own.pairs[0], references.pairs, "new"))
            checks.append(like_pairs(own.pairs[0], references.pairs, has_changes))
            if not (checks[-1].passed or own.pairs[0].distance):  # one model twice tells nothing of a change
                references = None
        added, removed = (self._change(kind, own, references, look) for kind in range(2))
        changes = Changes(
            previous=releases.name,
            sha256=releases.sha256,
            unchanged=int(releases.member.all(axis=0).sum()),
            added=added,
            removed=removed,
            erasure=erasure,
            unread=self._unread(int(own.pairs[0].read["unread"])),
            pairs=pairs,
            look=look,
        )
        return self._reported(changes, checks)

    def _unread(self, numbers: int) -> str | None:
        """Numbers that are too few to give any of the members away may still give away a few changes."""
        if not MOST_UNREAD * self._attacker.counts.sum() < numbers or not self._attacker.counts.any():
            return None
        return f"its earlier steps learned {numbers:,} new numbers that no attack reads, which may show who changed"

    def _reported(self, changes: Changes, checks: list[Check]) -> Audited:
        return self._audited.but(changes=changes, checks=[*self._audited.report.checks, *checks])

    def _change(self, kind: int, own: Played, references: Played | None, look: int) -> Change | None:
        records = int(changed(self._releases.member)[kind].sum())
        if not records:
            return None
        theirs = [wider(cell, "high", look) for cell in self._grader.leakage(references, kind)] if references else []
        cells = zip(self._grader.leakage(own, kind), theirs or [None, None], strict=True)
        answers, file = (ChangeLeakage(own=ours, references=others) for ours, others in cells)
        return Change(records=records, answers=answers, file=file)

    def _among_their_like(self, audited: Audited, pairs: int) -> Audited:
        """Records of a new kind, such as a later month's, move the model for all of their kind, changed or not.

        If pairs that change a part of them show as much as the releases do, what counts is how well that part is told
        from the rest of them. That figure is the references' alone, so they must surely be trained as the release was.
        """
        changes, fpr = audited.report.changes, self._settings.headline_fpr
        assert changes
        kinds = [
            (kind, name, change)
            for kind, (name, change) in enumerate({"added": changes.added, "removed": changes.removed}.items())
            if change and change.records * pairs / 2 >= non_members_needed(fpr)
        ]
        played = self._attacker.play_real_changes(pairs, self._calibration) if kinds else None
        for kind, name, change in kinds:
            assert played
            real = changed(self._releases.member)[kind]
            among_all, among_them = (self._grader.leakage(played, kind, others) for others in (~real, real))
            for access, pooled, within in zip(("answers", "file"), among_all, among_them, strict=True):
                cell = getattr(change, access)
                own, theirs = (leakage.tpr[fpr_key(fpr)] for leakage in (cell.own, pooled))
                if own and theirs and own.low <= theirs.high and within.tpr[fpr_key(fpr)]:
                    change = change.model_copy(update={access: cell.model_copy(update={"among_their_like": within})})
            audited = _with(audited, **{name: change})
        return audited

    def _saved_up(self, audited: Audited, pairs: int, policy: Policy) -> Iterator[SavedUp]:
        """Larger and larger changes, up to the first that would pass."""
        counts, limit = self._attacker.counts, change_limit(policy)
        assert limit
        records = int(changed(self._releases.member).sum())
        factor = max(_GROWTH, -(-_FEWEST_SAVED_UP // records))
        while factor * records <= _MOST_SAVED_UP * self._releases.new.member.sum():
            played = None
            if time.monotonic() + pairs * self._seconds < self._deadline:
                played = self._attacker.play(pairs, factor * counts)
            if played is None:
                return
            cells = [self._grader.leakage(played[0], kind) for kind in np.flatnonzero(counts).tolist()]
            tprs = [cell[is_shipped(audited.report, policy)].tpr[fpr_key(policy.fpr)] for cell in cells]
            tpr = max(filter(None, tprs), key=lambda tpr: tpr.high, default=None)
            if tpr is None:
                return
            yield SavedUp(records=factor * records, tpr=tpr)
            if tpr.high <= limit:
                return
            factor *= _GROWTH


def _with(audited: Audited, **fields: object) -> Audited:
    assert audited.report.changes
    return audited.but(changes=audited.report.changes.model_copy(update=fields))


def _has_remedy(audited: Audited, policy: Policy, remedy: Remedy, outcome: Outcome | None = None) -> bool:
    findings = change_findings(audited.report, policy)
    return any(remedy in one.remedies and outcome in (None, one.outcome) for one in findings)
