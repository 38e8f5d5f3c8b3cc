import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
from PIL import Image

import privguard
from privguard.data import load_dataset
from privguard.errors import InputError
from privguard.models.pretrained import features
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import Tuning
from privguard.tasks import task_of
from privguard.training.job import Corpus
from tests.training.helpers import assert_one_record_adds_its_clipped_gradient

QUIET = {"progress": False}


def tuning(spec, tune="head"):
    return Tuning.of(spec, tune, None, Extraction())


def test_a_texts_features_are_the_mean_of_the_librarys_own_states(bert, messages):
    import transformers

    texts = pd.Series([*messages(40).message, "", "w1 " * 50])
    tokenizer, model = (kind.from_pretrained(bert) for kind in (transformers.AutoTokenizer, transformers.AutoModel))
    alone = (tokenizer(text, truncation=True, max_length=16, return_tensors="pt") for text in texts)
    expected = [model(**tokens).last_hidden_state[0].mean(dim=0).detach() for tokens in alone]
    np.testing.assert_allclose(tuning(f"hf:{bert}").features(texts), expected, atol=1e-5)


def test_a_photos_features_are_those_of_the_librarys_own_transform(resnet, photos):
    import timm

    model = timm.create_model(f"local-dir:{resnet}", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    files = sorted((photos / "blue").iterdir())
    expected = model(torch.stack([transform(Image.open(file)) for file in files])).detach().numpy()
    ours = tuning(f"timm:{resnet}")
    dataset = load_dataset(photos, framing=ours.backbone.framing)
    found = ours.features(dataset.features[: len(files)])
    assert dataset.features.shape[1:] == (3, 33, 33)
    distances = np.linalg.norm(found[:, None] - expected, axis=2)
    assert np.median(np.diag(distances)) < 0.25 * np.median(distances)


@pytest.mark.parametrize(("model", "tune"), [("bert", "lora"), ("bert", "all"), ("vit", "lora"), ("resnet", "lora")])
def test_one_record_moves_a_tuned_model_by_its_clipped_gradient(model, tune, request, messages, photos, monkeypatch):
    monkeypatch.delattr("privguard.training.dp.gradients.RecordGradients._in_turn")
    ours = tuning(f"{'timm' if model == 'resnet' else 'hf'}:{request.getfixturevalue(model)}", tune)
    if model == "bert":
        dataset = load_dataset(messages(120), label="topic")
    else:
        dataset = load_dataset(photos, framing=ours.backbone.framing)
    preprocessor, task = ours.preprocessor(dataset), task_of(dataset)
    corpus = Corpus(preprocessor.inputs(preprocessor.dataset), dataset.labels, task, np.arange(0), torch.device("cpu"))
    assert_one_record_adds_its_clipped_gradient(ours.learner((), task.outputs), corpus, batch=7, clip=0.1)


def test_a_sweep_runs_the_backbone_once_for_each_record(bert, messages, tmp_path, monkeypatch):
    seen = []
    run = features.module_outputs
    monkeypatch.setattr(features, "module_outputs", lambda net, rows: seen.append(len(rows)) or run(net, rows))
    table = messages(700)
    table.loc[0, "message"] = "w1 " * 30
    options = {"label": "topic", "model": f"hf:{bert}", "models": 4, "cache_dir": tmp_path, **QUIET}
    report = privguard.compare(
        table, defense=["dp-sgd:epsilon=8", "label-only"], attack=["lira", "label-only"], **options
    )
    assert 700 <= sum(seen) <= 700 + report.data.canaries
    assert report.backbone.name == f"hf:{bert.name}"
    assert report.backbone.revision.startswith("sha256-")
    assert str(bert.parent) not in report.model_dump_json()
    assert all(point.accuracy.low > 0.4 and not point.broken for point in report.points)

    seen.clear()
    again = privguard.compare(table, defense="none", attack=["lira", "label-only"], **options)
    assert not seen
    assert again.points[0] == report.points[0]


def test_other_weights_under_one_name_share_no_cache(bert, make_bert, messages, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "model")
    options = {"label": "topic", "model": f"hf:{folder}", "cache_dir": tmp_path, "epochs": 2, **QUIET}
    first = privguard.train(messages(200), **options)
    shutil.copy(make_bert(1) / "model.safetensors", folder)
    second = privguard.train(messages(200), **options)
    assert first.manifest.backbone.revision != second.manifest.backbone.revision
    assert not np.allclose(first.manifest.encoder.center, second.manifest.encoder.center, atol=0.05)


@pytest.mark.parametrize("tune", ["head", "lora"])
def test_a_bundle_holds_what_was_trained_and_predicts_from_texts(tune, bert, make_bert, messages, tmp_path):
    options = {"label": "topic", "model": f"hf:{bert}", "tune": tune, "out": tmp_path, **QUIET}
    trained = privguard.train(messages(400), **options)
    stored = safetensors.torch.load_file(tmp_path / "bundle/weights.safetensors")
    assert all("lora_" in name or value.shape[0] == 3 for name, value in stored.items())
    assert json.loads((tmp_path / "bundle/bundle.json").read_text())["backbone"]["tune"] == tune

    with pytest.raises(InputError, match="--model hf:FOLDER"):
        privguard.load(tmp_path)
    with pytest.raises(InputError, match="not the backbone that this model was trained on"):
        privguard.load(tmp_path, model=f"hf:{make_bert(1)}")
    opened = privguard.load(tmp_path, model=f"hf:{bert}")
    fresh = messages(200, seed=1)
    assert (opened.predict(list(fresh.message)) == fresh.topic).mean() > 0.45
    np.testing.assert_allclose(opened.predict_proba(fresh), trained.predict_proba(fresh.message), atol=1e-5)
    with pytest.raises(InputError, match="texts in a list"):
        opened.predict("w1 w2 w3")


def test_a_private_head_on_photos_is_audited_and_predicts_from_files(resnet, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("privguard.rendering.folder._figures", lambda _: {})  # drawing is slow
    options = {"model": f"timm:{resnet}", "defense": "dp-sgd:epsilon=8", "public_classes": True, "holdout": 0.4}
    bundle = privguard.train(photos, max_epsilon=8, models=4, out=tmp_path, **options, **QUIET)
    assert "class names was declared public" in bundle.manifest.privacy.text
    assert privguard.read_report(tmp_path / "audit").backbone == bundle.manifest.backbone
    files = sorted(photos.glob("*/*.png"))
    assert (bundle.predict(files) == [file.parent.name for file in files]).mean() > 0.8
    assert bundle.predict(str(files[0])) == bundle.predict(files)[:1]


def test_under_dp_the_data_does_not_choose_the_text_or_name_rare_classes(bert, messages):
    table = messages(200).assign(hour=np.arange(200) % 24)
    options = {"label": "topic", "model": f"hf:{bert}", "defense": "dp-sgd:epsilon=1", **QUIET}
    with pytest.raises(InputError, match="--text 'message'"):
        privguard.train(table, public_classes=True, **options)
    with pytest.raises(InputError, match="--public-classes"):
        privguard.train(table, text="message", **options)


def test_texts_that_are_cut_are_counted(bert, messages):
    table = messages(120)
    table.loc[:2, "message"] = ["w1 " * 14, "w2 " * 15, "w3 " * 40]
    notes = tuning(f"hf:{bert}").preprocessor(load_dataset(table, label="topic")).notes()
    assert "2 of 120 texts are cut at 16 tokens." in notes


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ("two texts", "--text"),
        ("numbers", "has no column of it"),
        ("remote code", "privguard runs none"),
        ("no tokenizer", "has no tokenizer"),
        ("lost weights", "lack some of its weights"),
        ("missing extra", "privguard[pretrained]"),
        ("no folder", "hf:FOLDER"),
    ],
)
def test_bad_input_exits_with_the_remedy(change, remedy, bert, messages, run, tmp_path, monkeypatch):
    folder, table = shutil.copytree(bert, tmp_path / "model"), messages(200)
    if change == "two texts":
        table["reply"] = messages(200, seed=1).message
    elif change == "numbers":
        table["message"] = table.message.str.len()
    elif change == "remote code":
        config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoModel": "code.Model"}}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "code.py").write_text("open('ran', 'w')")
    elif change == "no tokenizer":
        for file in folder.glob("tokenizer*"):
            file.unlink()
    elif change == "lost weights":
        weights = safetensors.torch.load_file(bert / "model.safetensors")
        del weights["embeddings.word_embeddings.weight"]
        safetensors.torch.save_file(weights, folder / "model.safetensors")
    elif change == "missing extra":
        monkeypatch.setitem(sys.modules, "transformers", None)
    else:
        shutil.rmtree(folder)
    table.to_csv("t.csv", index=False)
    code, printed = run("compare", "t.csv", "--label", "topic", "--model", "hf:./model")
    assert (code, remedy in " ".join(printed.split())) == (2, True), printed
    assert not (tmp_path / "ran").exists()


@pytest.mark.hub
def test_a_real_model_puts_texts_of_one_meaning_together():
    from huggingface_hub import try_to_load_from_cache

    name = "sentence-transformers/all-MiniLM-L6-v2"
    weights = try_to_load_from_cache(name, "model.safetensors")
    if not isinstance(weights, str):
        pytest.skip(f"run: hf download {name}")
    revision = Path(weights).parent.name
    ours = tuning(f"hf:{name}@{revision}")
    lost, stolen, soup = ours.features(pd.Series(["I lost my card", "My bank card is gone", "The soup needs salt"]))
    assert ours.origin.revision == revision
    assert np.corrcoef(lost, stolen)[0, 1] > 0.5 > 0.2 > np.corrcoef(lost, soup)[0, 1]


def test_the_joint_attack_finds_an_adapters_members_and_nothing_in_other_texts(bert):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"w{word}" for word in rng.integers(200, size=10)) for _ in range(600)]
    table = pd.DataFrame({"text": texts, "label": rng.integers(2, size=600)})
    options = {"label": "label", "progress": False}
    bundle = privguard.train(table[:200], model=f"hf:{bert}", tune="lora", refit=True, epochs=10, **options)
    members, others = (
        privguard.audit(bundle, part, table[400:], models=0, attack=["loss", "joint"], **options).point().file.attacks
        for part in (table[:200], table[200:400])
    )
    assert members["joint"].auc.low > 0.7, (members["joint"].auc, members["loss"].auc)
    assert others["joint"].auc.low < 0.5 < others["joint"].auc.high
