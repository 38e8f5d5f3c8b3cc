import json
from pathlib import Path

import numpy as np
import pytest

import privguard
from privguard.rendering.page import render_page
from privguard.report.schema import FORMAT
from tests.builders import objections

STORED = Path(__file__).parents[1] / "format-1"
FORMAT_2 = STORED.with_name("format-2")


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


@pytest.mark.parametrize("kind", ["compare", "audit", "updates"])
@pytest.mark.parametrize("folder", [STORED, FORMAT_2], ids=lambda folder: folder.name)
def test_no_stored_value_is_lost(kind, folder):
    before = dict(leaves(json.loads((folder / f"{kind}.json").read_text())))
    after = dict(leaves(json.loads(privguard.read_report(folder / f"{kind}.json").model_dump_json())))
    before = {path: value for path, value in before.items() if path[-1] != "checks"}  # an empty list may gain one
    assert len(before) > 100
    assert {path: after[path] for path in before} == before | {("format",): FORMAT}


def test_a_bundle_of_format_2_predicts_as_it_did():
    expected = json.loads((FORMAT_2 / "expected.json").read_text())
    found = privguard.load(FORMAT_2 / "bundle").predict_proba(expected["rows"])
    np.testing.assert_allclose(found, expected["probabilities"], atol=1e-6)


def test_a_stored_report_does_not_pass_on_what_it_never_measured(tmp_path):
    served = {"max_tpr": "50%", "queries_only": True}
    forest = privguard.gate(FORMAT_2 / "audit.json", **served)
    assert forest.outcome == "undecided"
    assert forest.findings[0].name == "failed check 'adaptive attacks'" and "split-points" in forest.findings[0].detail
    assert privguard.gate(FORMAT_2 / "compare.json", defense="none", max_auc=0.9, queries_only=True).passed
    shipped = privguard.gate(FORMAT_2 / "compare.json", defense="none", max_auc=0.9)
    assert objections(shipped) == {"AUC, canaries from the file": "undecided"}

    content = json.loads((FORMAT_2 / "compare.json").read_text())
    content |= {"kind": "audit", "points": content["points"][1:], "checks": content["points"][1]["checks"]}
    stored = {"path": "../bundle", "sha256": "0" * 64}
    searched = {"failed check 'choice of model'": "undecided", "epsilon": "undecided"}
    for command, artifact, objection in [
        ("privguard audit x", stored, {}),
        (None, None, {}),  # the audit of a live bundle
        ("privguard release x", stored, searched),
        (None, stored, searched),  # the release of a DataFrame
    ]:
        (tmp_path / "report.json").write_text(json.dumps(content | {"command": command, "artifact": artifact}))
        assert objections(privguard.gate(tmp_path, max_epsilon=1)) == objection


def test_an_attacks_fields_are_derived_from_its_key(tmp_path):
    expected = {
        "lira": ("lira", 1, "record"),
        "rmia:gamma=2/100-queries": ("rmia:gamma=2", 100, "record"),
        "lira/sum": ("lira", 1, "sum"),
        "label-only/unlimited-queries/max": ("label-only", "unlimited", "max"),
    }
    content = json.loads((STORED / "audit.json").read_text())
    point = content["points"][0]
    point["typical"]["attacks"] = dict.fromkeys(expected, point["typical"]["attacks"]["lira"])
    point["canaries"] = point["persons"] = point["typical"]
    (tmp_path / "report.json").write_text(json.dumps(content))
    report = privguard.read_report(tmp_path)
    assert len(list(report.point().views())) == 3
    for _, leakage in report.point().views():
        assert {key: (got.attack, got.repeats, got.view) for key, got in leakage.attacks.items()} == expected
    page = render_page(report, {"tradeoff": b""})
    assert "The attacks lira, rmia:gamma=2, label-only, with" in page and "Repeating a query" in page
