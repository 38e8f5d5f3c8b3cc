import json
from pathlib import Path

import pytest

import privguard
from privguard.report.schema import FORMAT

STORED = Path(__file__).parents[1] / "format-1"


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


@pytest.mark.parametrize("kind", ["compare", "audit", "updates"])
def test_no_stored_value_is_lost(kind, stored):
    before = dict(leaves(json.loads((STORED / f"{kind}.json").read_text())))
    after = dict(leaves(json.loads(stored(kind).model_dump_json())))
    assert len(before) > 100
    assert {path: after[path] for path in before} == before | {("format",): FORMAT}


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
    page = report._repr_html_()
    assert "The attacks lira, rmia:gamma=2, label-only, with" in page and "Repeating a query" in page
