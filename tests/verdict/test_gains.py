import pytest

import privguard
from privguard.report.schema import Guesses, Secret
from privguard.report.updates import ColumnRecovery
from tests.builders import (
    audit_report,
    estimate,
    guarantee,
    objections,
    point,
    update_figures,
    update_point,
    updates_report,
)


def gated(max_gain="30%", queries_only=False, **fault):
    """The objections to an update with that fault. With none, it passes."""
    limits = {"max_gain": max_gain, "queries_only": queries_only}
    assert privguard.gate(updates_report(), **limits).passed
    return objections(privguard.gate(updates_report(update_point(**fault)), **limits))


def test_updates_reports_are_gated_on_each_attacks_gain():
    assert gated(attacks={"label": update_figures(0.5)}) == {"gain of label, size 1": "fail"}
    assert gated(["30%", "label=60%"], attacks={"label": update_figures(0.5)}) == {}
    assert objections(privguard.gate(updates_report(), max_gain=["30%", "bm-gan=5%"])) == {
        "gain of bm-gan": "undecided"
    }
    with pytest.raises(privguard.InputError, match="--max-gain"):
        privguard.gate(updates_report(), max_tpr="5%")


def test_the_named_defense_is_held_to_its_epsilon():
    report = updates_report(update_point(), update_point("dp-sgd:epsilon=1", epsilon=1.0))
    assert privguard.gate(report, defense="dp-sgd:epsilon=1", max_gain="30%", max_epsilon=1).passed
    assert objections(privguard.gate(report, defense="none", max_epsilon=1)) == {"epsilon, size 1": "fail"}


def test_one_column_fails_however_low_the_mean_gain_is():
    columns = [
        ColumnRecovery(column=name, metric="mse", attack=estimate(0.1), baseline=estimate(0.1), gain=estimate(gain))
        for name, gain in (("a", 0.1), ("b", 0.9))
    ]
    attacks = {"reconstruction": update_figures(0.02, columns=columns)}
    assert gated(attacks=attacks) == {"gain of reconstruction on b, size 1": "fail"}


@pytest.mark.parametrize("limit", ["30%", "reconstruction=30%"])
@pytest.mark.parametrize(
    ("fault", "objection"),
    [
        ({"attacks": {"inversion": update_figures(0.9)}}, {"gain of inversion, size 1": "fail"}),
        ({"attacks": {"inversion": None}}, {"the weights, size 1": "undecided"}),
        ({"unread": "inversion cannot search for token ids"}, {"the weights, size 1": "undecided"}),
    ],
)
def test_the_weights_count_unless_only_queries_are_served(fault, objection, limit):
    assert gated(limit, **fault) == objection
    assert gated(limit, queries_only=True, **fault) == {}


def test_records_that_come_back_whole_fail_however_little_the_mean_error_falls():
    attacks = {"inversion": update_figures(0.02, recovered_gain=estimate(0.4))}
    assert gated(attacks=attacks) == {"records recovered by inversion, beyond its baselines, size 1": "fail"}


def secret(gain, surest=0.02):
    def guesses(gain):
        return Guesses(attack=estimate(0.5), imputer=estimate(0.5), non_members=estimate(0.5), gain=estimate(gain))

    return Secret(column="sex", values=2, everyone=guesses(gain), surest=guesses(surest))


@pytest.mark.parametrize(
    ("inferred", "objection"),
    [
        (secret(0.02), {}),
        (secret(0.4), {"gain in inferring sex": "fail"}),
        (secret(0.02, surest=0.4), {"gain in inferring sex, surest guesses": "fail"}),
    ],
)
def test_a_secret_is_gated_on_its_gain(inferred, objection):
    assert objections(privguard.gate(audit_report(point(secrets=[inferred])), max_gain="10%")) == objection


@pytest.mark.parametrize("further", [{"max_auc": 0.9}, {"max_subgroup_tpr": "10%"}])
def test_a_ceiling_clears_an_unread_file_only_under_limits_that_it_can_decide(further):
    report = audit_report(point(unread="it is opaque", guarantee=guarantee(0.05), secrets=[secret(0.02)]))
    assert privguard.gate(report, max_tpr="10%").passed
    assert objections(privguard.gate(report, max_tpr="10%", **further)) == {"the model's file": "undecided"}
