import pytest

from privguard.settings.compare import CompareSettings
from privguard.settings.policy import Policy


@pytest.mark.parametrize("limits", [{"max_tpr": "100%"}, {"max_auc": 0.7, "fpr": "2%"}, {"min_accuracy": "80 %"}])
def test_compare_reads_limits_as_the_gate_does(limits, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('max-tpr = "5%"\nmax-epsilon = 3\n')
    assert CompareSettings.gather(None, limits).limits() == Policy.gather(None, limits)
    assert CompareSettings.gather(None, limits | {"policy": policy}).limits() == Policy.gather(policy, limits)


def test_without_limits_there_is_no_policy():
    assert CompareSettings.gather(None, {"fpr": "2%"}).limits() is None
