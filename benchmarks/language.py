"""Audits of language models that transformers' own Trainer fine-tuned, and what DP-SGD keeps of a fine-tuning."""

import resource
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import peft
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


def fine_tune(public: Path, table: pd.DataFrame, case: Case, folder: Path) -> None:
    """As its users do, with nothing of privguard's."""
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


def tuned_once(table: pd.DataFrame, case: Case, folder: Path) -> float:
    """The seconds that Trainer took. A model in a folder that was kept is used again."""
    if not (folder / "seconds").exists():
        save_public(case.model, folder / "public")
        started = time.perf_counter()
        fine_tune(folder / "public", table, case, folder / "tuned")
        (folder / "seconds").write_text(str(time.perf_counter() - started))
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


def private_rows(table: pd.DataFrame, folder: Path, defenses: list[str]) -> None:
    """About 5,000 texts train, and 600 are held out."""
    print_header("Defense", "Held-out loss", "Public model's", "Gate", "Planted secrets", "Seconds")
    options = {"task": "language-model", "model": f"hf:{Case.model}", "max_tokens": Case.tokens, "holdout": 600 / 5600}
    for defense in defenses:
        limits = {} if defense == "none" else {"max_tpr": "10%", "max_extraction": "5%", "one_row_per_person": True}
        started = time.perf_counter()
        out = folder / defense.partition(":")[0]
        verdict = privguard.train(table[:5600], defense=defense, out=out, **options, **limits).verdict
        seconds = time.perf_counter() - started
        report = privguard.read_report(out / "audit") if limits else privguard.audit(out, models=0, attack="loss")
        point = report.point()
        losses = (f"{-point.utility[name].value:.3f}" for name in ("neg_log_loss", "public_neg_log_loss"))
        secrets = percents(point.extraction.secrets) if point.extraction else ""
        print_row(f"`{defense}`", *losses, verdict.outcome if limits else "", secrets, f"{seconds:.0f}")


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("names", nargs="*", default=[*CASES, "private"])
    parser.add_argument("--keep", type=Path, help="a folder for the models and the reports")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            folder = (options.keep or Path(scratch)) / name
            table = records(CASES.get(name, Case()).data, options.data, options.seed)
            if name == "private":
                private_rows(table, folder, ["none", "dp-sgd:tpr=10%"])
            else:
                rows.append(audit_row(name, table, folder))
    print_header(
        "Case", "Best baseline", "RMIA", "Answers", "Joint", "Extracted", "Time over Trainer's", "Failed checks"
    )
    for row in rows:
        print_row(*row)
    print(f"This process took at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GB.")


if __name__ == "__main__":
    main()
