import json
import shutil
from pathlib import Path

import pytest

import privguard
from privguard.bundle.manifest import read_manifest
from privguard.data import load_dataset
from privguard.progress import Progress
from privguard.releasing.fitting import fit_bundle
from privguard.releasing.preparation import prepare
from privguard.releasing.train import shipped_files, write_bundle
from privguard.settings.train import TrainSettings
from privguard.verdict.artifact import content_hash
from tests.builders import objections

FORMAT_2 = Path(__file__).parents[1] / "format-2"
BACKBONE = {"name": "hf:any", "revision": "0", "tune": "head"}


def test_a_model_that_a_search_picked_states_no_epsilon(people, tmp_path):
    settings = TrainSettings(defense=["dp-trees:epsilon=8"], public_classes=True)
    searched = load_dataset(people(1500), label="income")
    prepared = prepare(settings, None, Progress(False), searched)
    bundle, dataset, roles = fit_bundle(prepared, Progress(False)), prepared.dataset, prepared.roles
    stated = bundle.manifest.privacy
    assert bundle.manifest.recipe.privacy
    assert (stated.epsilon, stated.delta, stated.unit, bundle.manifest.stated_epsilon) == (None,) * 4
    assert "no formal privacy guarantee" in stated.text

    write_bundle(shipped_files(bundle), dataset, roles, tmp_path)
    report = privguard.audit(tmp_path, models=4, attack="loss", progress=False)
    assert "release --max-epsilon" in str(privguard.gate(report, max_epsilon=8))

    file = tmp_path / "bundle/bundle.json"
    older = "Its settings were chosen by a search on the same records, which this epsilon does not cover."
    for text, epsilon in [(older, None), ("Everything in this bundle is private.", 8)]:
        stored = {"epsilon": 8, "delta": 1e-5, "unit": "record", "text": text}
        file.write_text(json.dumps(json.loads(file.read_text()) | {"privacy": stored}))
        manifest = privguard.load(tmp_path).manifest
        assert manifest.privacy.model_dump(exclude_unset=True) == stored
        assert manifest.stated_epsilon == epsilon


@pytest.mark.parametrize(
    ("changes", "keeps_epsilon"),
    [
        ({}, True),
        ({"model": "timm:any", "backbone": BACKBONE}, True),
        ({"format": 1}, False),
        ({"model": "logistic", "encoder": {"columns": [], "image_shape": [3, 6, 6]}}, False),
        ({"model": "nets:make"}, False),
        ({"model": "mlp", "layout": {"shape": [2], "dtype": "int64"}}, False),
        ({"model": "hf:any", "backbone": BACKBONE, "text": "message"}, False),
    ],
)
def test_an_older_bundle_has_no_epsilon_if_a_record_could_decide_its_form(changes, keeps_epsilon, tmp_path):
    bundle = shutil.copytree(FORMAT_2 / "bundle", tmp_path / "bundle")
    manifest = json.loads((bundle / "bundle.json").read_text()) | changes
    (bundle / "bundle.json").write_text(json.dumps(manifest))
    opened = read_manifest(bundle / "bundle.json")
    assert bool(opened.stated_epsilon) == keeps_epsilon
    assert opened.model_copy(update={"format": 3}).stated_epsilon

    report = json.loads((FORMAT_2 / "compare.json").read_text())
    report |= {"kind": "audit", "points": report["points"][1:], "checks": report["points"][1]["checks"]}
    report |= {"command": "privguard audit .", "artifact": {"path": "bundle", "sha256": content_hash(bundle)}}
    (tmp_path / "report.json").write_text(json.dumps(report))
    verdict = privguard.gate(tmp_path, max_epsilon=3)
    assert objections(verdict) == ({} if keeps_epsilon else {"epsilon": "fail"})
    assert ("Train it again" in str(verdict)) != keeps_epsilon
