"""Accuracy and leakage of a small transformer that is tuned in bfloat16, and in float32.

It has random weights, so that a processor without bfloat16 can emulate that in minutes.
"""

import tempfile
from unittest.mock import patch

import torch
import transformers

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from benchmarks.pretrained import MINILM
from privguard.report.text import percents

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}


def main() -> None:
    options = arguments(__doc__).parse_args()
    run = source("sms", options.data) | {"records": 2500, "models": 8, "tune": "all", "lr": 2e-3, "max_tokens": 32}
    run |= {"defense": "none", "attack": ["lira", "rmia"], "metric": "accuracy", "device": options.device}
    print_header("Products", "Accuracy", "AUC, typical", "TPR, typical", "AUC, canaries")
    with tempfile.TemporaryDirectory() as folder:
        torch.manual_seed(options.seed)
        transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(MINILM.removeprefix("hf:")).save_pretrained(folder)
        for name in ("float32", "bfloat16"):
            with patch("privguard.models.pretrained.learners.has_bfloat16", return_value=name == "bfloat16"):
                point = privguard.compare(**run, model=f"hf:{folder}", no_cache=True, progress=False).points[0]
            assert point.recipe.get("bfloat16", False) == (name == "bfloat16")
            figures = point.accuracy, point.typical.auc, point.typical.tpr["0.01"], point.canaries.auc
            print_row(name, *map(percents, figures))


if __name__ == "__main__":
    main()
