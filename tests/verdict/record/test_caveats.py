import json
from pathlib import Path

import pytest

import privguard
from privguard.verdict.artifact import describe_artifact
from privguard.verdict.formats import FORMATS
from tests.builders import audit_report, by_subgroup, cell, compare_report, guarantee, point, updates_report

NO_GUARANTEE = "This model has no formal privacy guarantee."
TPR = {"max_tpr": "10%"}


@pytest.mark.parametrize(
    ("report", "limits", "said"),
    [
        (audit_report(), TPR, NO_GUARANTEE),
        (updates_report(), {"max_gain": "10%"}, NO_GUARANTEE),
        (audit_report(point(guarantee=guarantee(0.23))), {"max_epsilon": 8}, "up to 23.0% of the records"),
        (audit_report(point(file=cell(0.76))), TPR | {"queries_only": True}, "file identifies 76.0% of the people"),
        (audit_report(beyond_queries="it holds rows"), TPR | {"queries_only": True}, "it holds rows"),
        (audit_report(point(breakdowns=by_subgroup(0.08))), TPR, "whose class is rare are more exposed"),
        (audit_report(config={"drop": ["patient"]}), TPR, "names the person: patient"),
        (audit_report(guessing=0.95), TPR, "does no better"),
        (audit_report(skipped={"joint": "too costly"}), TPR, "Some attacks did not run"),
        (compare_report(point()), TPR, "Audit the model that will be released"),
    ],
)
def test_a_pass_carries_its_caveats_into_every_file(report, limits, said):
    verdict = privguard.gate(report, **limits)
    assert verdict.passed
    assert all(said in FORMATS[name](verdict) for name in ("html", "json", "junit", "markdown"))


@pytest.mark.parametrize(("epsilon", "is_repeated"), [(None, True), (1.0, False)])
def test_a_bundles_statement_is_repeated_unless_the_report_lacks_its_epsilon(epsilon, is_repeated, tmp_path):
    Path(tmp_path, "bundle.json").write_text(json.dumps({"privacy": {"epsilon": epsilon, "text": "Its own words."}}))
    caveats = privguard.gate(audit_report(artifact=describe_artifact(tmp_path)), **TPR).record.caveats
    assert caveats[0] == ("Its own words." if is_repeated else NO_GUARANTEE)


def test_a_dropped_id_is_carried_from_training_to_the_record(people, tmp_path):
    table = people(400).assign(patient_id=[f"P{row // 2:04}" for row in range(400)], visit=range(400))
    options = {"label": "income", "drop": "patient_id", "group": "visit", "model": "logistic", "models": 2}
    privguard.train(table, **options, **TPR, attack="loss", out=tmp_path, progress=False)
    assert "patient_id&#39; looks like a person&#39;s id, and its rows" in (tmp_path / "audit/verdict.html").read_text()
