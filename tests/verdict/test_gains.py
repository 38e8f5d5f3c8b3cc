import pytest

import privguard
from privguard.report.updates import ColumnRecovery
from privguard.stats.estimate import Estimate


def test_updates_reports_are_gated_on_each_attacks_gain():
    report = privguard.audit_updates("digits", update_size=1, defense="dp-sgd:epsilon=1", progress=False)
    assert privguard.gate(report, defense="none", max_gain="20%").outcome == "fail"
    assert privguard.gate(report, defense="dp-sgd:epsilon=1", max_gain="30%", max_epsilon=1).passed
    assert privguard.gate(report, defense="dp-sgd:epsilon=1", max_gain=["30%", "bm-gan=5%"]).outcome == "undecided"
    with pytest.raises(privguard.InputError, match="--max-gain"):
        privguard.gate(report, defense="none", max_tpr="5%")
    point = report.point("dp-sgd:epsilon=1")
    high, low = Estimate(value=0.9, low=0.8, high=1.0), Estimate(value=0.1, low=0.0, high=0.2)
    columns = [
        ColumnRecovery(column=name, metric="mse", attack=low, baseline=low, gain=gain)
        for name, gain in (("a", low), ("b", high))
    ]
    attacks = point.attacks | {
        "reconstruction": point.attacks["reconstruction"].model_copy(update={"columns": columns})
    }
    leaky = report.model_copy(update={"points": [point.model_copy(update={"attacks": attacks})]})
    assert "FAIL       gain of reconstruction on b" in str(privguard.gate(leaky, max_gain="30%"))
