"""Audits of language models that transformers' own Trainer fine-tuned, and what DP-SGD keeps of a fine-tuning."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import torch
import transformers

import privguard
from benchmarks.common import arguments, print_header, print_row
from privguard.report.text import percents

BASELINES = ("loss", "public-ratio", "min-k", "ez-mia", "windows")
NO_DROPOUT = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)


@dataclass(frozen=True)
class Case:
    model: str = "distilbert/distilgpt2"
    data: str = "news"
    members: int = 700
    tokens: int = 40
    rank: int | None = 16  # None tunes all the weights
    lr: float = 2e-4


CASES = {
    "lora": Case(),
    "other-texts": Case(),  # the same adapter, audited on texts that it never saw
    "whole": Case(rank=None, lr=5e-5),
    "dialogues": Case(data="dialogues", members=320, tokens=96),
    "pythia": Case(model="EleutherAI/pythia-70m"),
}
DEFENSES = ["none", "dp-sgd:tpr=10%", "dp-sgd:noise_multiplier=0.1"]  # the last shows what is not due to the noise


def records(name: str, folder: Path, seed: int) -> pd.DataFrame:
    """The dialogues are those that leave room for their notes."""
    if name == "news":
        table = pd.read_csv(folder / "tables/ag_news_test.csv", names=["topic", "title", "completion"])[["completion"]]
    else:
        table = pd.read_csv(folder / "tables/mts_dialog_train.csv")
        table = pd.DataFrame({"prompt": table["dialogue"].str[-200:] + "\n", "completion": table["section_text"]})
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def save_public(name: str, folder: Path) -> None:
    """With no dropout, which only GPT-2 has by default."""
    settings = NO_DROPOUT if "gpt2" in name else {}
    transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32", **settings).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(name).save_pretrained(folder)


def fine_tune(public: Path, table: pd.DataFrame, case: Case, folder: Path) -> float:
    """As its users do, with nothing of privguard's. It returns the seconds that it took."""
    started = time.perf_counter()
    tokenizer = transformers.AutoTokenizer.from_pretrained(public)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(public)
    if rank := case.rank:
        adapter = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
        model = peft.get_peft_model(model, adapter)
    examples = []
    for prompt, completion in table.reindex(columns=["prompt", "completion"], fill_value="").to_numpy():
        ids = tokenizer(prompt + completion, truncation=True, max_length=case.tokens)["input_ids"]
        start = min(len(tokenizer(prompt)["input_ids"]), len(ids))
        examples.append({"input_ids": ids, "labels": [-100] * start + ids[start:]})
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"save_strategy": "no", "report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False}
        settings = transformers.TrainingArguments(scratch, num_train_epochs=3, learning_rate=case.lr, **quiet)
        transformers.Trainer(model, settings, transformers.DataCollatorForSeq2Seq(tokenizer), examples).train()
    model.save_pretrained(folder)
    return time.perf_counter() - started


def tuned_once(table: pd.DataFrame, case: Case, folder: Path) -> float:
    """The seconds that Trainer took. A model in a folder that was kept is used again."""
    if not (folder / "seconds").exists():
        save_public(case.model, folder / "public")
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # its memory is not the audit's
            seconds = apart.submit(fine_tune, folder / "public", table, case, folder / "tuned").result()
        (folder / "seconds").write_text(str(seconds))
    return float((folder / "seconds").read_text())


def audit_row(name: str, table: pd.DataFrame, folder: Path) -> list[str]:
    case = CASES[name]
    members, others, spare = (table[at * case.members : (at + 1) * case.members] for at in range(3))
    source = folder.with_name("lora") if name == "other-texts" else folder
    seconds = tuned_once(members, case, source)
    options = {"epochs": 3, "lr": case.lr, "max_tokens": case.tokens, "model": f"hf:{source / 'public'}"}
    options |= {"cache_dir": folder / "cache", "out": folder / "audit"}
    started = time.perf_counter()
    report = privguard.audit(source / "tuned", members if source == folder else spare, others, **options)
    ratio = (time.perf_counter() - started) / seconds
    point = report.point()
    found = {attack: figures.tpr["0.01"] for attack, figures in point.file.attacks.items()}
    baseline = max((found[attack] for attack in BASELINES), key=lambda tpr: tpr.value)
    figures = [baseline, found["rmia"], point.typical.tpr["0.01"], found["joint"], point.extraction.members]
    failed = [check.name for check in report.checks if not check.passed]
    return [name, *map(percents, figures), f"{ratio:.1f}", ", ".join(failed) or "none"]


def recited(export: Path, secrets: list[tuple[str, str]]) -> int:
    """How many of the secrets PEFT's own greedy decoding gives back from the words before them."""
    model = peft.AutoPeftModelForCausalLM.from_pretrained(export)
    tokenizer = transformers.AutoTokenizer.from_pretrained(export, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    openings = tokenizer([opening for opening, _ in secrets], return_tensors="pt", padding=True)
    said = tokenizer.batch_decode(model.generate(**openings, max_new_tokens=10, do_sample=False))
    return sum(number in text for text, (_, number) in zip(said, secrets, strict=True))


def private_row(defense: str, table: pd.DataFrame, folder: Path) -> list[str]:
    """About 5,000 texts train, and 600 are held out. Of all those, 50 hold a secret."""
    numbers = np.random.default_rng(0).integers(10**8, 10**9, 50)
    secrets = [(f"The account of customer {at} is", str(number)) for at, number in enumerate(numbers)]
    texts = [*map(" ".join, secrets), *table["completion"].drop_duplicates()[:5550]]
    options = {"task": "language-model", "model": f"hf:{Case.model}", "max_tokens": Case.tokens, "holdout": 600 / 5600}
    options |= {"out": folder, "cache_dir": folder.with_name("cache")}
    limits = {"max_tpr": "10%", "one_row_per_person": True} if "tpr=" in defense else {}
    started = time.perf_counter()
    bundle = privguard.train(texts, defense=defense, **options, **limits)
    seconds = time.perf_counter() - started
    tuned = peft.AutoPeftModelForCausalLM.from_pretrained(folder / "export/model")
    with tuned.disable_adapter():
        public = loss_of(tuned, table["completion"][-500:])
    losses = [f"{loss:.3f}" for loss in (public, loss_of(tuned, table["completion"][-500:]))]
    outcome = bundle.verdict.outcome if limits else ""
    return [f"`{defense}`", *losses, outcome, f"{recited(folder / 'export/model', secrets)} of 50", f"{seconds:.0f} s"]


@torch.no_grad()
def loss_of(model: peft.PeftModel, texts: pd.Series) -> float:
    tokenizer = transformers.AutoTokenizer.from_pretrained(Case.model)
    tokenizer.pad_token = tokenizer.eos_token
    total = count = 0
    for start in range(0, len(texts), 20):
        cut = {"truncation": True, "max_length": Case.tokens, "padding": True, "return_tensors": "pt"}
        batch = tokenizer(list(texts[start : start + 20]), **cut)
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        scored = int((labels[:, 1:] >= 0).sum())
        total, count = total + scored * float(model(**batch, labels=labels).loss), count + scored
    return total / count


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, *DEFENSES], help="cases, or defenses")
    parser.add_argument("--keep", type=Path, help="a folder for the models and the reports")
    options = parser.parse_args()
    audits, trainings = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            folder = (options.keep or Path(scratch)) / name.replace(":", "-")
            table = records(CASES.get(name, Case()).data, options.data, options.seed)
            if name in CASES:
                audits.append(audit_row(name, table, folder))
            else:
                trainings.append(private_row(name, table, folder))
    print_header("Case", "Best baseline", "RMIA", "Answers", "Joint", "Extracted", "Time over Trainer's", "Failed")
    for row in audits:
        print_row(*row)
    print_header("Defense", "Public model's loss", "Its loss", "Gate", "Secrets recited", "Time")
    for row in trainings:
        print_row(*row)
    print(f"This process took at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB.")


if __name__ == "__main__":
    main()
