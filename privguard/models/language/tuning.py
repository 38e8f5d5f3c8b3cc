"""What `--task language-model --model hf:NAME` makes: the public model with an adapter, or with all weights trained."""

import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from privguard.data import Dataset
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.errors import InputError, blame
from privguard.extras import require
from privguard.models.base import Learner, Shape
from privguard.models.language.learner import LanguageLearner
from privguard.models.language.public import PublicModel, read_causal
from privguard.models.language.reading import Reading
from privguard.models.model_spec import ModelSpec
from privguard.models.original import Original
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.hub import Checkpoint
from privguard.models.pretrained.huggingface import fitted_tokenizer, read_tokenizer
from privguard.report.schema import Origin, TextForm
from privguard.settings.run import AttackSettings, Tune
from privguard.tasks import Task


@dataclass(frozen=True, eq=False, kw_only=True)
class LanguageSpec(ModelSpec):
    is_pretrained = True

    public: PublicModel
    reading: Reading
    extraction: Extraction

    @classmethod
    def of_settings(cls, model: Any, settings: AttackSettings, extraction: Extraction) -> "LanguageSpec":
        """The `model` may be the user's own adapter, whose public model and chat template are then used."""
        name, template = (model.model, chat_template(model.path)) if isinstance(model, Original) else (model, None)
        form = TextForm(loss_on=settings.loss_on, template=template)
        trusted = getattr(settings, "trust_pickle", False)
        return cls._of(name, settings.tune or "lora", settings.max_tokens, form, extraction, None, trusted)

    @classmethod
    def of_origin(cls, model: Any, origin: Origin, extraction: Extraction, trusted: bool) -> "LanguageSpec":
        assert origin.form
        name = model or origin.name
        return cls._of(name, origin.tune, origin.max_tokens, origin.form, extraction, origin.revision, trusted)

    @classmethod
    def _of(
        cls,
        model: Any,
        tune: Tune,
        max_tokens: int | None,
        form: TextForm,
        extraction: Extraction,
        revision: str | None,
        trusted: bool,
    ) -> "LanguageSpec":
        if tune == "head":
            raise InputError("A language model has no new head to train. Give --tune lora, or --tune all.")
        checkpoint = public_checkpoint(model, revision)
        causal = read_causal(checkpoint, trusted)
        trained = frozenset(dict(causal.named_parameters()) if tune == "all" else ())
        tokenizer = read_tokenizer(checkpoint)
        tokenizer.chat_template = form.template or tokenizer.chat_template
        reading = Reading(tokenizer, fitted_tokenizer(tokenizer, causal, max_tokens).limit, form)
        public = PublicModel(checkpoint, causal, trained)
        return cls(checkpoint.name, lambda *_: None, public=public, reading=reading, extraction=extraction)

    def learner(self, shape: Shape, outputs: int) -> Learner:
        return LanguageLearner.of(self.name, self.public, self.reading)

    def preprocessor(self, dataset: Dataset, task: Task | None = None) -> Preprocessor:
        return Preprocessor(dataset, front=partial(self.inputs, dataset))

    def inputs(self, like: Dataset, table: Any) -> np.ndarray:
        """For a table with the columns of `like`."""
        return self.public.scored(self.reading(replace(like, features=table)), self.extraction)


def public_checkpoint(model: Any, revision: str | None) -> Checkpoint:
    if not (isinstance(model, str) and model.lower().startswith("hf:")):
        raise InputError("A language model starts from a public one. Name that: --model hf:NAME, or hf:FOLDER.")
    require("transformers", "A language model")
    return Checkpoint.find("hf", model[len("hf:") :], revision)


def chat_template(folder: Path) -> str | None:
    """Earlier releases of transformers kept it in the tokenizer's settings."""
    file, settings = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if file.is_file():
        return file.read_text(encoding="utf-8")
    with blame(f"Cannot read {settings}"):
        template = json.loads(settings.read_bytes()).get("chat_template") if settings.is_file() else None
    return template if isinstance(template, str) else None
