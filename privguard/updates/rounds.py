"""Each model's answers around its updates, and what a defense lets an attacker see of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import nn

from privguard.attacks.updates.evidence import FLOOR, Delta, Seen
from privguard.defenses import Stack
from privguard.evaluation.serving import States, averaged
from privguard.queries import Arrays
from privguard.report.updates import STREAM
from privguard.training.job import Corpus, Job
from privguard.training.modules import network_scores
from privguard.updates.simulation import Updater
from privguard.updates.split import Draw

_CHUNK_VALUES = 2**17
_CHUNK_RECORDS = 2048
_ACCURACY_UPDATES = 50
_STREAM_END = 20  # models, since the very last is at the mercy of its one update


@dataclass(frozen=True, eq=False)
class Round:
    """One base model's updates, with true logits. The queries are the probes, then the suspects."""

    draw: Draw
    probes_before: np.ndarray  # [probe, class]
    suspects_before: np.ndarray  # [update, suspect, class]
    after: np.ndarray  # [update, query, class]

    @classmethod
    def play(cls, updater: Updater, base: nn.Module, draw: Draw, jobs: Sequence[Job], probes: torch.Tensor) -> "Round":
        distinct, place = np.unique(draw.suspects, return_inverse=True)
        probes_before = updater.scores(base, probes).cpu().numpy()
        suspects_before = _logits(base, updater.corpus, distinct).cpu().numpy()[place.reshape(draw.suspects.shape)]
        after = np.empty((len(jobs), len(probes) + draw.suspects.shape[1], updater.corpus.task.outputs), np.float32)
        done = 0
        for part in updater.answers(base, jobs, probes, draw.suspects):
            after[done : done + len(part)] = part
            done += len(part)
        return cls(draw, probes_before, suspects_before, after)

    def arrays(self) -> Arrays:
        return vars(self.draw) | {name: value for name, value in vars(self).items() if name != "draw"}

    @classmethod
    def of(cls, arrays: Arrays) -> "Round":
        drawn = Draw(arrays["rows"], arrays["suspects"], arrays["member"])
        return cls(drawn, arrays["probes_before"], arrays["suspects_before"], arrays["after"])

    def movement(self) -> np.ndarray:
        """[update]: how far the probes' logits moved, as a root mean square."""
        change = self.after[:, : len(self.probes_before)] - self.probes_before
        return change.std(axis=2).mean(axis=1)

    def is_finite(self) -> bool:
        return all(np.isfinite(logits).all() for logits in (self.probes_before, self.suspects_before, self.after))


def served(logits: np.ndarray, stack: Stack, repeats: int, rng: np.random.Generator, states: States) -> torch.Tensor:
    """Float64 log-probabilities as an attacker has them: the mean of `repeats` defended answers."""
    exact = torch.from_numpy(logits).double()
    if not stack.outputs:
        return exact.log_softmax(-1).clamp_(min=FLOOR)
    answers = averaged(exact.softmax(-1).numpy(), stack, repeats, rng, states)
    return torch.from_numpy(answers).log_().clamp_(min=FLOOR)


def observe(
    rounds: Sequence[Round],
    states: Sequence[States],
    probes: Mapping[str, slice],
    stack: Stack,
    repeats: int,
    corpus: Corpus,
    rng: np.random.Generator,
) -> Seen:
    """All `rounds` together; `states` are their output defenses'. Every query around every update gets fresh noise."""
    shape = sum(len(played.after) for played in rounds), *rounds[0].after.shape[1:]
    delta = Delta(*torch.empty(2, *shape, device=corpus.device))
    done = 0
    step = max(1, _CHUNK_VALUES // rounds[0].after[0].size)
    for played, state in zip(rounds, states, strict=True):
        for start in range(0, len(played.after), step):
            after, suspects = played.after[start : start + step], played.suspects_before[start : start + step]
            shared = np.broadcast_to(played.probes_before, (len(after), *played.probes_before.shape))
            before = served(np.concatenate([shared, suspects], axis=1), stack, repeats, rng, state)
            delta.before[done : done + len(after)] = before
            delta.change[done : done + len(after)] = served(after, stack, repeats, rng, state) - before
            done += len(after)
    sets = {name: delta[:, places] for name, places in probes.items()}
    labels = corpus.y[np.concatenate([played.draw.suspects for played in rounds])]
    return Seen(sets, delta[:, len(rounds[0].probes_before) :], labels)


def hardest_first(drawn: Draw, base: nn.Module, corpus: Corpus) -> Draw:
    """Each update's rows in falling order of their loss under `base`."""
    distinct, place = np.unique(drawn.rows, return_inverse=True)
    fit = corpus.task.signal(_logits(base, corpus, distinct).cpu().numpy(), corpus.labels[distinct])
    order = np.argsort(fit[place.reshape(drawn.rows.shape)], axis=1, kind="stable")
    return replace(drawn, rows=np.take_along_axis(drawn.rows, order, axis=1))


def _logits(model: nn.Module, corpus: Corpus, rows: np.ndarray) -> torch.Tensor:
    parts = np.array_split(rows, 1 + len(rows) // _CHUNK_RECORDS)
    return torch.cat([network_scores(model, corpus.x[part], corpus.task) for part in parts])


def aside_logits(updater: Updater, base: nn.Module, jobs: Sequence[Job], aside: np.ndarray) -> list[np.ndarray]:
    """Logits [model, record, class] on unseen records: before, after one update, and late in a stream."""
    x = updater.corpus.x[aside]
    single = jobs[:_ACCURACY_UPDATES]
    stream = updater.in_a_row(base, list(islice(cycle(jobs), STREAM)))
    before = updater.scores(base, x).cpu().numpy()[None]
    later = np.stack(
        [updater.scores(model, x).cpu().numpy() for model in islice(stream, STREAM + 1 - _STREAM_END, None)]
    )
    after = updater.answers(base, single, x, np.zeros((len(single), 0), int))
    return [before, np.concatenate(list(after)), later]
