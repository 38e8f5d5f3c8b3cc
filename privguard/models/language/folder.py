"""A language model that the user fine-tuned: a folder from `save_pretrained`, or a PEFT adapter."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from privguard.data import Dataset
from privguard.data.dataset import LANGUAGE_MODEL
from privguard.data.names import listed
from privguard.errors import InputError, blame
from privguard.extras import require
from privguard.models.adoption import AuditedModel, load_sides
from privguard.models.language.learner import DefendedModel, LanguageLearner
from privguard.models.language.public import PublicModel, check_no_pickle, read_causal
from privguard.models.language.reading import Reading
from privguard.models.language.tuning import chat_template, public_checkpoint
from privguard.models.language.variants import Variants, best_length
from privguard.models.pretrained import fine_tuned
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.folder import beside_the_weights
from privguard.models.pretrained.huggingface import fitted_tokenizer, read_tokenizer
from privguard.report.schema import TextForm
from privguard.settings.audit import AuditSettings
from privguard.tasks import task_of
from privguard.training.language.causal import CausalModel


def adopt_language_model(folder: Path, settings: AuditSettings, extraction: Extraction) -> AuditedModel:
    if settings.task not in (None, LANGUAGE_MODEL):
        raise InputError(f"{folder} is a language model, so --task {settings.task} does not apply.")
    settings.refuse(["train_fn", "classes", "secret"], "It is a language model")
    check_no_pickle(folder, settings.trust_pickle)
    adapter = fine_tuned.adapter_config(folder) if (folder / fine_tuned.ADAPTER).is_file() else None
    base = public_checkpoint(settings.model or fine_tuned.adapted_model(folder), adapter.revision if adapter else None)
    own = replace(base, source=str(folder), folder=folder, is_local=True)
    records, member = load_sides(settings, LANGUAGE_MODEL, shrink=False)
    public = PublicModel(base, read_causal(base, settings.trust_pickle))
    if adapter:
        trained, public, fault = _with_adapter(folder, public, adapter)
    else:
        trained, public, fault = _whole(read_causal(own, settings.trust_pickle), public)
    tokenizer = read_tokenizer(own if (folder / "tokenizer_config.json").is_file() else base)
    tokenizer.chat_template = chat_template(folder) or tokenizer.chat_template
    limit, most = (fitted_tokenizer(tokenizer, public.model, one).limit for one in (settings.max_tokens, None))
    target = DefendedModel(trained).to(extraction.device)
    variants = Variants(target, CausalModel(public.frozen()).to(extraction.device), records, member)
    reading, notes = variants.best(Reading(tokenizer, limit, TextForm(loss_on=settings.loss_on)))
    is_open = variants.knows_more(reading, most)
    reading = replace(reading, limit=most) if is_open else reading
    predictor = LanguageLearner.of("", public, reading).predictor(target, task_of(records))
    inputs = _inputs(public, reading, records, extraction)
    if length := best_length(predictor, inputs, member, is_open):
        reading = replace(reading, limit=max(length, limit) if is_open else length)
        inputs = _inputs(public, reading, records, extraction)
    if reading.limit != limit:
        notes.append(f"The model knows its members best by their first {reading.limit:,} tokens, so those are read.")
    dataset = replace(records, notes=(*records.notes, *notes), caveats=(*records.caveats, *notes))
    return AuditedModel(
        predictor=predictor,
        learner=LanguageLearner.of(f"fine-tuned {base.name}", public, reading),
        records=records,
        member=member,
        dataset=dataset,
        inputs=inputs,
        beside=beside_the_weights(folder, tokenizer, base, dataset.take(np.flatnonzero(member))),
        checks=[fine_tuned.start_check(base.name, fault)],
    )


def _inputs(public: PublicModel, reading: Reading, records: Dataset, extraction: Extraction) -> np.ndarray:
    return public.scored(reading(records), extraction)


def _with_adapter(folder: Path, public: PublicModel, adapter: Any) -> tuple[Any, PublicModel, str | None]:
    """The model, what it started from, and why references from that would be unlike it."""
    peft, base = require("peft", "An adapter"), public.checkpoint
    with blame(f"Cannot open the adapter in {folder}"):
        stored = peft.load_peft_weights(str(folder), device="cpu")
        words = public.model.config.vocab_size
        fine_tuned.resize(public.model, fine_tuned.stored_words(public.model, stored))
        public = replace(public, adapter=adapter)
        has_base_weights = any("lora_" not in name for name in stored)
        trained = replace(public, model=deepcopy(public.model) if has_base_weights else public.model).untuned()
        if unused := peft.set_peft_model_state_dict(trained, stored).unexpected_keys:
            raise InputError(f"{base.name} has no place for the adapter's {listed(unused, 3)}. Name the right --model.")
    unfrozen = fine_tuned.trained_beside(trained, public.model, stored, words)
    public = replace(public, unfrozen=unfrozen)
    return fine_tuned.unfreeze(trained, unfrozen), public, fine_tuned.other_base(adapter, base)


def _whole(trained: Any, public: PublicModel) -> tuple[Any, PublicModel, str | None]:
    name = public.checkpoint.name
    fine_tuned.resize(public.model, trained.config.vocab_size)
    ours, theirs = dict(trained.named_parameters()), dict(public.model.named_parameters())
    if {key: one.shape for key, one in ours.items()} != {key: one.shape for key, one in theirs.items()}:
        raise InputError(f"{name} has other layers than the model. Name the one that it started from, as --model.")
    changed = frozenset(key for key in ours if not fine_tuned.is_same(ours[key].data, theirs[key].data))
    if not changed:
        raise InputError(f"{name} has the target's own weights. Name the public model that it started from.")
    for key in changed:
        ours[key].requires_grad_(True)
    is_far = fine_tuned.drift_of([(ours[key].data, theirs[key].data) for key in ours]) > fine_tuned.MOST_DRIFT
    fault = f"Its weights are far from those of {name}. Name the model that it started from." if is_far else None
    return trained, replace(public, trained=changed), fault
