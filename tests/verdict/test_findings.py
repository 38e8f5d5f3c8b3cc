from privguard.verdict.findings import Verdict


def test_a_verdict_with_no_findings_is_not_a_pass():
    assert not Verdict("model", ())
