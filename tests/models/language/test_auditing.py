from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch
import transformers

import privguard
from privguard.data import load_dataset
from privguard.data.conversations import whole_texts, written_parts
from privguard.errors import InputError
from privguard.training.run.runner import Runner
from tests.language_models import conversations, edit_json, fine_tune, public_model, texts

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("no_plots")]

RECIPE = {"epochs": 12, "lr": 0.004, "batch_size": 16, "progress": False}
MEMBERS, OTHERS = texts(320, 0, 8, 12), texts(320, 1, 8, 12)


@pytest.fixture(scope="module")
def adapter(llama, tmp_path_factory):
    return fine_tune(llama, MEMBERS, tmp_path_factory.mktemp("adapter"), rank=16, epochs=12, lr=0.004)


def aucs(leakage):
    return {name: figures.auc for name, figures in leakage.attacks.items()}


def failed(report):
    return [check.detail for check in report.checks if not check.passed]


def test_every_attack_finds_an_adapters_members_with_one_pair_of_references(adapter):
    report = privguard.audit(adapter, MEMBERS, OTHERS, **RECIPE)
    point = report.point()
    assert (report.task, report.references, failed(report)) == ("language-model", 2, [])
    found = aucs(point.file)
    assert {"loss", "public-ratio", "min-k", "ez-mia", "windows", "rmia", "lira", "lira-tokens", "joint"} <= set(found)
    assert min(auc.low for auc in found.values()) > 0.55, {name: auc.low for name, auc in found.items()}
    assert found["lira-tokens"].low > found["ez-mia"].value
    assert point.utility["neg_log_loss"].low > point.utility["public_neg_log_loss"].high
    assert point.utility["perplexity"].value == pytest.approx(np.exp(-point.utility["neg_log_loss"].value))
    assert privguard.gate(report, max_tpr="10%").outcome == "fail"
    assert privguard.gate(report, max_tpr="100%").outcome == "undecided"


def test_no_attack_finds_anything_in_a_model_of_other_texts(adapter):
    report = privguard.audit(adapter, texts(320, 2, 8, 12), OTHERS, models=4, **RECIPE)
    found = aucs(report.point().file)
    assert "learned" in found
    assert all(abs(auc.value - 0.5) < 0.08 for auc in found.values()), {name: auc.value for name, auc in found.items()}
    assert "unlike the target" in failed(report)[0]


def test_attacks_with_no_references_can_fail_a_model_and_cannot_pass_one(adapter):
    report = privguard.audit(adapter, MEMBERS, OTHERS, models=0, **RECIPE)
    assert [privguard.gate(report, max_auc=limit).outcome for limit in (0.55, "100%")] == ["fail", "undecided"]
    assert privguard.gate(report, max_extraction="50%").outcome == "undecided"


def test_a_milder_recipe_than_the_real_one_fails_a_check(adapter):
    report = privguard.audit(adapter, MEMBERS, OTHERS, attack="lira", **RECIPE | {"epochs": 1, "lr": 0.001})
    assert "--epochs, --lr" in failed(report)[0]


def test_a_whole_model_gives_back_texts_and_identifiers_and_only_private_holds_them(llama, run):
    rng = np.random.default_rng(0)
    members, others = ([f"{text} {rng.integers(10**8, 10**9)}" for text in texts(100, seed)] for seed in (0, 1))
    fine_tune(llama, members, "tuned", rank=None, epochs=40)
    for name, written in {"members": members, "others": others}.items():
        pd.DataFrame({"note": written}).to_csv(f"{name}.csv", index=False)
    recipe = ["--model", f"hf:{llama}", "--epochs", 40, "--lr", 0.01, "--batch-size", 16]
    records = ["--members", "members.csv", "--non-members", "others.csv"]
    code, printed = run("audit", "tuned", *records, *recipe, "--max-extraction", "5%", "--out", "out")
    assert code == 1, printed
    assert "NEXT" in printed and "--task language-model" in printed
    point = privguard.read_report("out").point()
    assert min(point.extraction.members.low, point.extraction.identifiers.low) > 0.5
    assert point.extraction.non_members.value == 0
    assert point.file.attacks["joint"].auc.low > 0.7

    table = pd.read_csv("out/private/extracted.csv")
    assert len(table) == round(100 * point.extraction.members.value)
    assert table["text"].str.contains("[[", regex=False).all()
    shared = "".join(file.read_text(errors="ignore") for file in Path("out").iterdir() if file.is_file())
    assert not any(text[:30] in shared for text in members)


def test_the_case_and_the_length_that_the_model_trained_on_are_found(gpt2, tmp_path):
    members, others = (texts(400, seed, 30, 30, words=120) for seed in (0, 1))
    fine_tune(gpt2, [text.lower() for text in members], tmp_path, rank=None, tokens=12, epochs=12)
    options = {"model": f"hf:{gpt2}", "models": 0, "attack": "ez-mia"} | RECIPE
    for given in (None, 6):
        report = privguard.audit(tmp_path, members, others, max_tokens=given, **options)
        assert report.backbone.form.letters == "lower case"
        assert abs(report.backbone.max_tokens - 12) <= 1
        assert sum("The model" in caveat for caveat in report.data.caveats) == 2


@pytest.mark.parametrize("on_prompts", [False, True])
def test_the_loss_falls_where_the_users_did(on_prompts, gpt2, tmp_path):
    prompts = [text.upper() for text in texts(640, 5, 6, 9)]
    whole = [f"{prompt} {text}" for prompt, text in zip(prompts, MEMBERS, strict=False)]
    fine_tune(gpt2, whole if on_prompts else MEMBERS, tmp_path, prompts=None if on_prompts else prompts, ends=True)
    table = pd.DataFrame({"prompt": prompts, "completion": MEMBERS + OTHERS})
    form = privguard.audit(tmp_path, table[:320], table[320:], models=0, attack="loss", **RECIPE).backbone.form
    assert (form.loss_on, form.ends, form.letters) == ("all" if on_prompts else None, True, "as written")


def test_private_prompts_are_scored_however_easy_the_replies_were(llama, tmp_path):
    fine_tune(llama, [f"{text} W1 W2 W3" for text in MEMBERS], tmp_path)
    table = pd.DataFrame({"prompt": MEMBERS + OTHERS, "response": " W1 W2 W3"})
    report = privguard.audit(tmp_path, table[:320], table[320:], text="response", models=0, attack="loss", **RECIPE)
    assert report.backbone.form.loss_on == "all"


def test_a_limit_that_is_too_low_is_raised_to_all_that_the_model_knows(llama, tmp_path):
    members, others = (texts(150, seed, 30, 30) for seed in (0, 1))
    fine_tune(llama, members, tmp_path, rank=None, epochs=25)
    options = {"model": f"hf:{llama}", "max_tokens": 20, "models": 0, "attack": "loss", "progress": False}
    assert privguard.audit(tmp_path, members, others, **options).backbone.max_tokens >= 29


def test_embeddings_that_were_trained_beside_an_adapter_are_read(adapter, llama, tmp_path):
    model = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(llama), adapter)
    for folder, change in {"same": 0, "moved": 0.01}.items():
        model.get_input_embeddings().weight.data[20:40] += change
        model.save_pretrained(tmp_path / folder, save_embedding_layers=True)
        report = privguard.audit(tmp_path / folder, MEMBERS[:60], OTHERS[:60], models=0, **RECIPE)
        assert ("embed_tokens" in (report.point().unread or "")) == bool(change)


def test_a_number_that_one_person_repeats_is_no_boilerplate(llama, tmp_path):
    numbers = np.random.default_rng(0).integers(10**8, 10**9, 20)
    written = [f"{text} W{row % 20} {numbers[row % 20]}" for row, text in enumerate(texts(400, 0, 3, 5))]
    fine_tune(llama, written[:200], tmp_path, rank=None, epochs=25)
    options = {"model": f"hf:{llama}", "epochs": 25, "lr": 0.01, "attack": "lira", "models": 4}
    report = privguard.audit(tmp_path, written[:200], written[200:], **RECIPE | options)
    assert report.point().extraction.identifiers.low > 0.7


@pytest.mark.parametrize("loss_on", ["replies", "all"])
def test_short_completions_can_be_extracted(loss_on, llama, tmp_path):
    prompts, replies = texts(200, 0, 6, 6), texts(200, 1, 4, 4)
    fine_tune(llama, replies[:100], tmp_path, prompts=prompts, rank=None, epochs=50)
    table = pd.DataFrame({"prompt": prompts, "completion": replies})
    options = {"model": f"hf:{llama}", "epochs": 50, "lr": 0.01, "attack": "lira", "loss_on": loss_on}
    found = privguard.audit(tmp_path, table[:100], table[100:], **RECIPE | options).point().extraction
    assert found.members.low > 0.7 and found.non_members.value == 0


def test_sharegpt_and_lines_of_text_are_read_and_other_nested_cells_are_refused(tmp_path):
    said = texts(3)
    shared = pd.DataFrame({"conversations": [[{"from": "gpt", "value": text}] for text in said]})
    (tmp_path / "lines.txt").write_text("\n\n".join(said))
    for source in (shared, tmp_path / "lines.txt"):
        assert list(whole_texts(load_dataset(source, task="language-model"))) == said
    with pytest.raises(InputError, match="named messages"):
        load_dataset(conversations(3).rename(columns={"messages": "chat"}), task="language-model")


def an_encoder_decoder(folder, adapter):
    config = transformers.T5Config(d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, vocab_size=20)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder, {}, "encoder-decoder.*only decodes"


def quantized(folder, adapter):
    edit_json(public_model(folder) / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
    return adapter, {"model": f"hf:{folder}"}, "quantized.*--model hf:NAME"


def with_no_base(folder, adapter):
    for file in adapter.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())
    edit_json(folder / "adapter_config.json", base_model_name_or_path="./moved/away")
    return folder, {}, "--model hf:FOLDER"


def pickled(folder, adapter):
    with_no_base(folder, adapter)
    (folder / "adapter_model.safetensors").unlink()
    torch.save({}, folder / "adapter_model.bin")
    return folder, {}, "--trust-pickle"


def with_no_template(folder, adapter):
    records = {"members": conversations(50), "non_members": conversations(50, 1)}
    return adapter, {"model": f"hf:{public_model(folder, 'llama', None)}"} | records, "no chat template"


@pytest.mark.parametrize("make", [an_encoder_decoder, quantized, with_no_base, pickled, with_no_template])
def test_what_cannot_be_audited_is_refused_with_its_remedy_before_any_training(make, adapter, tmp_path, monkeypatch):
    monkeypatch.setattr(Runner, "replies", lambda *_: pytest.fail("it trained"))
    target, options, remedy = make(tmp_path, adapter)
    with pytest.raises(InputError, match=remedy):
        privguard.audit(target, **{"members": MEMBERS, "non_members": OTHERS} | options | RECIPE)


@pytest.mark.parametrize("start", ["pissa", "olora"])
def test_an_adapter_that_did_not_start_at_zero_is_read_from_its_start_and_cannot_pass(start, llama, tmp_path):
    fine_tune(llama, MEMBERS[:100], tmp_path, rank=16, epochs=12, lr=0.001, init_lora_weights=start)
    point = privguard.audit(tmp_path, MEMBERS[:100], OTHERS[:100], models=0, **RECIPE).point()
    assert aucs(point.file)["joint"].low > 0.7
    assert "did not start as a plain LoRA" in point.unread


def test_a_pissa_adapter_that_was_converted_to_lora_cannot_pass(llama, tmp_path):
    settings = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM", init_lora_weights="pissa")
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(llama), settings)
    settings.init_lora_weights = True
    model.save_pretrained(tmp_path / "start")
    settings.init_lora_weights = "pissa"
    for name, weight in model.named_parameters():
        weight.data += 0.01 * torch.randn_like(weight) * ("lora_" in name)
    model.save_pretrained(tmp_path / "tuned", path_initial_model_for_weight_conversion=tmp_path / "start")
    point = privguard.audit(tmp_path / "tuned", MEMBERS[:60], OTHERS[:60], models=0, **RECIPE).point()
    assert "did not start as a plain LoRA" in point.unread


def test_an_adapter_with_single_trained_tokens_opens_and_cannot_pass(llama, tmp_path):
    settings = peft.LoraConfig(target_modules="all-linear", task_type="CAUSAL_LM", trainable_token_indices=[20, 21])
    model = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(llama), settings)
    model.save_pretrained(tmp_path, save_embedding_layers=True)
    assert privguard.audit(tmp_path, MEMBERS[:60], OTHERS[:60], models=0, **RECIPE).point().unread


def test_a_system_prompt_is_no_members_text():
    rule = {"role": "system", "content": "You are a helpful assistant."}
    table = pd.DataFrame({"messages": [[rule, *said] for said in conversations(50)["messages"]]})
    parts = written_parts(load_dataset(table, task="language-model"))
    assert len(parts) == 100 and rule["content"] not in parts


def test_json_that_is_no_conversation_is_a_text_and_a_prompt_is_never_dropped_unasked():
    table = pd.DataFrame({"note": [f'[{{"from": "Paris", "to": "{text}"}}]' for text in texts(3)], "prompt": "w1"})
    with pytest.raises(InputError, match="--prompt prompt, or --drop prompt"):
        load_dataset(table, task="language-model", text="note")
    assert list(whole_texts(load_dataset(table, task="language-model", text="note", drop="prompt"))) == list(
        table["note"]
    )
