"""A best-first search. Two models show a candidate's utility, and only the most useful one that is open is attacked."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from privguard.defenses import Stack, parse_defenses, usual_ladders, usual_sweep
from privguard.errors import InputError
from privguard.evaluation.broken import why_broken
from privguard.evaluation.observations import Observations
from privguard.evaluation.serving import defender_queries
from privguard.experiment.experiment import Experiment
from privguard.experiment.setup import original_of
from privguard.experiment.sweep import Sweep
from privguard.models.learners.estimators import EstimatorLearner
from privguard.models.learners.networks import NetworkLearner
from privguard.progress import Progress
from privguard.queries import Plain
from privguard.releasing.search import prospects
from privguard.releasing.search.candidates import DP_SGD_KNOBS, Candidate, Ladder, private_ladder
from privguard.releasing.search.experiments import Experiments
from privguard.releasing.search.fixed_rule import clearing_epsilon, fixed_candidate
from privguard.releasing.search.frontier import Frontier
from privguard.releasing.search.tree_settings import TreeSettings
from privguard.report.metrics import Metric
from privguard.report.schema import MembershipReport, Point
from privguard.report.text import percents
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.stats.estimate import Estimate
from privguard.verdict.guarantee import ceiling_can_decide

_FIRST_BAR = 0.85  # as a share of each limit. An audit has one target, and so wider intervals.
_SAFER = 0.85  # of the leakage of a candidate that its audit did not pass
_EXPLORING = 0.1  # of the time, for measuring a tree model's settings
_ON_ANSWERS = ("rmia-offline", "learned")
_MORE_POINTS = 3  # that are attacked only to fill the curve


class Search:
    """`report` makes a report of any points, for the gate to judge. `check_format` refuses what cannot be exported."""

    def __init__(
        self,
        experiments: Experiments,
        settings: ReleaseSettings,
        policy: Policy,
        report: Callable[[list[Point]], MembershipReport],
        check_format: Callable[[Candidate], None],
        progress: Progress,
    ) -> None:
        self._check_format = check_format
        self._experiments = experiments
        self._settings = settings
        self._policy = policy
        self._report = report
        self._progress = progress
        self._seconds_left = settings.time
        self._bar = _FIRST_BAR
        self._refusals: list[str] = []
        self.undefended = Candidate(None, Stack())
        self._keeps_its_family = original_of(settings) is not None
        self._ladders = self._exportable(list(self._plan()))
        self._has_last_resort = not (settings.defense or settings.train_fn or self._keeps_its_family)

    @property
    def candidates(self) -> list[Candidate]:
        return list(dict.fromkeys([self.undefended, *(rung for ladder in self._ladders for rung in ladder.rungs)]))

    @property
    def ran_out_of_time(self) -> bool:
        return self._seconds_left <= 0

    def _plan(self) -> Iterator[Ladder]:
        settings, policy, first = self._settings, self._policy, self._experiments.first
        if settings.defense:
            for stack in parse_defenses(settings.defense, policy.fpr):
                yield Ladder.of([str(stack)]) if stack.defenses else Ladder([self.undefended])
            return
        dataset = first.preprocessor.dataset
        is_table = not (dataset.is_images or dataset.is_sparse or dataset.text)
        is_open = "model" not in settings.model_fields_set and not settings.train_fn
        is_network = isinstance(first.learner, NetworkLearner)
        if is_table and (is_open or not is_network) and not self._keeps_its_family:
            yield private_ladder("dp-trees", policy)
        if not (is_network and settings.train_fn) and (is_network or not self._keeps_its_family):
            yield private_ladder("dp-sgd", policy, None if is_network else "mlp")
        for model in [None, *(["boosting"] if is_open and is_table else [])]:
            learner = self._experiments.of(model, Stack()).learner
            if isinstance(learner, EstimatorLearner) and (trees := TreeSettings.of(learner.sample, len(dataset))):
                yield Frontier.around(trees, model, not policy.queries_only, _EXPLORING * settings.time)
                continue
            if model is None:
                yield Ladder([self.undefended])
            yield from (Ladder.of(specs, model) for specs in usual_ladders(learner))

    def _exportable(self, ladders: list[Ladder]) -> list[Ladder]:
        kept, refusals = [], []
        for ladder in ladders:
            try:
                self._check_format(ladder.rungs[0])
                kept.append(ladder)
            except InputError as error:
                refusals.append(error)
        if not kept:
            raise refusals[-1]
        self._progress.note(*dict.fromkeys(f"Leaving some candidates out of the search. {error}" for error in refusals))
        return kept

    def next(self, is_last: bool) -> Candidate | None:
        """The most useful candidate that is likely to pass. The last look goes to the last resort, if there is one.

        Any other must face the attacks, even once the time is up: an audit plants no canaries.
        """
        while True:
            was_late = self.ran_out_of_time
            if (is_last or was_late) and (last_resort := self._take_last_resort()):
                return last_resort
            chosen = self._most_hopeful()
            if chosen is None:
                return None
            ladder, candidate = chosen
            started = time.monotonic()
            holds = self._advance(ladder, candidate)
            self._seconds_left -= time.monotonic() - started
            if holds:
                return candidate
            if was_late and candidate.point and candidate.fate:
                return None

    def reject(self, candidate: Candidate, audit: MembershipReport) -> None:
        """Its audit did not pass it, so the next must be safer."""
        ladder = next(ladder for ladder in self._ladders if candidate in ladder.rungs)
        if isinstance(ladder, Frontier):
            ladder.reject(candidate, *prospects.of_answers_and_file(audit, self._policy))
            return
        ladder.close_up_to(candidate, "its audit did not pass")
        if not self._mend(candidate, audit) and candidate.point:
            self._bar = min(self._bar, _SAFER * self.share_of_limit(candidate.point))

    def _mend(self, candidate: Candidate, report: MembershipReport) -> bool:
        """Add it once more, with the further defenses that its `report` calls for. False if there are none."""
        if self._settings.defense:
            return False
        offered = usual_sweep(self._experiments.of(candidate.model, Stack()).learner)
        applied = [defense.name for defense in candidate.stack]
        called_for = prospects.remedies(report, self._policy, self._bar)
        remedies = [remedy for remedy in called_for if remedy in offered and remedy not in applied]
        if remedies:
            self._ladders.append(Ladder.of(["+".join([str(candidate.stack), *remedies])], candidate.model))
        return bool(remedies)

    def share_of_limit(self, point: Point) -> float:
        return prospects.share_of_limit(prospects.leakage_findings(self._report([point]), point, self._policy))

    def points(self) -> list[Point]:
        """For the curve: the undefended model, all that were attacked, and the best of a few other ladders."""
        best = [max(measured, key=lambda one: one.usefulness) for measured in map(_measured, self._ladders) if measured]
        others = [] if self.ran_out_of_time else [one for one in best if not one.point][:_MORE_POINTS]
        for candidate in (self.undefended, *others):
            candidate.point = candidate.point or self._attack(candidate, thoroughly=False)
        return [candidate.point for candidate in self.candidates if candidate.point]

    def _most_hopeful(self) -> tuple[Ladder, Candidate] | None:
        hopes = [(hope, ladder, rung) for ladder in self._ladders for hope, rung in ladder.hopes()]
        if self.ran_out_of_time:  # with no evidence, the strongest setting is the likeliest to pass
            safest = ((ladder, rung if isinstance(ladder, Frontier) else ladder.rungs[-1]) for _, ladder, rung in hopes)
            hopes = [(0.0, ladder, rung) for ladder, rung in safest if not rung.fate][::-1]
        return max(hopes, key=lambda entry: entry[0])[1:] if hopes else None

    def _take_last_resort(self) -> Candidate | None:
        """The fixed rule's candidate, once. Only where the noise in its training keeps canaries within every limit."""
        policy = self._policy
        if policy.max_gain or not (self._has_last_resort and ceiling_can_decide(policy) and clearing_epsilon(policy)):
            return None
        self._has_last_resort = False
        try:
            candidate = fixed_candidate(self._settings, policy, self._experiments.model_spec, self._experiments.dataset)
            self._experiments.of(candidate.model, candidate.stack).defended(candidate.stack)
            self._check_format(candidate)
        except InputError:
            return None
        self._ladders.append(Ladder([candidate]))
        return candidate

    def _advance(self, ladder: Ladder, candidate: Candidate) -> bool:
        """Learn the next thing about it. True once it has stood up to every attack."""
        try:
            if isinstance(ladder, Frontier):
                return ladder.advance(candidate, self._measure_quietly, self._attack_answers)
            if candidate.utility is None:
                self._measure(ladder, candidate)
                return False
            thoroughly = candidate.point is not None
            candidate.point = point = self._attack(candidate, thoroughly)
        except InputError as error:
            if self._settings.defense or candidate is self.undefended or len(self._ladders) == 1:
                raise
            if str(error) not in self._refusals:
                self._progress.note(f"Leaving {candidate} out of the search. {error}")
            self._refusals.append(str(error))
            candidate.fate = "cannot be trained"
            return False
        report = self._report([point])
        findings = prospects.leakage_findings(report, point, self._policy)
        if not thoroughly:
            if prospects.is_hopeless(findings, self._policy):
                ladder.close_up_to(candidate, "dropped after a few models")
            return False
        if prospects.share_of_limit(findings) <= self._bar:
            return True
        ladder.close_up_to(candidate, "leaks too much, or too nearly so")
        self._mend(candidate, report)
        return False

    def _measure(self, ladder: Ladder, candidate: Candidate) -> None:
        self._measure_quietly(candidate)
        if candidate.utility is None:
            return
        if ladder.is_private and not (ladder.is_tuned or candidate.stack.model):
            ladder.is_tuned = True
            self._tune(ladder, candidate)
        metric = Metric(self._experiments.first.scoring.metric)
        self._progress.note(f"{candidate}: {metric.value(candidate.usefulness)} {metric.words}")

    def _measure_quietly(self, candidate: Candidate) -> None:
        candidate.utility, candidate.gap = self._utility(candidate.model, candidate.stack)
        if candidate.utility is None:
            candidate.fate = "its models are of no use"

    def _tune(self, ladder: Ladder, candidate: Candidate) -> None:
        """DP-SGD's learning rate, clip and batch, one after the other. What helps holds for the whole ladder."""
        started = time.monotonic()
        for group in DP_SGD_KNOBS:
            for knob in group if time.monotonic() - started < self._seconds_left / 3 else ():
                utility, _ = self._utility(candidate.model, parse_defenses([f"{candidate.stack}:{knob}"])[0])
                if utility and utility.value > candidate.usefulness:
                    candidate.utility = utility
                    for rung in ladder.rungs:
                        [rung.stack] = parse_defenses([f"{rung.stack}:{knob}"])
                    break

    def _utility(self, model: str | None, stack: Stack) -> tuple[Estimate | None, float]:
        """And the gap."""
        whole = self._experiments.of(model, stack)
        experiment = whole.with_models(2)
        game, recipe = experiment.game, experiment.settled(experiment.defended(stack))
        replies = self._experiments.runner(whole).replies(recipe, game.jobs(), defender_queries(stack), lambda _: None)
        if why_broken(game.task, [reply[Plain()] for reply in replies], game.dataset.labels):
            return None, 0.0
        services = Observations(replies).services(game, stack)
        measured = experiment.scoring.measure(services, game.dataset.labels, game.trained, game.unseen, game.units)
        return measured["utility"].get(experiment.scoring.metric), prospects.generalization_gap(game, replies)

    def _attack_answers(self, candidate: Candidate) -> float:
        """A tree model's file is left to its audit, which takes as long to read it."""
        experiment = self._experiments.of(candidate.model, candidate.stack)
        point = self._run(candidate, experiment, _ON_ANSWERS, "the strongest attacks on its answers")
        candidate.point = point.model_copy(update={"dropped": True})
        return prospects.of_answers_and_file(self._report([point]), self._policy)[0]

    def _attack(self, candidate: Candidate, thoroughly: bool) -> Point:
        whole = self._experiments.of(candidate.model, candidate.stack)
        if thoroughly:
            return self._run(candidate, whole, self._settings.attack, "every attack")
        few = replace(whole.with_models(_few(len(whole.game.member))), secrets=())
        return self._run(candidate, few, ["lira"], "LiRA on a few models").model_copy(update={"dropped": True})

    def _run(self, candidate: Candidate, experiment: Experiment, attacks: Sequence[str], by: str) -> Point:
        runner = self._experiments.runner(self._experiments.of(candidate.model, candidate.stack))
        [point] = Sweep(experiment, [candidate.stack], attacks).run(runner, Progress(shown=False))
        if worst := point.worst_view(self._policy.fpr, self._policy.queries_only):
            self._progress.note(f"{candidate}: {percents(worst[1])} found among {worst[0]}, by {by}")
        return point.model_copy(update={"model": candidate.model})


def _few(models: int) -> int:
    return min(max(models // 4 * 2, 6), models)


def _measured(ladder: Ladder) -> list[Candidate]:
    return [rung for rung in ladder.rungs if rung.utility]
