import json

import privguard
from privguard.api.train import train_bundle, write_bundle
from privguard.data import load_dataset
from privguard.progress import Progress
from privguard.settings.train import TrainSettings


def test_a_model_that_a_search_picked_states_no_epsilon(people, tmp_path):
    settings = TrainSettings(defense=["dp-trees:epsilon=8"], public_classes=True)
    searched = load_dataset(people(1500), label="income")
    bundle, dataset, roles = train_bundle(settings, None, Progress(False), searched)
    stated = bundle.manifest.privacy
    assert bundle.manifest.recipe.privacy
    assert (stated.epsilon, stated.delta, stated.unit, bundle.manifest.stated_epsilon) == (None,) * 4
    assert "no formal privacy guarantee" in stated.text

    write_bundle(bundle.files(), dataset, roles, tmp_path)
    file = tmp_path / "bundle/bundle.json"
    older = "Its settings were chosen by a search on the same records, which this epsilon does not cover."
    for text, epsilon in [(older, None), ("Everything in this bundle is private.", 8)]:
        stored = {"epsilon": 8, "delta": 1e-5, "unit": "record", "text": text}
        file.write_text(json.dumps(json.loads(file.read_text()) | {"privacy": stored}))
        manifest = privguard.load(tmp_path).manifest
        assert manifest.privacy.model_dump() == stored
        assert manifest.stated_epsilon == epsilon
