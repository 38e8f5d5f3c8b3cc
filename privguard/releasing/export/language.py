"""A language model as an ordinary PEFT adapter or, if it was tuned whole, as a folder that transformers loads."""

from pathlib import Path

import numpy as np
import torch

from privguard.bundle.bundle import Bundle
from privguard.data import Dataset
from privguard.data.texts import PADDING
from privguard.data.tokens import SCORED, has, ids_of
from privguard.defenses import Stack
from privguard.extras import require
from privguard.files import scratch_folder
from privguard.models.pretrained.huggingface import quiet_library
from privguard.releasing.design import Design
from privguard.releasing.export.base import Exporter

_TRIED_TEXTS = 16
_ROUNDING = 1e-3  # of a token's log-probability


class LanguageExporter(Exporter):
    name = "huggingface"
    file = "model"

    def check(self, design: Design, stack: Stack) -> None:
        """It holds every language model."""

    def write(self, bundle: Bundle) -> dict[str, bytes]:
        assert bundle.language
        checkpoint = bundle.language.public.checkpoint
        for adapter in getattr(bundle.model, "peft_config", {}).values():
            adapter.base_model_name_or_path = checkpoint.source
            adapter.revision = checkpoint.pinned.get("revision")
        with scratch_folder() as folder, quiet_library(checkpoint.name):
            options = {} if bundle.language.public.trained else {"save_embedding_layers": False}
            bundle.model.save_pretrained(folder, **options)
            bundle.language.reading.tokenizer.save_pretrained(folder)
            files = [file for file in sorted(folder.iterdir()) if file.name != "README.md"]
            return {f"{self.file}/{file.name}": file.read_bytes() for file in files}

    def answers(self, path: Path, bundle: Bundle, records: Dataset) -> np.ndarray:
        """The log-probabilities of the records' scored tokens, from the library's own forward pass."""
        assert bundle.language
        with quiet_library("the exported folder") as transformers, torch.no_grad():
            if bundle.language.public.trained:
                model = transformers.AutoModelForCausalLM.from_pretrained(path, dtype=torch.float32, use_kernels=False)
            else:
                peft = require("peft", "An adapter")
                model = peft.PeftModel.from_pretrained(bundle.language.public.frozen(), path, torch_device="cpu")
            found = []
            for row in torch.from_numpy(bundle.language.reading(records)):
                row = row[row != PADDING]
                if has(row, SCORED).any():
                    logs = model(input_ids=ids_of(row)[None]).logits[0, :-1].log_softmax(dim=1)
                    found += logs.gather(1, ids_of(row)[1:, None])[has(row[1:], SCORED), 0].tolist()
        return np.array(found)

    def fault(self, path: Path, bundle: Bundle, records: Dataset) -> str | None:
        assert bundle.language
        few, module = records.take(np.arange(min(len(records), _TRIED_TEXTS))), bundle.predictor.model
        tokens = bundle.language.reading(few)
        expected = module.predictions(torch.from_numpy(tokens))[0].numpy()[has(tokens, SCORED)]
        error = np.abs(self.answers(path, bundle, few) - expected).max(initial=0)
        return None if error <= _ROUNDING else f"its log-probabilities differ from the bundle's by up to {error:.2g}"
