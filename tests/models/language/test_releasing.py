import numpy as np
import pandas as pd
import peft
import pytest
import transformers

import privguard
from privguard.errors import InputError
from privguard.training.batches import epochs
from tests.language_models import TEMPLATE, conversations, fine_tune, public_model, texts

pytestmark = [pytest.mark.trains, pytest.mark.usefixtures("no_plots")]

TASK = {"task": "language-model", "progress": False}


def test_a_release_of_conversations_is_proved_and_is_an_adapter_that_generates(llama, run):
    conversations(700).to_json("chats.jsonl", orient="records", lines=True)
    given = ["--task", "language-model", "--model", f"hf:{llama}", "--max-tpr", "10%", "--out", "out"]
    code, printed = run("release", "chats.jsonl", *given, "--max-extraction", "10%")
    assert code == 0, printed
    bundle, point = privguard.load("out", model=f"hf:{llama}"), privguard.read_report("out/audit").point()
    assert (bundle.manifest.defense, round(point.guarantee.ceiling["0.01"], 2)) == ("dp-sgd:tpr=10%", 0.1)
    assert point.extraction.secrets.value == 0
    assert point.utility["neg_log_loss"].low > point.utility["public_neg_log_loss"].high
    assert run("gate", "out/audit", "--max-tpr", "10%", "--artifact", "out/export/model")[0] == 0

    model = peft.PeftModel.from_pretrained(transformers.AutoModelForCausalLM.from_pretrained(llama), "out/export/model")
    prompt = transformers.AutoTokenizer.from_pretrained("out/export/model")("user : w1 w2", return_tensors="pt")
    generated, own = (
        one.generate(prompt["input_ids"], min_new_tokens=5, max_new_tokens=5) for one in (model, bundle.model)
    )
    assert generated.shape == (1, 9) and generated.equal(own)
    with pytest.raises(InputError, match="generate"):
        bundle.predict(["w1 w2"])


def test_a_guarantee_per_person_trains_on_all_their_texts_and_passes(gpt2, monkeypatch):
    table = pd.DataFrame({"text": texts(1800), "author": [row // 3 for row in range(1800)]})
    table.loc[::9, "text"] = "w1 w2"  # which many people say
    drawn = []

    def watched(recipe, job):
        steps = [rows for batches in epochs(recipe, job) for rows in batches]
        drawn.extend(steps if job.seed is None else [])
        return [steps]

    monkeypatch.setattr("privguard.training.language.loop.epochs", watched)
    found = privguard.release(table, model=f"hf:{gpt2}", group="author", max_tpr="10%", max_epsilon=5, **TASK)
    assert found, found.summary
    assert found.bundle.manifest.privacy.unit == found.audit.point().guarantee.unit == "person"
    assert found.bundle.manifest.recipe.size < 600
    assert all(len(set(rows // 3)) == len(rows) for rows in drawn)
    assert len(set(np.concatenate(drawn))) > 1.5 * len(set(np.concatenate(drawn) // 3))


def test_each_defense_is_attacked_at_its_weak_point(gpt2):
    written = [f"{text} {7919 * row % 10**4:04}{104_729 * row % 10**5:05}" for row, text in enumerate(texts(200))]
    recipe = {"tune": "all", "epochs": 40, "lr": 0.01, "batch_size": 16, "attack": ["lira-tokens", "lira"]}
    report = privguard.compare(written, model=f"hf:{gpt2}", defense=["goldfish:k=3", "redact"], **recipe, **TASK)
    plain, goldfish, redact = report.points
    assert report.references == 2
    assert report.untrained_utility == plain.utility["public_neg_log_loss"].value < 0
    assert min(point.typical.auc.low for point in report.points) > 0.9
    assert goldfish.extraction.members.high < plain.extraction.members.low
    assert redact.extraction.identifiers.value == 0 < plain.extraction.identifiers.low
    assert redact.extraction.members.low > 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": "mlp"}, "hf:NAME"),
        ({"label": "text"}, "no label"),
        ({"tune": "head"}, "--tune lora"),
        ({"format": "onnx"}, "cannot hold"),
        ({"defense": "early-stopping"}, "fewer --epochs"),
        ({"defense": "temperature"}, "temperature"),
        ({"metric": "perplexity"}, "neg_log_loss"),
    ],
)
def test_bad_input(options, cause, gpt2):
    with pytest.raises(InputError, match=cause):
        privguard.train(texts(200), **{"model": f"hf:{gpt2}"} | options | TASK)


@pytest.mark.parametrize("options", [{"max_extraction": 0.1}, {"defense": "goldfish"}, {"prompt": "job"}])
def test_its_options_are_refused_for_a_classifier(options, people):
    with pytest.raises(InputError, match="language model"):
        privguard.train(people(300), label="income", progress=False, **options)


def test_a_model_that_starts_from_an_adapter_keeps_its_chat_template(tmp_path):
    adapter = fine_tune(public_model(tmp_path / "public", template=None), texts(20), tmp_path / "adapter", epochs=1)
    (adapter / "chat_template.jinja").write_text(TEMPLATE)
    privguard.train(conversations(200), model=adapter, epochs=1, out=tmp_path / "out", progress=False)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out/export/model").chat_template == TEMPLATE
