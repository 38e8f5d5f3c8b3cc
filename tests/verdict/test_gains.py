import pytest

import privguard
from privguard.report.updates import ColumnRecovery
from privguard.stats.estimate import Estimate


def test_updates_reports_are_gated_on_each_attacks_gain(updates_folder):
    report = privguard.read_report(updates_folder)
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


def changed(report, **attacks):
    """The private point alone, with these attacks' figures in place of its own. None takes one away."""
    point = report.point("dp-sgd:epsilon=1")
    attacks = {name: figures for name, figures in (point.attacks | attacks).items() if figures}
    return report.model_copy(update={"points": [point.model_copy(update={"attacks": attacks})]})


def test_the_weights_count_unless_only_queries_are_served(updates_folder):
    report = privguard.read_report(updates_folder)
    for inversion, outcome in [(report.point("none").attacks["inversion"], "fail"), (None, "undecided")]:
        edited = changed(report, inversion=inversion)
        for limit in ("30%", "reconstruction=30%"):
            assert privguard.gate(edited, max_gain=limit).outcome == outcome
            assert privguard.gate(edited, max_gain=limit, queries_only=True).passed


def test_records_that_come_back_whole_fail_however_little_the_mean_error_falls(updates_folder):
    report = privguard.read_report(updates_folder)
    quiet = report.point("dp-sgd:epsilon=1").attacks["inversion"]
    recovering = quiet.model_copy(update={"recovered_gain": Estimate(value=0.4, low=0.35, high=0.45)})
    assert "FAIL       records recovered" in str(privguard.gate(changed(report, inversion=recovering), max_gain="30%"))


def test_weights_that_were_not_wholly_read_do_not_pass(updates_folder):
    report = changed(privguard.read_report(updates_folder))
    report.points[0] = report.points[0].model_copy(update={"unread": "inversion cannot search for token ids"})
    assert privguard.gate(report, max_gain="30%").outcome == "undecided"
    assert privguard.gate(report, max_gain="30%", queries_only=True).passed
