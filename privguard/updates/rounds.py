"""Each model's answers around its updates, and what a defense lets an attacker see of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from scipy.special import softmax
from torch import nn
from torch.nn import functional

from privguard.attacks.updates.evidence import FLOOR, Delta, Seen
from privguard.defenses import Stack
from privguard.report.updates import STREAM
from privguard.training.job import Corpus, Job
from privguard.training.modules import network_logits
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
        before = [own.cpu().numpy() for own in (network_logits(base, probes), _logits(base, updater.corpus, distinct))]
        after = np.empty((len(jobs), len(probes) + draw.suspects.shape[1], updater.corpus.classes), np.float32)
        done = 0
        for part in updater.answers(base, jobs, probes, draw.suspects):
            after[done : done + len(part)] = part
            done += len(part)
        return cls(draw, before[0], before[1][place.reshape(draw.suspects.shape)], after)

    def movement(self) -> np.ndarray:
        """[update]: how far the probes' logits moved, as a root mean square."""
        change = self.after[:, : len(self.probes_before)] - self.probes_before
        return change.std(axis=2).mean(axis=1)

    def is_finite(self) -> bool:
        return all(np.isfinite(logits).all() for logits in (self.probes_before, self.suspects_before, self.after))


def served(logits: np.ndarray, stack: Stack, repeats: int, rng: np.random.Generator) -> torch.Tensor:
    """Float64 log-probabilities as an attacker has them: the mean of `repeats` defended answers."""
    exact = torch.from_numpy(logits).double()
    if not stack.outputs:
        return exact.log_softmax(-1).clamp_(min=FLOOR)
    probabilities = exact.softmax(-1).numpy()
    total = sum(stack.answer(probabilities, rng) for _ in range(repeats))
    return torch.from_numpy(np.asarray(total) / repeats).log_().clamp_(min=FLOOR)


def observe(
    rounds: Sequence[Round],
    probes: Mapping[str, int],
    stack: Stack,
    repeats: int,
    corpus: Corpus,
    rng: np.random.Generator,
) -> Seen:
    """All `rounds` together; `probes` counts each set. Every query around every update gets fresh noise."""
    shape = sum(len(own.after) for own in rounds), *rounds[0].after.shape[1:]
    delta, done = Delta(*torch.empty(2, *shape, device=corpus.device)), 0
    step = max(1, _CHUNK_VALUES // rounds[0].after[0].size)
    for own in rounds:
        for start in range(0, len(own.after), step):
            after, suspects = own.after[start : start + step], own.suspects_before[start : start + step]
            shared = np.broadcast_to(own.probes_before, (len(after), *own.probes_before.shape))
            before = served(np.concatenate([shared, suspects], axis=1), stack, repeats, rng)
            delta.before[done : done + len(after)] = before
            delta.change[done : done + len(after)] = served(after, stack, repeats, rng) - before
            done += len(after)
    sets, start = {}, 0
    for name, count in probes.items():
        sets[name], start = delta[:, start : start + count], start + count
    return Seen(sets, delta[:, start:], corpus.y[np.concatenate([own.draw.suspects for own in rounds])])


def hardest_first(drawn: Draw, base: nn.Module, corpus: Corpus) -> Draw:
    """Each update's rows in falling order of their loss under `base`."""
    distinct, place = np.unique(drawn.rows, return_inverse=True)
    losses = functional.cross_entropy(_logits(base, corpus, distinct), corpus.y[distinct], reduction="none")
    order = np.argsort(-losses.cpu().numpy()[place.reshape(drawn.rows.shape)], axis=1, kind="stable")
    return replace(drawn, rows=np.take_along_axis(drawn.rows, order, axis=1))


def _logits(model: nn.Module, corpus: Corpus, rows: np.ndarray) -> torch.Tensor:
    parts = np.array_split(rows, 1 + len(rows) // _CHUNK_RECORDS)
    return torch.cat([network_logits(model, corpus.x[part]) for part in parts])


def aside_logits(updater: Updater, base: nn.Module, jobs: Sequence[Job], aside: np.ndarray) -> list[np.ndarray]:
    """Logits [model, record, class] on unseen records: before, after one update, and late in a stream."""
    single, x = jobs[:_ACCURACY_UPDATES], updater.corpus.x[aside]
    stream = islice(updater.in_a_row(base, list(islice(cycle(jobs), STREAM))), STREAM + 1 - _STREAM_END, None)
    before, later = (np.stack([network_logits(model, x).cpu().numpy() for model in own]) for own in ([base], stream))
    after = updater.answers(base, single, x, np.zeros((len(single), 0), int))
    return [before, np.concatenate(list(after)), later]


def served_labels(logits: np.ndarray, stack: Stack, rng: np.random.Generator) -> np.ndarray:
    return (stack.answer(softmax(logits.astype(np.float64), -1), rng) if stack.outputs else logits).argmax(-1)
