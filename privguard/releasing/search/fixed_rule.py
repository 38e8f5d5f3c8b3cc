"""The one candidate of a release that states an epsilon. Nothing that a record can change goes into the choice."""

from typing import Any

from privguard.bundle.holdout import guarantee_may_decide, public_view
from privguard.data import Dataset
from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.experiment.setup import original_of
from privguard.models import ModelSpec
from privguard.models.learners.networks import NetworkLearner
from privguard.releasing.preparation import format_for
from privguard.releasing.search.candidates import USUAL_DELTA, Candidate, epsilons, private_spec
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.stats.f_dp import gaussian_tpr
from privguard.tasks import task_of
from privguard.training.recipe import Ceiling

_MARGIN = 0.95  # of the limit, since an accountant's ceiling is a little above the Gaussian mechanism's
_MOST_TREE_COLUMNS = 25  # on more, private splits seldom find those that matter
_TABLE_HOLDOUT = 0.4
_HOLD_ONLY_TREES = ("lightgbm", "xgboost")


def fixed_candidate(settings: ReleaseSettings, policy: Policy, model_spec: ModelSpec, dataset: Dataset) -> Candidate:
    """Of `dataset` it reads only what a bundle's statement takes as public: its form, its columns' names, its task."""
    if settings.defense:
        return _named(settings.defense, policy.fpr)
    if settings.previous is not None and policy.max_epsilon:
        raise InputError(
            "The rule would spend all of --max-epsilon on this release, and those before it count too. Give each its "
            f"share, as in --defense dp-sgd:epsilon={policy.max_epsilon:g}:releases=12."
        )
    defense, model = private_training(settings, model_spec, dataset)
    if settings.train_fn and defense == "dp-sgd" and model is None:
        raise InputError("--max-epsilon needs training that can be accounted for. Leave --train-fn out.")
    return Candidate.of(_spec(defense, policy, bool(policy.max_epsilon) or dataset.is_language), model)


def private_training(settings: ReleaseSettings, model_spec: ModelSpec, dataset: Dataset) -> tuple[str, str | None]:
    """The defense, and any built-in model that DP-SGD trains in place of the user's."""
    is_network = model_spec.is_pretrained or issubclass(model_spec.family(dataset, task_of(dataset)), NetworkLearner)
    network_options = {"model", "hidden", "epochs", "batch_size", "lr", "train_fn"}
    keeps_network = dataset.is_language or (is_network and settings.model_fields_set & network_options)
    needs_trees = format_for(settings, original_of(settings)) in _HOLD_ONLY_TREES
    if needs_trees or (not keeps_network and _suits_trees(dataset, settings)):
        return "dp-trees", None
    return "dp-sgd", None if is_network else "mlp"


def fixed_options(settings: ReleaseSettings, model_spec: ModelSpec, dataset: Dataset) -> dict[str, Any]:
    """For `train`. DP-SGD learns a table's encoder from the held-out records, so a small table gains by having many.

    Trees need none for that. Where their guarantee may decide, `train` gets the limits and holds out what they need.
    """
    policy = settings.limits()
    options: dict[str, Any] = {"task": model_spec.task_name()}
    assert policy
    if guarantee_may_decide(policy) and fixed_candidate(settings, policy, model_spec, dataset).stack.model:
        return options | policy.model_dump(include={"max_epsilon", "max_tpr", "max_exposed_tpr"})
    holdout = settings.holdout if dataset.is_images or model_spec.is_pretrained else _TABLE_HOLDOUT
    return options | {"holdout": holdout}


def clearing_epsilon(policy: Policy) -> float | None:
    """The largest of the ladder whose ceiling is within the limits on TPR, if any is."""
    from privguard.training.dp.accountant import gaussian_mu  # Opacus is slow to import

    limits = [limit for limit in (policy.max_tpr, policy.max_exposed_tpr) if limit]
    for epsilon in epsilons(policy):
        ceiling = gaussian_tpr(policy.fpr, gaussian_mu(epsilon, min(policy.max_delta, USUAL_DELTA)))
        if all(ceiling <= _MARGIN * limit for limit in limits):
            return epsilon
    return None


def _spec(defense: str, policy: Policy, is_stated: bool) -> str:
    """With the least noise that every limit allows. A search's last resort is measured, so it has more."""
    tpr = min(policy.max_tpr or 1, policy.max_exposed_tpr or 1)
    if not (is_stated and tpr < 1 and Ceiling(tpr=tpr, fpr=policy.fpr).is_reachable):
        return private_spec(defense, clearing_epsilon(policy) or epsilons(policy)[-1], policy)
    budget = private_spec(defense, policy.max_epsilon, policy) if policy.max_epsilon else defense
    [stack] = parse_defenses([f"{budget}:tpr={tpr}"], policy.fpr)
    return str(stack)


def _named(specs: list[str], fpr: float) -> Candidate:
    stacks = parse_defenses(specs, fpr)
    if len(stacks) > 1:
        raise InputError(
            f"--defense lists {len(stacks)} candidates, and no epsilon covers a choice among them that is made on the "
            "records. Give one, or leave --max-epsilon out for a search whose model states no epsilon."
        )
    return Candidate(stacks[0].model, stacks[0])


def _suits_trees(dataset: Dataset, settings: ReleaseSettings) -> bool:
    """They classify tables as well as DP-SGD does or better, and are worse at regression. A lone column may be text."""
    if dataset.is_images or dataset.is_sparse or dataset.is_continuous or settings.text is not None:
        return False
    return bool(1 < public_view(dataset, with_ids=False).visible.shape[1] <= _MOST_TREE_COLUMNS)
