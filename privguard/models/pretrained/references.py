"""References for a fine-tuned classifier. They start from the public weights, and never from the target's."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from privguard.data import Dataset, Features
from privguard.data.encoding.encoder import MAX_CATEGORIES
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.data.names import listed
from privguard.data.texts import as_texts
from privguard.data.values import is_text
from privguard.errors import InputError
from privguard.models.base import Learner
from privguard.models.pretrained.features import Extraction
from privguard.models.pretrained.fine_tuned import FineTuned, Start
from privguard.models.pretrained.head_alone import FirstState, HeadAlone, can_be_parted
from privguard.models.pretrained.huggingface import Transformer
from privguard.models.pretrained.learners import TunedLearner
from privguard.models.pretrained.tuning import backbone_preprocessor
from privguard.training.modules import seeded

_TRIED_TEXTS = 16
_SENTENCE_WORDS, _PHRASE_WORDS = 4, 1.5


def references_of(
    tuned: FineTuned, dataset: Dataset, extraction: Extraction
) -> tuple[Preprocessor, Learner, nn.Module]:
    """How the records reach the models, the references' learner, and the target as it takes those inputs."""
    backbone = tuned.backbone
    target: Any = backbone.network
    if backbone.tokenizer:
        _refuse_pairs(dataset)
    preprocessor = backbone_preprocessor(backbone, dataset)
    make = partial(_whole, tuned.start, target.transform)
    tried = preprocessor.dataset.take(np.arange(min(_TRIED_TEXTS, len(dataset))))
    if (
        tuned.tune == "head"
        and preprocessor.text
        and can_be_parted(target, torch.from_numpy(preprocessor.inputs(tried)))
    ):
        first_state = FirstState(target.model, None)  # equal to the public one, but for its precision
        identity = f"first state of {backbone.checkpoint.revision} {tuned.start.describe()}"

        def states(texts: Features) -> np.ndarray:
            return extraction.features(first_state, identity, backbone.prepare(texts))

        preprocessor, make, target = (
            replace(preprocessor, front=states),
            partial(_head, tuned.start),
            HeadAlone(target.model),
        )
    with seeded(0, torch.device("cpu")):
        sample = make()
    name = tuned.origin.name
    # A public checkpoint that has a head of its own may be an earlier stage of this very model.
    is_suspect = backbone.checkpoint.is_local or not tuned.start.drawn
    learner = TunedLearner(
        f"fine-tuned {name}",
        make,
        sample,
        source=tuned.start.describe(),
        inherited=(name,) if is_suspect else (),
        origin=tuned.origin,
        is_ours=False,
        holds_statistics=tuned.holds_statistics,
    )
    return preprocessor, learner, target


def _refuse_pairs(dataset: Dataset) -> None:
    """Its folder does not show whether it read two texts. Given only one, it would not know its members."""
    table = dataset.features.items() if dataset.is_table else ()
    texts = [name for name, cells in table if name == dataset.text or (name != dataset.group and _is_worded(cells))]
    if len(texts) > 1:
        raise InputError(
            f"The records have {len(texts)} columns of text: {listed(texts)}. A model that reads sentence pairs "
            "would look safe if it were shown only one, so give its outputs as --predictions. If it reads one text "
            "alone, leave out the others with --drop."
        )


def _is_worded(cells: pd.Series) -> bool:
    """Sentences, or phrases such as queries that are too many for a category."""
    words = as_texts(cells.dropna()).str.split().str.len().mean() if is_text(cells) else 0
    return words >= _SENTENCE_WORDS or (words >= _PHRASE_WORDS and cells.nunique() > MAX_CATEGORIES)


def _whole(start: Start, transform: Any) -> nn.Module:
    return Transformer(start.model(), transform)


def _head(start: Start) -> nn.Module:
    return HeadAlone(start.model())
