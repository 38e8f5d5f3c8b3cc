"""Getting models' replies. Solving a model's sums can cost more than training it, so only the first few are."""

from collections.abc import Sequence

from privguard.inspection.queries import Sums, SumsReply
from privguard.queries import Query, Replies
from privguard.training.job import Advance, Job
from privguard.training.recipe import Recipe
from privguard.training.run.runner import Runner

_CHEAP_WORK = 3e10  # floating-point operations for one model
_COSTLY_WORK = 2e11
_PROHIBITIVE_WORK = 5e12
_PAIR = 2
_USUAL_MODELS = 16
_REFERENCES = 6  # behind each target, to calibrate on


def asked_of_all(queries: Sequence[Query]) -> list[Query]:
    return [query for query in queries if query != Sums()]


def gather(
    runner: Runner,
    recipe: Recipe,
    jobs: Sequence[Job],
    queries: Sequence[Query],
    advance: Advance,
    given: Replies | None = None,
) -> list[Replies]:
    """For each job. What solving costs shows in the `given` model's reply, or else in those of the first jobs."""
    if Sums() not in queries:
        return runner.replies(recipe, jobs, queries, advance)
    usual = _REFERENCES if given else _REFERENCES + _PAIR
    replies = []
    if not given:
        replies = runner.replies(recipe, jobs[: usual if runner.stacks(recipe) else _PAIR], queries, advance)
    solved = _worth_solving(Sums().reply(given or replies[0]), usual, len(jobs))
    replies += runner.replies(recipe, jobs[len(replies) : solved], queries, advance)
    return replies + runner.replies(recipe, jobs[len(replies) :], asked_of_all(queries), advance)


def _worth_solving(reply: SumsReply, usual: int, models: int) -> int:
    """Exact sums need no references, so one pair shows what the recipe leaks. More models bring more trials."""
    if reply.refined is None:
        return 0
    if reply.work >= _PROHIBITIVE_WORK and models == _PAIR:  # so few could not clear a file anyway
        return 0
    if reply.work <= _CHEAP_WORK:
        return models
    solved = _PAIR if reply.is_exact and reply.work >= _COSTLY_WORK else usual
    return solved * max(models // _USUAL_MODELS, 1)
