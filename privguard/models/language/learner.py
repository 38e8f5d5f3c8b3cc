"""The family of fine-tuned language models."""

import json
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from privguard.data import Dataset, Features
from privguard.data.texts import PADDING
from privguard.data.tokens import DROPPED, IDENTIFYING, SCORED, has, padded, unpadded
from privguard.errors import InputError, blame
from privguard.inspection.equations.systems import StoredSums
from privguard.inspection.sums.tuning import Piece, read_tuning
from privguard.models.base import Predictor
from privguard.models.language.public import PublicModel
from privguard.models.language.reading import Reading
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.fine_tuned import in_order, public_name
from privguard.models.pretrained.learners import TunedLearner
from privguard.report.schema import Origin
from privguard.report.versions import versions
from privguard.tasks import ScoreKind, Task
from privguard.tasks.language import TokenScores
from privguard.training.job import Advance, Corpus, Job
from privguard.training.language.causal import CausalModel
from privguard.training.language.defenses import redacted, with_goldfish
from privguard.training.language.loop import fine_tune
from privguard.training.modules import trained_parameters
from privguard.training.precision import bears_bfloat16, has_bfloat16
from privguard.training.recipe import LanguageRecipe, NetworkRecipe, Recipe

_PLACEHOLDER = " [redacted]"
_SENTENCE = "The council met on Tuesday to discuss the budget, and several members asked about the new library."
_SENTENCE_TOKENS = 24
_RATES = {"lora": 2e-4, "all": 5e-5}


class DefendedModel(CausalModel):
    """It knows what its defenses did to its members' tokens, as an attacker does."""

    def __init__(self, model: Any, goldfish: int | None = None, placeholder: Sequence[int] = ()) -> None:
        super().__init__(model)
        self._goldfish = goldfish
        self._placeholder = placeholder

    def as_trained_on(self, tokens: np.ndarray) -> np.ndarray:
        tokens = redacted(tokens, self._placeholder) if self._placeholder else tokens
        return with_goldfish(tokens, self._goldfish) if self._goldfish else tokens

    def scores(self, tokens: np.ndarray) -> np.ndarray:
        """Where identifiers were redacted, each other token is scored after the placeholders that it followed."""
        changed = self.as_trained_on(tokens)
        predictions = self.predictions(torch.from_numpy(changed)).numpy()
        if not self._placeholder:
            return TokenScores.stacked(predictions, changed)
        kept, kept_there = ((one != PADDING) & ~has(one, IDENTIFYING) for one in (tokens, changed))
        has_identifier = has(tokens, IDENTIFYING).any(axis=1)
        whole = np.zeros((len(predictions), *tokens.shape), np.float32)
        whole[:, has_identifier] = self.predictions(torch.from_numpy(tokens[has_identifier])).numpy()
        whole[:, kept] = predictions[:, kept_there]
        marked = np.where(has(tokens, IDENTIFYING), tokens | DROPPED, tokens)
        marked[kept] = changed[kept_there]
        return TokenScores.stacked(whole, marked)


@dataclass(frozen=True, eq=False)
class LanguagePredictor(Predictor):
    public: PublicModel = field(kw_only=True)
    _known: dict[bytes, np.ndarray] = field(default_factory=dict, kw_only=True)  # each step of an audit asks again

    @property
    def kind(self) -> ScoreKind:
        return "logits"

    def outputs(self, inputs: Features) -> np.ndarray:
        keys = [row.tobytes() for row in inputs]
        if new := [at for at, key in enumerate(keys) if key not in self._known]:
            self._known.update(zip((keys[at] for at in new), self.model.scores(inputs[new]), strict=True))
        return np.stack([self._known[key] for key in keys])

    def on(self, device: torch.device) -> Self:
        if device.type == "cpu" or self.model.device.type == "cuda":
            return self
        return replace(self, model=deepcopy(self.model).to(device), _known={})

    @property
    def stored(self) -> Any:
        """The rest is public."""
        return trained_parameters(self.model)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        module = self.model
        tokens = torch.from_numpy(module.as_trained_on(inputs)).to(module.device)
        pieces = [Piece(rows, partial(module.errors, part)) for rows, part in module.parts(tokens)]
        public = dict(self.public.model.named_parameters())
        names = {f"model.{name}": public_name(name) for name, _ in module.model.named_parameters()}
        start = {name: public[plain] for name, plain in names.items() if plain in public}
        if self.public.adapter:
            untuned = self.public.untuned().named_parameters(prefix="model")
            start |= {name: weight for name, weight in untuned if "lora_B" in name}
        return read_tuning(module, start, pieces, members / len(labels))


@dataclass(frozen=True, eq=False, kw_only=True)
class LanguageLearner(TunedLearner):
    family = "language-models"
    recipe_type = LanguageRecipe
    built_in = {}

    public: PublicModel
    reading: Reading

    @classmethod
    def of(cls, name: str, public: PublicModel, reading: Reading) -> Self:
        checkpoint = public.checkpoint
        origin = Origin(
            name=checkpoint.name,
            revision=checkpoint.revision,
            tune="all" if public.trained else "lora",
            max_tokens=reading.limit,
            form=reading.form,
        )
        inherited = (checkpoint.name,) if checkpoint.is_local else ()
        make = partial(_untuned, public, reading, LanguageRecipe(size=1))
        return cls(name, make, nn.Identity(), inherited=inherited, origin=origin, public=public, reading=reading)

    @classmethod
    def accepts(cls, model: Any) -> bool:
        return isinstance(model, DefendedModel)

    def inputs(self, dataset: Dataset, width: int) -> np.ndarray:
        """For further records, beside others of that `width`."""
        tokens = replace(self.reading, limit=min(self.reading.limit, width - 1))(dataset)
        return padded(unpadded(self.public.scored(tokens, Extraction())), width - 1)

    def following(self, recipe: Recipe) -> Self:
        return replace(self, make=partial(_untuned, self.public, self.reading, recipe))

    def build(self, recipe: NetworkRecipe, job: Job, device: torch.device) -> nn.Module:
        return TunedLearner.build(self.following(recipe), recipe, job, device)

    def predictor(self, model: Any, task: Task, columns: np.ndarray | None = None) -> Predictor:
        return LanguagePredictor(model, task, public=self.public)

    def recipe(self, size: int, corpus: Corpus, **chosen: Any) -> NetworkRecipe:
        """Those of the library's own Trainer, with the usual rate for an adapter."""
        assert self.origin
        tune = self.origin.tune
        usual = {"epochs": 3, "batch_size": 8, "lr": _RATES[tune], "optimizer": "adamw", "schedule": "linear"}
        given = {name: value for name, value in chosen.items() if value is not None}
        bfloat16 = has_bfloat16(corpus.device) and self._bears_bfloat16(corpus)
        return LanguageRecipe(size=size, tune=tune, bfloat16=bfloat16, **usual | given)

    def _bears_bfloat16(self, corpus: Corpus) -> bool:
        module = CausalModel(PublicModel(self.public.checkpoint, self.public.model).untuned())
        tokens = torch.tensor([self.reading.tokenizer.encode(_SENTENCE)[:_SENTENCE_TOKENS]])
        tokens[:, 1:] |= SCORED
        return bears_bfloat16(module, partial(module.errors, tokens))

    def rehearse(self, corpus: Corpus, recipe: NetworkRecipe) -> None:
        if self.train_fn or recipe.augment:
            raise InputError("--train-fn and --augment do not apply to a language model. Give --epochs and --lr.")

    def fit(self, corpus: Corpus, recipe: NetworkRecipe, job: Job, advance: Advance) -> Predictor:
        module = self.build(recipe, job, corpus.device)
        assert isinstance(module, DefendedModel) and isinstance(recipe, LanguageRecipe)
        tokens = torch.from_numpy(module.as_trained_on(corpus.features)).to(corpus.device)
        job = job if corpus.groups is None else replace(job, persons=corpus.groups[job.members])
        with torch.enable_grad(), blame(f"Training {self.name} failed"):
            fine_tune(module, tokens, recipe, job, advance)
        return self.predictor(module, corpus.task)

    def fit_together(
        self, corpus: Corpus, recipe: NetworkRecipe, jobs: Sequence[Job], advance: Advance
    ) -> list[Predictor]:
        return [self.fit(corpus, recipe, job, advance) for job in jobs]

    def trains_in_threads(self, corpus: Corpus, recipe: NetworkRecipe) -> bool:
        return True

    def parameters(self) -> int:
        """Frozen weights take a quarter of the memory of those that an optimizer follows."""
        weights = self.public.model.named_parameters()
        return sum(weight.numel() // (1 if name in self.public.trained else 4) for name, weight in weights)

    def identity(self, corpus: Corpus) -> tuple[Any, ...]:
        public = self.public
        adapter = public.adapter and public.adapter.to_dict()
        design = [public.model.config.to_dict(), adapter, sorted([*public.trained, *public.unfrozen])]
        return repr(self.origin), json.dumps(design, sort_keys=True, default=in_order), versions()


def _untuned(public: PublicModel, reading: Reading, recipe: Any) -> DefendedModel:
    placeholder = reading.tokenizer.encode(_PLACEHOLDER, add_special_tokens=False) if recipe.redact else ()
    return DefendedModel(public.untuned(recipe.rank), recipe.goldfish, placeholder)
