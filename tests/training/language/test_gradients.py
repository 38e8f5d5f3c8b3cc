from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers

from privguard.data.texts import PADDING
from privguard.data.tokens import DROPPED, IDENTIFYING, SCORED, has, ids_of, padded, unpadded
from privguard.models.language.public import PublicModel
from privguard.training.dp.optimizer import private_steps
from privguard.training.job import Job
from privguard.training.language.causal import CausalModel
from privguard.training.language.defenses import redacted, with_goldfish
from privguard.training.language.gradients import TextGradients
from privguard.training.language.loop import fine_tune
from privguard.training.modules import trained_parameters
from privguard.training.recipe import LanguageRecipe, PrivacyPlan
from tests.language_models import public_model

KINDS = [("gpt2", "lora"), ("llama", "lora"), ("opt", "lora"), ("gpt2", "all")]


def module_of(kind, tune, folder):
    """GPT-2 ties its head to its embeddings, and OPT flattens its batch in some layers."""
    model = transformers.AutoModelForCausalLM.from_pretrained(public_model(folder, kind)).requires_grad_(False)
    trained = dict(model.named_parameters()) if tune == "all" else ()
    module = CausalModel(PublicModel(None, model, trained).untuned(2))
    for weight in trained_parameters(module).values():
        weight.data += 0.05 * torch.randn_like(weight)
    return module


def records(lengths, seed=0):
    """The loss falls on no text's first two tokens."""
    rng = np.random.default_rng(seed)
    return torch.from_numpy(padded([rng.integers(130, size=n) | SCORED * (np.arange(n) > 1) for n in lengths]))


def own_loss(module, row):
    row = row[row != PADDING][None]
    return module.model(input_ids=ids_of(row), labels=ids_of(row).where(has(row, SCORED), -100)).loss


@pytest.mark.parametrize(("kind", "tune"), KINDS)
def test_each_texts_scores_and_gradient_are_those_of_the_librarys_own_loss(kind, tune, tmp_path):
    module, tokens = module_of(kind, tune, tmp_path), records([5, 19, 12, 40, 2])
    gradients, scores = TextGradients(module)(tokens), module.predictions(tokens)[0]
    for at, row in enumerate(tokens[:-1]):
        loss = own_loss(module, row)
        assert -scores[at].sum() / has(row, SCORED).sum() == pytest.approx(loss.item(), rel=1e-5)
        for found, expected in zip(
            gradients, torch.autograd.grad(loss, [*trained_parameters(module).values()]), strict=True
        ):
            torch.testing.assert_close(found[at], expected, atol=1e-5, rtol=1e-3)
    assert not any(rows[-1].any() for rows in gradients)


@pytest.mark.parametrize(("kind", "tune"), KINDS)
def test_one_text_moves_the_sum_by_at_most_the_clip_however_long_it_is(kind, tune, tmp_path):
    module, clip = module_of(kind, tune, tmp_path), 0.01
    weights = list(trained_parameters(module).values())
    start = torch.nn.utils.parameters_to_vector(weights).detach()
    plan = PrivacyPlan(
        sample_rate=1, steps=1, noise_multiplier=1e-9, clip=clip, delta=1e-5, epsilon=1, accountant="rdp"
    )
    recipe = LanguageRecipe(size=1, optimizer="sgd", momentum=0, lr=1, privacy=plan)

    def moved(tokens):
        torch.nn.utils.vector_to_parameters(start.clone(), weights)
        with private_steps(module, recipe, plan, Job(np.arange(1), 0), TextGradients(module)) as step:
            step(tokens, tokens, None)
        return torch.nn.utils.parameters_to_vector(weights).detach() - start

    lengths = [5, 9, 12, 17, 30, 7]
    without = moved(records(lengths))
    for length in (3, 12, 60):
        assert (moved(records([*lengths, length])) - without).norm() == pytest.approx(clip, rel=0.01)
    assert moved(records([])[:0]).norm() < 1e-6


def test_goldfish_drops_one_token_in_k_and_the_same_ones_in_every_copy():
    tokens = records([60] * 300).numpy()
    tokens[1, 7:47] = tokens[0, 2:42]
    dropped = has(with_goldfish(tokens, 4), DROPPED)
    assert dropped.sum() / has(tokens, SCORED).sum() == pytest.approx(0.25, abs=0.015)
    assert dropped[1, 20:47].tolist() == dropped[0, 15:42].tolist()


def test_redact_replaces_each_identifier_and_keeps_the_rest():
    row = np.array([5, 6 | IDENTIFYING, 7 | IDENTIFYING, 8 | IDENTIFYING, 9, 10 | IDENTIFYING]) | SCORED
    changed = unpadded(redacted(padded([row, np.array([3, 4])]), [1, 2]))
    assert [ids_of(one).tolist() for one in changed] == [[5, 1, 2, 9, 1, 2], [3, 4]]
    assert has(changed[0], SCORED).all()


def test_texts_that_run_out_of_memory_give_the_same_step_and_scores_in_halves(tmp_path, monkeypatch):
    whole, tokens = module_of("llama", "lora", tmp_path), records([5, 19, 12, 40, 7])
    halved, job = deepcopy(whole), Job(np.arange(5), 0)
    recipe = LanguageRecipe(size=5, epochs=1, batch_size=5, lr=0.1, optimizer="sgd")
    fine_tune(whole, tokens, recipe, job, lambda _: None)
    expected, forward = whole.predictions(tokens), CausalModel.forward

    def cramped(module, part, wanted):
        if len(part) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return forward(module, part, wanted)

    monkeypatch.setattr(CausalModel, "forward", cramped)
    assert not torch.allclose(halved.predictions(tokens), expected, atol=1e-4)
    fine_tune(halved, tokens, recipe, job, lambda _: None)
    torch.testing.assert_close(halved.predictions(tokens), expected, atol=1e-4, rtol=0)
