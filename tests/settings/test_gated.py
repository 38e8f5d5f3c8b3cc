import pytest

from privguard.settings.compare import CompareSettings
from privguard.settings.release import ReleaseSettings
from privguard.settings.train import TrainSettings


@pytest.mark.parametrize("kind", [CompareSettings, TrainSettings, ReleaseSettings])
def test_a_flag_that_repeats_its_default_wins_over_the_policy_file(kind, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('max-epsilon = 8\nmax-delta = 0.01\nqueries-only = true\nfpr = "10%"')
    loose = kind.gather(None, {"policy": policy}).limits()
    assert (loose.max_delta, loose.queries_only, loose.fpr) == (0.01, True, 0.1)
    strict = kind.gather(None, {"policy": policy, "max_delta": 1e-5, "queries_only": False, "fpr": "1%"}).limits()
    assert (strict.max_delta, strict.queries_only, strict.fpr) == (1e-5, False, 0.01)
