"""A folder that `save_pretrained` wrote: a fine-tuned classifier or language model, whole or as a PEFT adapter."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from privguard.data import Dataset, match_names
from privguard.data.dataset import CLASSIFICATION, LANGUAGE_MODEL, MULTILABEL
from privguard.errors import InputError
from privguard.extras import require
from privguard.models.adoption import AuditedModel, given_train_fn, in_its_terms, load_sides
from privguard.models.formats.base import Format
from privguard.models.language.folder import adopt_language_model
from privguard.models.original import Original
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.fine_tuned import adapted_model, config_file, is_fine_tuned, open_fine_tuned
from privguard.models.pretrained.folder import beside_the_weights
from privguard.models.pretrained.heads import is_causal
from privguard.models.pretrained.references import references_of
from privguard.settings.audit import AuditSettings
from privguard.tasks import task_of


class HuggingFaceFolder(Format):
    def opens(self, path: Path, head: bytes) -> bool:
        return is_fine_tuned(path)

    def read(self, path: Path, trusted: bool) -> Path:
        """Its weights can be read only beside the public model's, which `adopt` is told of."""
        return path

    def original(self, path: Path, trained: Path) -> Original:
        """New models start from the public one, since the folder's own weights have seen the members."""
        base = adapted_model(path)
        if base is None:
            raise InputError(
                f"{path} does not name the public model that it started from. Give that, as --model hf:NAME, with "
                "--tune all and --format huggingface."
            )
        options = {"tune": "lora"} | ({"task": LANGUAGE_MODEL} if is_causal(config_file(path)) else {})
        return Original(path, base, "huggingface", options=options, lost="how it was trained")

    def owns(self, model: Any) -> bool:
        return isinstance(model, Path) or hasattr(model, "save_pretrained")

    def adopt(self, model: Any, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
        if isinstance(model, Path):
            return _adopt_folder(model, settings, extraction)
        with TemporaryDirectory() as folder:
            model.save_pretrained(folder)
            return _adopt_folder(Path(folder), settings, extraction)


def _adopt_folder(folder: Path, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
    require("transformers", "A fine-tuned folder")
    if is_causal(config_file(folder)) or settings.task == LANGUAGE_MODEL:
        return adopt_language_model(folder, settings, extraction)
    train_fn = given_train_fn(settings)
    tuned = open_fine_tuned(folder, settings.model, settings.tune, settings.max_tokens)
    records, member = load_sides(settings, tuned.task, tuned.backbone.framing or False)
    if tuned.task == MULTILABEL != records.task:
        raise InputError(f"{folder} gives several labels to each record. Give one --label for each of its outputs.")
    preprocessor, learner, model = references_of(tuned, records, extraction)
    names = _class_names(tuned.labels, records, member) if records.task == CLASSIFICATION else tuned.labels
    dataset = in_its_terms(preprocessor, member, names, settings)
    tokenizer, members = tuned.backbone.tokenizer, dataset.take(np.flatnonzero(member))
    return AuditedModel(
        predictor=learner.predictor(model, task_of(dataset), np.arange(len(names))),
        learner=replace(learner, train_fn=train_fn),
        records=records,
        member=member,
        dataset=dataset,
        inputs=preprocessor.inputs(dataset),
        beside=beside_the_weights(folder, tokenizer and tokenizer.own, tuned.backbone.checkpoint, members),
        checks=[tuned.check()],
    )


def _class_names(own: list[Any], dataset: Dataset, member: np.ndarray) -> list[Any]:
    """The model's `own`, or their numbers if the records have those. One output stands for two classes."""
    labels = np.array(dataset.classes)[np.unique(dataset.labels[member])]
    numbers = list(range(max(len(own), 2)))
    has_numbers = None in match_names(labels, own) and None not in match_names(labels, numbers)
    return numbers if has_numbers or len(own) == 1 else own
