from pathlib import Path

import pytest

from privguard.errors import InputError
from privguard.settings.compare import CompareSettings
from privguard.settings.options import read_toml
from privguard.settings.policy import Policy

STORED = Path(__file__).parents[1] / "format-1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_utf8_reads_with_any_mark_and_line_end(encoding, newline, tmp_path):
    (tmp_path / "c.toml").write_text('label = "≤50K"\nseed = 1\n', encoding, newline=newline)
    assert read_toml(tmp_path / "c.toml") == {"label": "≤50K", "seed": 1}


@pytest.mark.parametrize(("encoding", "label"), [("utf-16", "a"), ("utf-16-le", "a"), ("utf-32", "a"), ("cp1252", "é")])
def test_any_other_encoding_is_refused_with_the_remedy(encoding, label, tmp_path):
    (tmp_path / "c.toml").write_text(f'label = "{label}"\n', encoding)
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_toml(tmp_path / "c.toml")


def test_a_stored_policy_and_config_open():
    policy = Policy.gather(STORED / "policy.toml", {})
    assert (policy.max_tpr, policy.max_auc, policy.min_accuracy, policy.queries_only) == (0.1, 0.7, 0.55, True)
    settings = CompareSettings.gather(STORED / "config.toml", {})
    assert (settings.batch_size, settings.attack, settings.fpr) == (64, ["loss"], [0.05])
