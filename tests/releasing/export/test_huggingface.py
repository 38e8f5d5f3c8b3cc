import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

from privguard.errors import InputError
from privguard.releasing.export import exporter_named
from tests.models.pretrained.conftest import bert, make_bert, photos, tiny, vit  # noqa: F401
from tests.releasing.export.exporting import answers, check, trained, written

PRODUCTION = """
import json, pickle, sys
sys.modules["privguard"] = sys.modules["peft"] = None
from transformers import pipeline

def ask(folder, task, rows):
    options = {"truncation": True} if task == "text-classification" else {}
    answering = pipeline(task, folder, trust_remote_code=True, device="cpu")
    replies = answering(rows, top_k=None if options else 9, batch_size=4, **options)
    return [{one["label"]: one["score"] for one in reply} for reply in replies]

print(json.dumps([ask(*asked) for asked in pickle.load(sys.stdin.buffer)]))
"""


@pytest.mark.trains
def test_a_pipeline_gives_the_bundles_answers_without_privguard(request, messages, tmp_path, monkeypatch):
    bert_folder, make, vit_folder, images = map(request.getfixturevalue, ["bert", "tiny", "vit", "photos"])
    table = messages(120)
    lengths = table[["message"]].assign(length=100 + table.message.str.len() + np.arange(120) / 200)
    several = table[["message"]].assign(bills=table.topic == "bills", long=table.message.str.len() > 35)
    cases = [
        (table, {"model": f"hf:{bert_folder}", "label": "topic", "max_tokens": 8}),
        (lengths, {"model": f"hf:{bert_folder}", "label": "length", "tune": "all"}),
        (several, {"model": f"hf:{make('gpt2')}", "label": ["bills", "long"], "tune": "lora"}),
        (table, {"model": f"hf:{make('fnet')}", "label": "topic"}),
        (table, {"model": f"hf:{make('t5')}", "label": "topic"}),
        (images, {"model": f"hf:{vit_folder}", "tune": "lora"}),
    ]
    asked, bundles = [], []
    for at, (data, options) in enumerate(cases):
        bundle, held_out = trained(data, epochs=2, **options)
        folder = written(exporter_named("huggingface"), bundle, held_out, tmp_path / str(at))
        assert not any(str(tmp_path.parent).encode() in file.read_bytes() for file in folder.iterdir())
        rows = [str(file) for file in sorted(images.glob("*/1?.png"))] if data is images else table.message[:8].tolist()
        asked.append((str(folder), "image-classification" if data is images else "text-classification", rows))
        bundles.append(bundle)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    done = subprocess.run([sys.executable, "-P", "-c", PRODUCTION], input=pickle.dumps(asked), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for bundle, (_, _, rows), replies in zip(bundles, asked, json.loads(done.stdout), strict=True):
        given = [[reply[name] for name in bundle.manifest.classes or ["length"]] for reply in replies]
        wanted = answers(bundle, rows).reshape(len(rows), -1)
        assert np.ptp(wanted, axis=0).min() > 1e-3
        np.testing.assert_allclose(given, wanted, atol=1e-5 if bundle.manifest.text else 5e-3, rtol=1e-6)


def test_other_models_and_output_defenses_are_refused_before_training(request, messages):
    exporter, table = exporter_named("huggingface"), messages(60)
    model = f"hf:{request.getfixturevalue('bert')}"
    check(exporter, table, label="topic", model=model)
    with pytest.raises(InputError, match="top-k changes the answers"):
        check(exporter, table, "top-k", label="topic", model=model)
    with pytest.raises(InputError, match="not a model of transformers"):
        check(exporter, table, label="topic", model="mlp")
