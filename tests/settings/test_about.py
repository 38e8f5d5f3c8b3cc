import json
import shlex
from datetime import date

import pytest

import privguard
from privguard.settings.audit import AuditSettings
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.verdict.check import run_gate
from tests.builders import audit_report, written


@pytest.mark.parametrize("review", ["2030-06-30", '"2030-06-30"'])
def test_a_review_is_a_date_or_a_text(review, tmp_path):
    (tmp_path / "p.toml").write_text(f'max-tpr = "10%"\n[about]\nReview-By = {review}')
    assert Policy.gather(tmp_path / "p.toml", {}).about == {"review_by": "2030-06-30"}


@pytest.mark.parametrize(
    ("about", "said"),
    [
        ({"onwer": "Ann"}, "Did you mean 'owner'"),
        ({"name": 3}, "a text in quotes"),
        (["name"], "a text in quotes"),
        (["name=a", "Name=b"], "given twice"),
    ],
)
def test_a_mistake_is_named(about, said):
    with pytest.raises(privguard.InputError, match=said):
        Policy.gather(None, {"max_tpr": "10%", "about": about})


def test_a_limit_below_the_table_is_refused_and_not_dropped(tmp_path):
    (tmp_path / "p.toml").write_text('max-auc = 0.9\n[about]\nname = "a"\nmax-tpr = "10%"')
    with pytest.raises(privguard.InputError, match="key of about: 'max-tpr'"):
        Policy.gather(tmp_path / "p.toml", {})


@pytest.mark.parametrize("kind", [AuditSettings, ReleaseSettings])
def test_a_policy_a_config_and_a_keyword_each_add_their_keys(kind, tmp_path):
    policy, config = tmp_path / "policy.toml", tmp_path / "config.toml"
    policy.write_text('max-tpr = "10%"\n[about]\nowner = "policy"\npurpose = "policy"')
    config.write_text('[about]\npurpose = "config"\nname = "config"')
    settings = kind.gather(config, {"policy": policy, "about": {"name": "keyword", "review_by": date(2030, 6, 30)}})
    record = run_gate(audit_report(), settings.policy, settings.given_limits(), None, None).record
    assert record.about == {"owner": "policy", "purpose": "config", "name": "keyword", "review_by": "2030-06-30"}
    assert "about" not in record.policy and not record.overrides


def test_it_is_no_limit_and_reaches_a_later_gate_through_the_report(run):
    about = {"name": "a = b", "owner": "Ann"}
    settings = AuditSettings.gather(None, {"about": about})
    assert settings.limits() is None
    flags = shlex.split(settings.command("audit", "target"))[2:]
    for report, given in [(audit_report(config=settings.recorded()), []), (audit_report(), flags)]:
        _, printed = run("gate", written(report, "audit"), "--max-tpr", "10%", *given, "--format", "json")
        assert json.loads(printed)["record"]["about"] == about
