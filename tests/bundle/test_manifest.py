import json
from pathlib import Path

import numpy as np
import pytest

import privguard

FORMAT_2 = json.loads((Path(__file__).parents[1] / "format-2/bundle/bundle.json").read_text())
X = np.random.default_rng(0).normal(size=(300, 3))
NUMBERS = 100 + 20 * X[:, 0]
FOREST = {"model": "forest", "defense": "hyperparameter:n_estimators=5"}


def as_format_2(manifest):
    """It named no family and no task, and its recipe had the fields of every family."""
    unused = FORMAT_2["recipe"] | {"trees": None}
    recipe = {name: manifest["recipe"].get(name, value) for name, value in unused.items()}
    assert not {"family", "task"} & FORMAT_2.keys()
    return {name: manifest[name] for name in FORMAT_2} | {"format": 2, "recipe": recipe}


@pytest.mark.parametrize(
    ("labels", "options"),
    [(NUMBERS > 100, FOREST), (NUMBERS, FOREST), (NUMBERS, {"epochs": 5, "lr": 0.01})],
    ids=["classifier", "regressor", "network"],
)
def test_a_bundle_of_format_2_opens_whole_and_predicts_the_same(labels, options, tmp_path):
    trained = privguard.train(X, labels, out=tmp_path, progress=False, **options)
    file = tmp_path / "bundle/bundle.json"
    manifest = json.loads(file.read_text())
    file.write_text(json.dumps(as_format_2(manifest)))
    opened = privguard.load(tmp_path)
    assert opened.manifest.model_dump(mode="json") == manifest | {"format": 2}
    np.testing.assert_array_equal(opened.predict(X), trained.predict(X))
