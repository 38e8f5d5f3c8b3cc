"""The whole sequence of looks, on made-up scores whose true TPR is known. Nothing is trained."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from privguard.attacks.membership.learned import Learned
from privguard.auditing.plan import Plan
from privguard.auditing.report import Audited
from privguard.auditing.sequential import SequentialAudit
from privguard.evaluation.ground_truth import GroundTruth
from privguard.evaluation.suite import Scores
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Policy
from privguard.verdict.gate import judge
from privguard.verdict.looks import at_look
from tests.builders import FPR, audit_report, point

LIMIT = 0.1
POLICY = Policy(max_tpr=LIMIT, queries_only=True)
REFERENCES, MOST_TARGETS = 16, 288
DRIFT = 0.1  # the deviation of a model's own offset, which moves all of its scores together


def shifts(records, tpr):
    """How far membership moves each record's score. They differ, and give that TPR on average."""
    spread = np.hypot(1, DRIFT)
    shape = np.linspace(0.3, 1.7, records)
    return shape * brentq(lambda scale: norm.sf(norm.isf(FPR) - scale * shape / spread).mean() - tpr, 0, 10)


class Simulated(SequentialAudit):
    """One population has that true TPR. `typical` records have a hold-out of 400, which is too small to decide."""

    exposed = 100

    def __init__(self, population, tpr, rng):
        super().__init__(None, None, AuditSettings(), POLICY, Progress(shown=False), candidate=0)
        self.population = population
        records = self.exposed if population == "exposed" else 800
        shape = 1 + REFERENCES + MOST_TARGETS, records
        self.member = rng.random(shape) < 0.5
        self.scores = rng.normal(size=shape) + rng.normal(0, DRIFT, (shape[0], 1)) + shifts(records, tpr) * self.member

    def _on(self, models):
        return [Scores(Learned(), self.scores[models], models)]

    def _cell(self, further):
        records = self.member.shape[1]
        truth = GroundTruth(self.member, np.arange(records), [FPR], FPR)
        others = 1 + (REFERENCES + np.arange(further) if further else np.arange(REFERENCES))
        if self.population == "exposed":
            pooled = replace(truth, resamples_models=bool(further))
            return pooled.leakage(self._on(np.r_[0, others]), np.ones_like(self.member))
        everyone = np.ones(records, bool)
        theirs = truth.headline(self._on(others[: 16 if further else 4]), everyone)
        return truth.leakage(self._on(np.arange(1)), everyone).model_copy(update={"references": theirs})

    def _step(self, plan, look=1):
        measured = point(**{self.population: self._cell(plan.further_targets)})
        report = at_look(audit_report(measured, further_targets=plan.further_targets), look)
        return Audited(SimpleNamespace(), None, report), judge(report, POLICY)

    def _most_targets(self, audited):
        return MOST_TARGETS

    def outcome(self):
        return judge(self._looks(Plan(REFERENCES)).report, POLICY).outcome


def outcomes(population, tpr, audits, seed=0):
    rng = np.random.default_rng(seed)
    return np.array([Simulated(population, tpr, rng).outcome() for _ in range(audits)])


@pytest.mark.parametrize(("population", "audits"), [("exposed", 300), ("typical", 40)])
def test_a_model_just_over_the_limit_passes_at_most_one_time_in_twenty(population, audits):
    assert (outcomes(population, 1.001 * LIMIT, audits) == "pass").mean() <= 0.05


def test_it_passes_no_more_often_with_the_fewer_further_targets_of_large_data(monkeypatch):
    monkeypatch.setattr("privguard.auditing.sequential._MANY_RECORDS", 0)
    monkeypatch.setattr(Simulated, "exposed", 240)  # as in the smallest data that counts as large
    assert (outcomes("exposed", 1.001 * LIMIT, 100) == "pass").mean() <= 0.05


@pytest.mark.parametrize(
    ("population", "tpr", "expected"), [("exposed", 0.06, "pass"), ("exposed", 0.16, "fail"), ("typical", 0.05, "pass")]
)
def test_further_looks_decide_what_the_first_leaves_open(population, tpr, expected):
    rng = np.random.default_rng(0)
    audits = [Simulated(population, tpr, rng) for _ in range(10)]
    assert sum(audit._step(Plan(REFERENCES))[1].outcome == "undecided" for audit in audits) >= 5
    assert sum(audit.outcome() == expected for audit in audits) >= 9
