import pytest

import privguard
from privguard.report.schema import Check


@pytest.mark.parametrize("kind", ["audit", "updates"])
def test_no_limit_passes_on_faulty_evidence(kind, stored):
    def gate(passed):
        checks = [Check(name="outputs", passed=passed, detail="")]
        report = stored(kind).model_copy(update={"checks": checks})
        return privguard.gate(report, defense=report.points[-1].defense, max_epsilon=9, queries_only=True)

    assert gate(passed=True).passed
    assert {finding.outcome for finding in gate(passed=False).findings} == {"undecided"}


def test_of_two_points_that_differ_by_a_trailing_zero_the_named_one_is_judged(stored):
    report = stored("compare")
    names = ["hyperparameter:max_features=1", "hyperparameter:max_features=1.0"]
    points = [point.model_copy(update={"defense": name}) for point, name in zip(report.points, names, strict=True)]
    report = report.model_copy(update={"points": points})
    for name in names:
        assert privguard.gate(report, defense=name, max_auc=0.9).subject == f"mlp with {name}"
