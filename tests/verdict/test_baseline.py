import pytest

import privguard
from tests.builders import audit_report, cell, objections, point, written

SAFE = audit_report()
LEAKY = audit_report(point(file=cell(0.4)))
FILE = "TPR at 1% FPR beside the baseline, the file"


def test_a_release_fails_beside_its_baseline_only_if_it_clearly_leaks_more(tmp_path):
    safe, leaky = written(SAFE, tmp_path / "safe"), written(LEAKY, tmp_path / "leaky")
    assert objections(privguard.gate(LEAKY, baseline=safe)) == {FILE: "fail"}
    assert privguard.gate(audit_report(point(file=cell(0.4, reach=0.38))), baseline=safe)
    assert privguard.gate(SAFE, baseline=leaky)
    same = privguard.gate(LEAKY, baseline=leaky)
    assert same
    assert "no limit of its own" in same.remarks[0]
    assert objections(privguard.gate(LEAKY, baseline=leaky, max_tpr="10%")) == {"TPR at 1% FPR, the file": "fail"}


def test_a_file_that_the_baseline_never_had_attacked_needs_a_limit_of_its_own(tmp_path):
    assert privguard.gate(SAFE, baseline=written(SAFE, tmp_path))
    earlier = written(audit_report(point(file=None)), tmp_path)
    assert objections(privguard.gate(SAFE, baseline=earlier)) == {FILE: "undecided"}
    assert privguard.gate(SAFE, baseline=earlier, max_tpr="15%")


def test_a_report_is_not_its_own_baseline(tmp_path):
    with pytest.raises(privguard.InputError, match="held to itself"):
        privguard.gate(written(SAFE, tmp_path), baseline=tmp_path)
