"""Gathering evidence in steps, from the cheapest, until a policy is decided or the time is up.

A partial step can only fail a model, or pass it by its guarantee. Each look that could pass it by measurement has
wider intervals than the one before, so that all of them together err at most 5% of the time.
"""

import time
from collections.abc import Iterator
from dataclasses import replace

from privguard.auditing.canaries import canaries_of_each_kind
from privguard.auditing.evidence import Route
from privguard.auditing.from_model import claim_of
from privguard.auditing.plan import PROVED, Plan
from privguard.auditing.report import Audited
from privguard.auditing.series import Together
from privguard.auditing.target import Target
from privguard.progress import Progress
from privguard.report.schema import fpr_key
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Policy
from privguard.stats.estimate import non_members_needed
from privguard.verdict.findings import Verdict
from privguard.verdict.gate import judge
from privguard.verdict.guarantee import ceiling_can_decide
from privguard.verdict.indirect import FEWEST_REFERENCES
from privguard.verdict.looks import at_look, is_clear_failure, trials_wanted

FURTHER_TARGETS = (32, 96, 288, 864)  # in all, at each look after the first
_MANY_RECORDS = 24_000  # with these, half as many targets give as many trials as an ordinary limit takes
_WITHOUT_REFERENCES = ("loss", "split-points")
_ON_ANSWERS = ("loss", "lira")
_SCREEN_REFERENCES = 8  # whose split points are read
_SCREEN_SHARE = 0.05  # of the time, that training references only to find a failure may take
_MOST_SCORES = 4 * 10**7  # further targets x records x the outputs or attacks of each
_ATTACKS = 8
_FEWEST_ADDED = 16
_HOPELESS = 4  # times the trials that can still be had


class SequentialAudit:
    """`candidate` counts from 1 the models that a search has sent to be audited, and is 0 for any other."""

    def __init__(
        self, route: Route, target: Target, settings: AuditSettings, policy: Policy, progress: Progress, candidate: int
    ) -> None:
        self._route = route
        self._target = target
        self._settings = settings
        self._policy = policy
        self._progress = progress
        self._candidate = candidate
        self._deadline = time.monotonic() + settings.time
        self._is_fixed = "models" in settings.model_fields_set
        self._seconds = 0.0  # that one more reference adds to the training

    def run(self) -> Audited:
        if self._is_proved_in_advance():
            audited, verdict = self._step(Plan(0, ("loss", "joint"), PROVED))
            if verdict.outcome != "undecided":
                return audited
        if self._target.records.is_language:
            return self._from_one_pair()
        for plan in self._screens():
            audited, verdict = self._step(plan)
            self._seconds = audited.evidence.seconds or self._seconds
            if is_clear_failure(verdict):
                return audited.but(stopped_early=True)
        is_slow = not self._is_fixed and self._seconds * self._settings.models > self._settings.time
        references = FEWEST_REFERENCES if is_slow and self._can_plant(FEWEST_REFERENCES) else self._settings.models
        if references > FEWEST_REFERENCES:
            return self._looks(Plan(references))
        audited, verdict = self._step(Plan(references, canaries=self._can_plant(references)), self._candidate + 1)
        return audited.but(out_of_time=is_slow and verdict.outcome == "undecided")

    def _from_one_pair(self) -> Audited:
        """A language model's references are costly, and one pair shows most of a leak. A pass by attacks takes more."""
        settings = self._settings
        if self._is_fixed:
            return self._looks(Plan(settings.models))
        started = time.monotonic()
        audited, verdict = self._step(Plan(2), self._candidate + 1)
        if verdict.outcome != "undecided":
            return audited
        seconds = (time.monotonic() - started) * (settings.models - 2) / 2
        if time.monotonic() + seconds > self._deadline:
            return audited.but(out_of_time=True)
        self._candidate += 1  # that was a look
        return self._looks(Plan(settings.models))

    def _step(self, plan: Plan, look: int = 1) -> tuple[Audited, Verdict]:
        evidence = self._route(plan)
        self._progress.stage("Attacking")
        audited = Audited.of(evidence, self._settings)
        audited = replace(audited, report=at_look(audited.report, look))
        return audited, judge(audited.report, self._policy)

    def _is_proved_in_advance(self) -> bool:
        """Whether a guarantee's ceiling is within every limit on membership."""
        policy = self._policy
        together = Together.of(self._target, self._settings)
        claim = together.guarantee if together else claim_of(self._target, self._settings)
        if claim is None or self._is_fixed or self._settings.attack or self._settings.secret or policy.max_extraction:
            return False
        limits = [limit for limit in (policy.max_tpr, policy.max_exposed_tpr) if limit]
        return ceiling_can_decide(policy) and claim.ceiling[fpr_key(policy.fpr)] <= min(limits, default=1)

    def _screens(self) -> Iterator[Plan]:
        """A search has screened its candidates already, and needs the whole report of one that fails."""
        settings = self._settings
        if self._candidate or settings.attack or not self._policy.limits_leakage:
            return
        yield Plan(0, _WITHOUT_REFERENCES)
        if settings.models <= FEWEST_REFERENCES:
            return
        yield Plan(2, _ON_ANSWERS)
        if self._seconds * settings.models >= _SCREEN_SHARE * settings.time:
            yield Plan(0, (*_WITHOUT_REFERENCES, "joint"))
            return
        yield Plan(settings.models, _ON_ANSWERS)
        references = min(_SCREEN_REFERENCES, settings.models)
        yield Plan(references, (*_ON_ANSWERS, "split-points"))
        yield Plan(references, (*_ON_ANSWERS, "split-points", "joint"))

    def _can_plant(self, references: int) -> bool:
        """Whether there is room for enough canaries to be measured. Each pair gives one trial outside for each.

        Canaries read too low on a linear model, since they make its rare values common. So they do on a regressor,
        whose real labels can lie further out than theirs.
        """
        model = self._target.model
        if model.learner.is_linear() or model.dataset.is_continuous:
            return False
        trials = canaries_of_each_kind(len(self._target.member)) * references // 2
        has_claim = claim_of(self._target, self._settings) is not None
        return trials >= non_members_needed(self._policy.fpr) and not (has_claim or self._settings.secret)

    def _looks(self, plan: Plan) -> Audited:
        """With every attack, and then with more and more further targets."""
        started = time.monotonic()
        audited, verdict = self._step(plan, self._candidate + 1)
        seconds_each = (time.monotonic() - started) / audited.report.references if audited.report.references else 0
        most = self._most_targets(audited)
        is_large = (audited.report.data.used or 0) >= _MANY_RECORDS
        steps = [count // 2 if is_large else count for count in FURTHER_TARGETS]
        for look, planned in enumerate(steps, self._candidate + 2):
            done = plan.further_targets
            growth = trials_wanted(verdict)
            if growth is None or done == most or (done and growth > _HOPELESS * most / done):
                break
            affordable = int((self._deadline - time.monotonic()) / max(seconds_each, 1e-6))
            total = min(planned, most, done + affordable) // 2 * 2
            if total < min(done + _FEWEST_ADDED, most):
                return audited.but(out_of_time=True)
            plan, started = replace(plan, further_targets=total), time.monotonic()
            audited, verdict = self._step(plan, look)
            seconds_each = (time.monotonic() - started) / (total - done)
            if total < min(planned, most) and trials_wanted(verdict):
                return audited.but(out_of_time=True)
        return audited

    def _most_targets(self, audited: Audited) -> int:
        """As many as are worth their memory. Large data needs few, since each has many exposed records."""
        game = audited.evidence.game
        scores = len(game.typical) * max(game.task.outputs, _ATTACKS)
        return min(max(_MOST_SCORES // scores, _FEWEST_ADDED), FURTHER_TARGETS[-1]) // 2 * 2
