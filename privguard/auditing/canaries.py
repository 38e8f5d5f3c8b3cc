"""Canaries for an audit with few references. They bound the most exposed records, which so few cannot pick out.

They are added to the records as non-members of the audited model, and only the references train on them.
"""

from dataclasses import replace

import numpy as np

from privguard.auditing.target import Target
from privguard.game.canaries import SECRETS, plant, unusual_kinds, with_unusual_inputs
from privguard.models.language.learner import LanguageLearner

_SHARE = 0.025  # of the records, for each kind; more would make the references unlike the model
_MOST = 1000
_FEWEST_SECRETS = 80  # with these, one pair of references can show that under 5% come back


def canaries_of_each_kind(records: int) -> int:
    return min(int(_SHARE * records), _MOST)


def with_canaries(target: Target, seed: int) -> tuple[Target, np.ndarray]:
    """And for each record, the one that it was made from. A canary belongs to a person of its own.

    It is a changed copy of a real record with a wrong label or, for a language model, a made-up text with a secret.
    """
    rng = np.random.default_rng([seed, 8])
    real, is_language = len(target.member), target.records.is_language
    kinds = [SECRETS] if is_language else unusual_kinds(target.model.inputs)
    each = max(canaries_of_each_kind(real), min(_FEWEST_SECRETS, real // 10) if is_language else 0)
    originals = rng.choice(real, each * len(kinds), replace=False)
    rows = np.r_[np.arange(real), originals]
    model = target.model.take(rows)
    kind_of = np.r_[np.full(real, -1), np.repeat(np.arange(len(kinds)), each)]
    canaries = {kind: kind_of == at for at, kind in enumerate(kinds)}
    dataset, records = model.dataset, model.records
    if dataset.groups is not None:
        groups = np.r_[dataset.groups[:real], dataset.groups.max() + 1 + np.arange(len(originals))]
        dataset, records = replace(dataset, groups=groups), replace(records, groups=groups)
    if isinstance(model.learner, LanguageLearner):
        dataset = plant(dataset, model.predictor.task, canaries, rng)
        inputs, originals = model.inputs, originals[:0]
        inputs[real:] = model.learner.inputs(dataset.take(np.flatnonzero(kind_of >= 0)), inputs.shape[1])
    else:
        labels = np.concatenate([dataset.labels[:real], model.predictor.task.mislabelled(dataset.labels[real:], rng)])
        dataset, inputs = replace(dataset, labels=labels), with_unusual_inputs(model.inputs, canaries, rng)
    model = replace(model, dataset=dataset, records=records, inputs=inputs, member=model.member & (kind_of < 0))
    return replace(target, model=model, canaries=canaries, originals=originals), rows
