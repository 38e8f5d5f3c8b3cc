import pytest

from privguard.settings.compare import CompareSettings
from privguard.settings.policy import Policy


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({"max_tpr": "100%"}, {"max_tpr": 1.0}),
        ({"max_auc": 0.7, "fpr": "2%"}, {"max_auc": 0.7, "fpr": 0.02}),
        ({"min_accuracy": "80 %"}, {"min_accuracy": 0.8}),
    ],
)
def test_compare_reads_limits_as_the_gate_does(given, read, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('max-tpr = "5%"\nmax-epsilon = 3\n')
    unset = dict(Policy.model_construct())
    stored = {"max_tpr": 0.05, "max_epsilon": 3}
    assert dict(CompareSettings.gather(None, given).limits()) == unset | read
    assert dict(CompareSettings.gather(None, given | {"policy": policy}).limits()) == unset | stored | read
    assert dict(Policy.gather(policy, given)) == unset | stored | read


def test_without_limits_there_is_no_policy():
    assert CompareSettings.gather(None, {"fpr": "2%"}).limits() is None
