"""Architectures differ in what padding does to them, and in how many tokens they take."""

import numpy as np
import pandas as pd
import pytest
import torch

from privguard.data import load_dataset
from privguard.errors import InputError
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.tuning import Tuning
from privguard.tasks import task_of
from privguard.training.dp.gradients import RecordGradients
from privguard.training.job import Corpus
from privguard.training.pieces import forward, pieces
from tests.training.helpers import assert_one_record_adds_its_clipped_gradient

KINDS = "bert roberta mpnet deberta-v2 gpt2 llama t5 xlnet fnet convbert mobilebert nystromformer funnel".split()  # noqa: SIM905
TEXTS = pd.Series([" ".join(f"w{word}" for word in range(count, 2 * count)) for count in (3, 1, 4, 9, 17, 3, 30, 99)])


def tuning(folder, tune="head", max_tokens=None):
    return Tuning.of(f"hf:{folder}", tune, max_tokens, Extraction())


def assert_same(first, second):
    first, second = torch.as_tensor(first), torch.as_tensor(second)
    assert (first - second).norm() <= 1e-5 * second.norm() > 0


@pytest.mark.parametrize("kind", KINDS)
def test_each_text_has_the_features_that_the_library_gives_it_alone(kind, tiny):
    import transformers

    ours = tuning(tiny(kind))
    tokenizer, model = (
        auto.from_pretrained(tiny(kind)) for auto in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    model = model.get_encoder() if kind == "t5" else model
    for text, found in zip(TEXTS, ours.features(TEXTS), strict=True):
        tokens = tokenizer(text, truncation=True, max_length=ours.origin.max_tokens, return_tensors="pt")
        assert_same(found, model(tokens.input_ids)[0][0].mean(dim=0).detach())


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_misjudged", [False, True])
def test_a_texts_answer_and_gradient_in_training_owe_nothing_to_the_others(kind, is_misjudged, tiny):
    """Even if the trial on a few texts should miss that padding matters."""
    ours = tuning(tiny(kind), "all")
    module = ours.learner((), 2).make().eval()
    module.backbone.ignores_padding |= is_misjudged

    def of_the_first(texts):
        tokens = torch.from_numpy(ours.backbone.prepare(texts))
        [piece] = [piece for rows, piece in pieces(tokens, 8) if rows[0] == 0]
        gradients = RecordGradients(module)(piece, torch.zeros(len(piece)), lambda outputs, _: outputs[0, 0])
        return forward(module, tokens)[0].detach(), torch.cat([rows[0].flatten() for rows in gradients])

    for beside, alone in zip(of_the_first(TEXTS), of_the_first(TEXTS[:1]), strict=True):
        assert_same(beside, alone)


@pytest.mark.parametrize(("kind", "tune"), [("fnet", "lora"), ("convbert", "all"), ("xlnet", "lora")])
def test_a_longer_text_moves_a_private_model_by_its_own_clipped_gradient(kind, tune, tiny, messages):
    table = messages(120)
    table.loc[6, "message"] = TEXTS[6]
    ours, dataset = tuning(tiny(kind), tune), load_dataset(table, label="topic")
    preprocessor, task = ours.preprocessor(dataset), task_of(dataset)
    corpus = Corpus(preprocessor.inputs(preprocessor.dataset), dataset.labels, task, np.arange(0), torch.device("cpu"))
    assert_one_record_adds_its_clipped_gradient(ours.learner((), task.outputs), corpus, batch=7, clip=0.1)


@pytest.mark.parametrize("kind", ["bert", "roberta", "mpnet"])
def test_texts_are_cut_at_the_most_tokens_that_the_model_takes(kind, tiny):
    ours = tuning(tiny(kind))
    network, limit = ours.backbone.network, ours.origin.max_tokens
    too_long = torch.full((1, limit + 1), 9)
    with pytest.raises((IndexError, RuntimeError)):
        network.model(too_long)
    assert_same(network(too_long), network.model(too_long[:, :limit])[0].mean(dim=1))
    assert tuning(tiny(kind), max_tokens=40).origin.max_tokens == limit
    with pytest.raises(InputError, match=f"at most {limit}"):
        tuning(tiny(kind), max_tokens=41)
