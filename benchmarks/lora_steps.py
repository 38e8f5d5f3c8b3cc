"""Steps of LoRA on a language model of distilgpt2's size: privguard against a plain loop, and against Opacus.

The weights and the texts are random, so it needs no download.
"""

import warnings
from functools import partial

import numpy as np
import torch
import transformers
from opacus import PrivacyEngine
from torch.utils.data import DataLoader

from benchmarks.common import arguments, print_header, print_row
from benchmarks.training import timed
from privguard.data.tokens import SCORED, padded
from privguard.defenses.dp_sgd import DpSgd
from privguard.models.language.public import RANK, PublicModel
from privguard.training.job import Job, choose_device
from privguard.training.language.causal import CausalModel
from privguard.training.language.loop import fine_tune
from privguard.training.precision import has_bfloat16
from privguard.training.recipe import LanguageRecipe

TOKENS, BATCH = 40, 32


def ordinary(public: PublicModel, ids: np.ndarray, recipe: LanguageRecipe, device: torch.device) -> float:
    """As a tutorial does it, in float32."""
    model = public.untuned(RANK).to(device).train()
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], recipe.lr)
    loader = DataLoader(ids, BATCH, shuffle=True)
    if plan := recipe.privacy:
        noise = {"noise_multiplier": plan.noise_multiplier, "max_grad_norm": plan.clip}
        model, optimizer, loader = PrivacyEngine().make_private(
            module=model, optimizer=optimizer, data_loader=loader, poisson_sampling=False, **noise
        )
    for batch in loader:
        optimizer.zero_grad()
        loss = model(input_ids=batch.to(device), labels=batch.to(device)).loss
        loss.backward()
        optimizer.step()
    return loss.item()


def ours(public: PublicModel, ids: np.ndarray, recipe: LanguageRecipe, device: torch.device) -> float:
    """Under DP-SGD each step takes every text of one batch, so that all four ways do the same work."""
    module = CausalModel(public.untuned(RANK)).to(device)
    tokens = torch.from_numpy(padded(list(ids[:BATCH] | SCORED * (np.arange(TOKENS) > 0)))).to(device)
    fine_tune(module, tokens, recipe, Job(np.arange(BATCH), 0), lambda _: None)
    return next(module.parameters()).flatten()[0].item()


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    device = choose_device(options.device)
    config = transformers.GPT2Config(n_layer=6, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    public = PublicModel(None, transformers.GPT2LMHeadModel(config).requires_grad_(False))
    ids = np.random.default_rng(options.seed).integers(config.vocab_size, size=(options.steps * BATCH, TOKENS))
    usual = {"optimizer": "adamw", "lr": 2e-4, "tune": "lora", "bfloat16": has_bfloat16(device)}
    plain = LanguageRecipe(size=BATCH, batch_size=BATCH, epochs=options.steps, **usual)
    private = DpSgd(noise_multiplier=1, batch_size=BATCH, epochs=options.steps).change_recipe(plain)
    ours(public, ids, plain.but(epochs=1), device)  # to warm up
    print_header("Training", "Baseline", "privguard", "Speed-up", "Over privguard's plain step")
    each = []
    for name, recipe in {"plain": plain, "DP-SGD, against Opacus": private}.items():
        slow, fast = (timed(partial(way, public, ids, recipe, device))[0] / options.steps for way in (ordinary, ours))
        each.append(fast)
        print_row(name, f"{slow:.3f} s", f"{fast:.3f} s", f"{slow / fast:.1f}x", f"{fast / each[0]:.2f}")


if __name__ == "__main__":
    main()
