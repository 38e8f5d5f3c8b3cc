"""The update game in the form that the runner takes: each base model is a job, and its updates are a query."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import zip_longest

import numpy as np
import torch
from torch import nn

from privguard.attacks.updates.weights.reading import read_records, read_suspects
from privguard.defenses import Stack, parse_defenses
from privguard.errors import blame
from privguard.experiment.workload import LearnerWorkload
from privguard.queries import Arrays, Candidates, Noise, Query, Queryable
from privguard.training.job import Advance, Corpus, Job
from privguard.training.modules import differentiating, network_scores, trained_parameters
from privguard.training.recipe import NetworkRecipe, Recipe
from privguard.training.run.fingerprint import fingerprint
from privguard.training.run.orders import Order, Outcome
from privguard.training.user_function import UserFunction
from privguard.updates.bases import Bases
from privguard.updates.copies import copy_of_target, transfer_set
from privguard.updates.probes import choose_probes
from privguard.updates.rounds import Round, aside_logits, hardest_first
from privguard.updates.simulation import CHANGED_VALUES, Updater
from privguard.updates.split import Draw, draw

TARGET, HELD, FIRST_SHADOW = range(3)
STATE = "state "  # before the name of each of a shadow's weights
_TRIED = 24  # updates that show which weights change
_PLAIN_VALUES = 2**24
_INSIGHT = 1000  # records of each kind that a defender looks at


@dataclass(frozen=True)
class _OfUpdates(Query):
    def ask(self, model: Queryable, records: Candidates) -> Arrays:
        raise NotImplementedError("Only the workload of the update game can answer this.")


@dataclass(frozen=True)
class Transfer(_OfUpdates):
    """`scores` on the records with which the attacker copies the target."""


@dataclass(frozen=True)
class Play(_OfUpdates):
    """A `Round` as arrays. `counts` are the updates of each base model, and `weighed` those whose weights are read."""

    update: NetworkRecipe
    filters: str
    probes: int
    counts: tuple[int, ...]
    weighed: tuple[int, ...]
    matching_steps: int
    shuffles: bool
    copied: str | None  # the digest of `answers`
    answers: np.ndarray | None = field(default=None, compare=False, repr=False)  # the target's, for its copies

    @property
    def name(self) -> str:
        return f"play-{hashlib.sha256(repr(self).encode()).hexdigest()[:32]}"


@dataclass(frozen=True, eq=False)
class UpdateWorkload:
    bases: Bases
    function: UserFunction | None
    units: np.ndarray
    _copies: dict[tuple[int, NetworkRecipe, str | None], nn.Module] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.bases.learner.name

    @property
    def device(self) -> torch.device:
        return self.bases.corpus.device

    def on(self, device: torch.device) -> "UpdateWorkload":
        return replace(self, bases=self.bases.on(device), _copies={})

    def stack_height(self, recipe: Recipe, gpu_bytes: int) -> int:
        return 1

    def trains_in_threads(self, recipe: Recipe) -> bool:
        """Whatever draws on torch's global generator waits for its turn, so threads are always safe."""
        return True

    def fingerprint(self) -> str | None:
        bases = self.bases
        shadows = None if self.function else LearnerWorkload(bases.learner, bases.corpus).fingerprint()
        rest = shadows and fingerprint(bases.given, self.units, [vars(side) for side in bases.sides], bases.seed)
        return rest and f"{shadows} {rest}"

    def carry_out(self, order: Order, advance: Advance = lambda _: None) -> list[Outcome]:
        recipe = order.recipe
        assert isinstance(recipe, NetworkRecipe)
        outcomes = []
        for job, weights in zip_longest(order.jobs, order.weights or ()):
            index = [one.seed for one in self.bases.jobs()].index(job.seed)
            base, kept = self.bases.model(index, recipe, weights)
            replies = {query: self._reply(query, base, recipe, index) for query in order.queries}
            outcomes.append(Outcome(replies, kept))
            advance(1)
        return outcomes

    def _reply(self, query: Query, base: nn.Module, recipe: NetworkRecipe, index: int) -> Arrays:
        corpus, split = self.bases.corpus, self.bases.split
        if not isinstance(query, Play):
            return {"scores": _scores(base, transfer_set(corpus, split.attacker), corpus)}
        if index != TARGET and query.answers is not None:
            key = index, recipe, query.copied
            if key not in self._copies:
                queries = transfer_set(corpus, split.attacker)
                self._copies[key] = copy_of_target(base, queries, query.answers, corpus, self.bases.jobs()[index])
            base = self._copies[key]
        base = deepcopy(base)  # threads must not share a module
        side = self.bases.sides[index]
        updater = Updater(corpus, query.update, self.function)
        # The same for every defense, so that points differ by their defense alone.
        rng = np.random.default_rng([self.bases.seed, 7, 0, query.update.size, index])
        wanted = side.pool, self.units, query.counts[index], query.update.size, rng
        drawn = draw(*wanted, split.non_members(query.update.size))
        applied = draw(*wanted) if query.shuffles else drawn
        jobs = [Job(rows, int(rng.integers(2**63))) for rows in applied.rows]
        if index >= FIRST_SHADOW:  # the attacker can see into their own models
            drawn = hardest_first(drawn, base, corpus)
        [filters] = parse_defenses([query.filters])
        probes = choose_probes(query.probes, split.aside, base, _keeping_labels(filters), corpus)
        reply = Round.play(updater, base, drawn, jobs, probes).arrays() | self._own(base, index)
        if index == TARGET:
            reply |= {f"aside {at}": scores for at, scores in enumerate(aside_logits(updater, base, jobs, split.aside))}
        if index in (HELD, FIRST_SHADOW):
            reply |= {f"{STATE}{name}": value.cpu().numpy() for name, value in base.state_dict().items()}
        if weighed := query.weighed[index]:
            reply |= self._clues(updater, base, drawn, jobs[:weighed], query.matching_steps)
        return reply

    def _own(self, base: nn.Module, index: int) -> Arrays:
        """What an output defense is fitted on."""
        corpus, members = self.bases.corpus, self.bases.sides[index].base[:_INSIGHT]
        outsiders = corpus.x[self.bases.split.aside[:_INSIGHT]]
        predictor = self.bases.learner.predictor(base, corpus.task)
        return {
            "members": _scores(base, corpus.x[members] if len(members) else outsiders, corpus),
            "outsiders": _scores(base, outsiders, corpus),
            "noise": Noise().ask(predictor, Candidates(corpus.features, corpus.labels, 0))["scores"],
        }

    def _clues(self, updater: Updater, base: nn.Module, drawn: Draw, jobs: Sequence[Job], steps: int) -> Arrays:
        corpus = self.bases.corpus
        changed = _changed(updater.changes(base, jobs[:_TRIED]))
        if not changed & dict(base.named_parameters()).keys():
            changed |= trained_parameters(base).keys()
        module = deepcopy(base)
        for name, weight in module.named_parameters():
            weight.requires_grad_(name in changed)
        view, weights = self.bases.view(module, updater.recipe.size), trained_parameters(module)
        generator = torch.Generator(corpus.device).manual_seed(0)
        parts: list[dict[str, torch.Tensor]] = []
        done = 0
        is_plain = view.perceptron and view.takes_records  # then no gradient matching holds all its activations
        for every in updater.changes(base, jobs, _PLAIN_VALUES if is_plain else CHANGED_VALUES):
            changes = {name: every[name] for name in weights}
            count = len(next(iter(every.values())))
            suspects = drawn.suspects[done : done + count]
            done += count
            failure = f"Reading the change of {self.name}'s weights failed"
            with differentiating(module, corpus.device), torch.no_grad(), blame(failure):
                on_suspects = read_suspects(view, changes, corpus.x[suspects], corpus.y[suspects])
                parts.append(read_records(view, changes, steps, generator) | {"suspects": on_suspects})
        clues = {f"weights {name}": torch.cat([part[name] for part in parts]).cpu().numpy() for name in parts[0]}
        return clues | {"unread": np.array(sorted(changed - weights.keys()), str)}


def _changed(chunks: Iterable[Mapping[str, torch.Tensor]]) -> set[str]:
    """An update function need not train what the model marks as trainable."""
    return {name for changes in chunks for name, change in changes.items() if change.any()}


def _scores(module: nn.Module, records: torch.Tensor, corpus: Corpus) -> np.ndarray:
    return network_scores(module, records, corpus.task).cpu().numpy()


def _keeping_labels(filters: Stack) -> Stack:
    """A defense that is fitted to one model keeps its labels, so the search for probes can do without it."""
    return Stack(tuple(defense for defense in filters if not Stack((defense,)).is_fitted_to_a_model))
