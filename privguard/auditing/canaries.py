"""Canaries for an audit with few references. They bound the most exposed records, which so few cannot pick out.

They are added to the records as non-members of the audited model, and only the references train on them.
"""

from dataclasses import replace

import numpy as np

from privguard.auditing.target import Target
from privguard.game.canaries import unusual_kinds, with_unusual_inputs

_SHARE = 0.025  # of the records, for each kind; more would make the references unlike the model
_MOST = 1000


def canaries_of_each_kind(records: int) -> int:
    return min(int(_SHARE * records), _MOST)


def with_canaries(target: Target, seed: int) -> Target:
    """Each is a changed copy of a real record, with a wrong label. It belongs to a person of its own."""
    rng = np.random.default_rng([seed, 8])
    real, kinds = len(target.member), unusual_kinds(target.model.inputs)
    each = canaries_of_each_kind(real)
    originals = rng.choice(real, each * len(kinds), replace=False)
    model = target.model.take(np.r_[np.arange(real), originals])
    kind_of = np.r_[np.full(real, -1), np.repeat(np.arange(len(kinds)), each)]
    canaries = {kind: kind_of == at for at, kind in enumerate(kinds)}
    labels = model.dataset.labels.copy()
    labels[real:] = model.predictor.task.mislabelled(labels[real:], rng)
    dataset, records = replace(model.dataset, labels=labels), model.records
    if dataset.groups is not None:
        groups = np.r_[dataset.groups[:real], dataset.groups.max() + 1 + np.arange(len(originals))]
        dataset, records = replace(dataset, groups=groups), replace(records, groups=groups)
    inputs = with_unusual_inputs(model.inputs, canaries, rng)
    model = replace(model, dataset=dataset, records=records, inputs=inputs, member=model.member & (kind_of < 0))
    return replace(target, model=model, canaries=canaries, originals=originals)
