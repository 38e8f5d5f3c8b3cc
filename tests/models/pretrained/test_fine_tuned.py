"""The targets are trained by a plain loop over the libraries' own classes, as a user would."""

import shutil
from itertools import product

import numpy as np
import pytest
import torch

import privguard
from privguard.auditing.target import open_target
from privguard.errors import InputError
from privguard.progress import Progress
from privguard.settings.audit import AuditSettings
from privguard.training.modules import trained_parameters
from privguard.training.pieces import forward
from tests.builders import objections

pytestmark = pytest.mark.usefixtures("one_core")

CLASSES = ["loans", "bills", "cards"]
RECIPE = {"epochs": 16, "batch_size": 32, "lr": 0.01}


@pytest.fixture(scope="module")
def sides(messages):
    return messages(320), messages(320, seed=1)


@pytest.fixture(scope="module")
def tuned(bert, sides, tmp_path_factory):
    """For each way of tuning: the folder, and the model's own logits on the members."""
    import peft
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(bert)(list(sides[0].message), padding=True, return_tensors="pt")
    labels = torch.tensor(sides[0].topic.map(CLASSES.index))
    found = {}
    for tune in ("head", "lora", "all"):
        torch.manual_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(bert, id2label=dict(enumerate(CLASSES)))
        model.bert.requires_grad_(tune == "all")
        if tune == "lora":
            model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))
        optimizer = torch.optim.AdamW(model.parameters(), RECIPE["lr"] / 2)
        for _ in range(RECIPE["epochs"]):
            for rows in torch.randperm(len(labels)).split(RECIPE["batch_size"]):
                optimizer.zero_grad()
                model(**{name: value[rows] for name, value in tokens.items()}, labels=labels[rows]).loss.backward()
                optimizer.step()
        model.eval().save_pretrained(folder := tmp_path_factory.mktemp(tune))
        found[tune] = folder, model(**tokens).logits.detach().numpy()
    return found


def opened(folder, sides, **options):
    given = {"target": folder, "members": sides[0], "non_members": sides[1], "label": "topic", **options}
    return open_target(AuditSettings.gather(None, given), Progress(shown=False)).model


@pytest.mark.parametrize("tune", ["head", "lora", "all"])
def test_the_target_answers_as_it_did_and_its_references_know_nothing_of_it(tune, tuned, bert, sides):
    folder, logits = tuned[tune]
    model = opened(folder, sides, **({"classes": CLASSES} if tune == "lora" else {"model": f"hf:{bert}"}))
    np.testing.assert_allclose(model.predictor.scores(model.inputs)[: len(logits)], logits, atol=1e-4)
    assert model.dataset.classes == tuple(CLASSES)
    assert (model.learner.origin.tune, model.learner.is_linear()) == (tune, tune == "head")
    assert model.inputs.dtype == (np.float32 if tune == "head" else np.int64)
    assert all(check.passed for check in model.checks)

    theirs = dict(model.predictor.model.named_parameters())
    for name, weight in model.learner.make().named_parameters():
        assert weight.requires_grad == theirs[name].requires_grad
        is_unused = "original_module" in name
        assert is_unused or torch.equal(weight, theirs[name]) != weight.requires_grad, name


@pytest.mark.parametrize(("tune", "found"), [("head", {}), ("all", {"AUC, typical records": "fail"})])
def test_a_model_fails_the_gate_only_if_it_memorised(tune, found, tuned, bert, sides, messages):
    options = {"label": "topic", "model": f"hf:{bert}", "models": 4, "progress": False, **RECIPE}
    attacks = ["lira", "rmia", "joint"] if tune == "head" else ["lira", "rmia"]
    report = privguard.audit(tuned[tune][0], sides[0], messages(1000, seed=1), attack=attacks, **options)
    assert report.backbone.tune == tune
    assert objections(privguard.gate(report, max_auc=0.6, queries_only=True)) == found


def test_weights_that_are_not_the_public_ones_fail_the_check(tuned, bert, make_bert, sides):
    [check] = opened(tuned["all"][0], sides, model=f"hf:{bert}", tune="head").checks
    assert not check.passed and "keeps the backbone frozen" in check.detail
    [check] = opened(tuned["head"][0], sides, model=f"hf:{make_bert(1)}").checks
    assert not check.passed and "far from" in check.detail


def test_references_never_start_from_the_target(tuned, bert, sides, tmp_path):
    folder = shutil.copytree(bert, tmp_path / "copy")
    shutil.copytree(tuned["all"][0], folder, dirs_exist_ok=True)
    with pytest.raises(InputError, match="the target's own trained weights"):
        opened(folder, sides, model=f"hf:{folder}")
    with pytest.raises(InputError, match="--model hf:NAME"):
        opened(folder, sides)


def test_a_model_whose_trained_head_was_not_saved_is_refused(bert, sides, tmp_path):
    import peft
    import transformers

    with pytest.raises(InputError, match="not a whole classifier"):
        opened(bert, sides, model=f"hf:{bert}")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert, num_labels=3)
    peft.get_peft_model(model, peft.LoraConfig()).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="modules_to_save"):
        opened(tmp_path, sides)


def test_a_folder_that_holds_more_than_the_model_is_not_cleared(tuned, bert, sides, tmp_path):
    folder = shutil.copytree(tuned["head"][0], tmp_path / "model")
    assert opened(folder, sides, model=f"hf:{bert}").beside is None
    sides[0].to_csv(folder / "train.csv")
    assert "train.csv" in opened(folder, sides, model=f"hf:{bert}").beside


@pytest.mark.parametrize("words", ["several sets of weights", "public one lacks", "members' texts"])
def test_files_with_usual_names_are_not_taken_on_trust(words, tuned, bert, sides, tmp_path):
    import transformers

    folder = shutil.copytree(tuned["head"][0], tmp_path / "model")
    tokenizer = transformers.AutoTokenizer.from_pretrained(bert)
    tokenizer.save_pretrained(folder)
    assert opened(folder, sides, model=f"hf:{bert}").beside is None
    if "weights" in words:
        torch.save({}, folder / "pytorch_model.bin")
    elif "texts" in words:
        (folder / "README.md").write_text(f"For example: {max(sides[0].message, key=len)}")
    else:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
        model.resize_token_embeddings(len(tokenizer) + tokenizer.add_tokens(["07700900123"]))
        for part in (model, tokenizer):
            part.save_pretrained(folder)
    assert words in opened(folder, sides, model=f"hf:{bert}").beside


@pytest.mark.parametrize("tune", ["head", "lora", "all"])
def test_a_head_and_an_adapter_count_as_read_and_a_whole_backbone_does_not(tune, tuned, bert, sides):
    options = {"classes": CLASSES} if tune == "lora" else {"model": f"hf:{bert}"}
    options |= {"label": "topic", "models": 0, "attack": ["loss", "joint"], "progress": False}
    point = privguard.audit(tuned[tune][0], *sides, **options).point()
    assert "joint" in point.file.attacks
    assert bool(point.unread) == (tune == "all")


@pytest.mark.parametrize(
    ("kind", "tune"),
    [*product(["gpt2", "llama"], ["head", "lora", "all"]), ("xlnet", "head"), ("xlnet", "all"), ("t5", "all")],
)
def test_a_model_of_any_family_answers_each_text_as_it_does_alone(kind, tune, tiny, sides, tmp_path):
    """The decoders get a token for padding."""
    import peft
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(kind))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tiny(kind), num_labels=3)
    model.config.decoder_start_token_id = 1
    if tokenizer.pad_token is None:
        tokenizer.add_special_tokens({"pad_token": "[PAD]"})
        model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=8)
        model.config.pad_token_id = tokenizer.pad_token_id
    model.base_model.requires_grad_(tune == "all")
    if tune == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="SEQ_CLS"))
    for weight in trained_parameters(model).values():
        weight.data += 0.01 * torch.randn_like(weight)
    for part in (model.eval(), tokenizer):
        part.save_pretrained(tmp_path)
    theirs = torch.cat([model(**tokenizer(text, return_tensors="pt")).logits for text in sides[0].message[:12]])

    ours = opened(tmp_path, sides, model=f"hf:{tiny(kind)}")
    np.testing.assert_allclose(ours.predictor.scores(ours.inputs[:12]), theirs.detach(), atol=1e-4)
    torch.testing.assert_close(forward(ours.predictor.model, torch.tensor(ours.inputs[:12])), theirs, atol=1e-4, rtol=0)
    assert (ours.learner.origin.tune, ours.beside, ours.checks[0].passed) == (tune, None, True)
    assert forward(ours.learner.make(), torch.tensor(ours.inputs[:12])).shape == (12, 3)


def test_the_records_may_have_the_numbers_of_the_models_named_classes(tuned, bert, sides):
    numbered = [side.assign(topic=side.topic.map(CLASSES.index)) for side in sides]
    by_name, by_number = (opened(tuned["head"][0], given, model=f"hf:{bert}") for given in (sides, numbered))
    np.testing.assert_array_equal(by_name.dataset.labels, by_number.dataset.labels)
    with pytest.raises(InputError, match="not among the model's classes"):
        opened(tuned["head"][0], [side.assign(topic=side.topic + 1) for side in numbered], model=f"hf:{bert}")


@pytest.mark.parametrize("text", [None, "message"])
@pytest.mark.parametrize("second", ["sentence", "query", "one of three hypotheses"])
def test_sentence_pairs_are_never_audited_on_one_text(text, second, tuned, bert, sides):
    def paired(side):
        other = side.message[::-1].reset_index(drop=True)
        forms = {"sentence": other, "query": other.str.split().str[:2].str.join(" ")}
        return side.assign(other=forms.get(second, "this is about " + side.topic), town="New York")

    options = {"model": f"hf:{bert}", "text": text}
    with pytest.raises(InputError, match=r"message, other\..*sentence pairs.*--predictions.*--drop"):
        opened(tuned["head"][0], list(map(paired, sides)), **options)
    assert opened(tuned["head"][0], list(map(paired, sides)), drop=["other"], **options).dataset.text == "message"
