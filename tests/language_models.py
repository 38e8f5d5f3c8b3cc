"""Tiny language models with random weights, texts for them, and fine-tuning in a plain loop."""

import json

import numpy as np
import pandas as pd
import peft
import tokenizers
import torch
import transformers

WORDS = [f"{letter}{number}" for letter in "wW" for number in range(60)]
TEMPLATE = "{% for one in messages %}{{ one.role }} : {{ one.content }} </s> {% endfor %}"
SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}


def public_model(folder, kind="gpt2", template=TEMPLATE, **more):
    """A digit is a token, and so is any other word."""
    words = ["</s>", "<unk>", "user", "assistant", ":", "[", "]", "redacted", *"0123456789", *WORDS]
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>"))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(r"[A-Za-z]\w*|\S"), "removed", invert=True
    )
    own = transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, eos_token="</s>", chat_template=template)
    own.save_pretrained(folder)
    sizes = {
        "gpt2": dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0),
        "opt": {"ffn_dim": 64, "dropout": 0},
    }
    sizes = SIZES | sizes.get(kind, {"intermediate_size": 64, "num_key_value_heads": 2}) | more
    marks = {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": None, "initializer_range": 0.1}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, vocab_size=len(words), **marks, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def texts(count, seed=0, shortest=10, longest=20, words=60):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS[:words], rng.integers(shortest, longest + 1))) for _ in range(count)]


def conversations(count, seed=0):
    pairs = zip(texts(count, seed, 4, 8), texts(count, seed + 100, 8, 14), strict=True)
    each = [[{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in pairs]
    return pd.DataFrame({"messages": each})


def fine_tune(base, written, folder, rank=8, epochs=6, lr=0.01, tokens=64, prompts=None, ends=False, **lora):
    """No loss falls on the `prompts`. With no `rank`, all the weights are tuned."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(base)
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if rank:
        is_gpt2 = model.config.model_type == "gpt2"
        settings = {"lora_alpha": 2 * rank, "target_modules": "all-linear", "fan_in_fan_out": is_gpt2}
        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, task_type="CAUSAL_LM", **settings | lora))
    labels = torch.full((len(written), tokens), -100)
    ids = torch.zeros_like(labels)
    for row, text in enumerate(written):
        opening = tokenizer.encode(prompts[row]) if prompts else []
        own = torch.tensor([*opening, *tokenizer.encode(text), *[0] * ends][:tokens])
        ids[row, : len(own)], labels[row, len(opening) : len(own)] = own, own[len(opening) :]
    width = int((labels >= 0).any(dim=0).nonzero().max()) + 1
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(ids)).split(16)]
    optimizer = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], lr, weight_decay=0)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 0, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        model(input_ids=ids[rows, :width], labels=labels[rows, :width]).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        schedule.step()
    model.save_pretrained(folder)
    return folder


def edit_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
