"""Membership inference across an update (Jagielski et al. 2023)."""

from collections.abc import Callable
from typing import Literal

import torch
from pydantic import Field
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from torch.nn import functional

from privguard.attacks.updates.base import Fitted, UpdateAttack
from privguard.attacks.updates.evidence import Contents, Seen, Shadows
from privguard.attacks.updates.inputs import ranked, ridge
from privguard.attacks.updates.joint import joint_clues
from privguard.stats.roc import Roc

_DAMPING = 0.0005
_MOST_TRIALS = 40_000


class Membership(UpdateAttack):
    """Guesses are scores [update, suspect]; higher means that the suspect was in the update."""

    name = "membership"
    summary = "Tells whether a given record was in an update, from its answers before and after."
    metric = "auc"
    sizes = "any"

    score: Literal["auto", "difference", "ratio", "learned"] = Field(
        "auto", description="the difference or ratio of losses, learned, or auto for the best on shadow data"
    )

    def fit(self, shadows: Shadows) -> Fitted:
        scores: dict[str, Callable[[Seen], torch.Tensor]] = {"difference": difference, "ratio": ratio}
        if self.score in ("auto", "learned"):
            scores["learned"] = _learn(shadows)

        def held_auc(name: str) -> float:
            some = _some(shadows.held_contents)
            return Roc.of(scores[name](shadows.held_seen[some]).cpu().numpy(), shadows.held_contents.member[some]).auc

        chosen = max(scores, key=held_auc) if self.score == "auto" else self.score
        return Fitted(scores[chosen], f"{chosen} score")


def _some(contents: Contents) -> slice:
    """Evenly spread updates, which hold as many trials as are worth their time."""
    return slice(None, None, -(-contents.member.size // _MOST_TRIALS))


def _own(values: torch.Tensor, seen: Seen) -> torch.Tensor:
    """The true class's entry of `values` [update, suspect, class]."""
    return values.take_along_dim(seen.suspect_labels[..., None], -1)[..., 0].double()


def difference(seen: Seen) -> torch.Tensor:
    """Loss before minus loss after."""
    return _own(seen.suspects.change, seen)


def ratio(seen: Seen) -> torch.Tensor:
    """Loss before over loss after."""
    before = -_own(seen.suspects.before, seen)
    return (before + _DAMPING) / ((before - difference(seen)).clamp(min=0) + _DAMPING)


def _features(seen: Seen) -> torch.Tensor:
    """[update, suspect, feature]. A member moves along its own gradient, and further than the probes do."""
    suspects, tiny = seen.suspects, 1e-12
    moved, before = suspects.logits(), suspects.before.double().exp()
    pull = functional.one_hot(seen.suspect_labels, moved.shape[-1]) - before
    typical = next(iter(seen.probes.values())).logits().norm(dim=-1).mean(1, keepdim=True) + tiny
    on_record, strength = _own(moved, seen), pull.norm(dim=-1) + tiny
    along = (moved * pull).sum(-1) / strength
    columns = [difference(seen), ratio(seen), _own(suspects.probabilities(), seen), _own(suspects.before, seen)]
    columns += [on_record, on_record / typical, along / (moved.norm(dim=-1) + tiny), along / typical, along / strength]
    return torch.stack([*columns, typical / strength, typical.expand_as(on_record).double()], -1)


def _learn(shadows: Shadows) -> Callable[[Seen], torch.Tensor]:
    shares = shadows.contents.shares(), shadows.held_contents.shares()
    option = ranked(shadows, *shares)[0]
    weights, _ = ridge(option, *shares)

    def describe(seen: Seen) -> torch.Tensor:
        # The probes tell which classes the update held, even where a suspect's own answer does not move.
        excess = option.input(seen) @ weights
        of_class = excess.gather(1, seen.suspect_labels)
        classes = torch.stack([of_class, of_class - excess.amax(1, keepdim=True)], -1)
        return torch.cat([_features(seen), classes.double(), joint_clues(seen)], -1)

    some = _some(shadows.contents)
    x = describe(shadows.seen[some]).flatten(0, 1).cpu().numpy()
    trees = HistGradientBoostingClassifier(
        learning_rate=0.15, max_iter=50, max_leaf_nodes=16, l2_regularization=10, random_state=0
    )
    with threadpool_limits(1, "openmp"):
        trees.fit(x, shadows.contents.member[some].ravel())

    def score(seen: Seen) -> torch.Tensor:
        features = describe(seen)
        with threadpool_limits(1, "openmp"):
            odds = torch.from_numpy(trees.decision_function(features.flatten(0, 1).cpu().numpy()))
        return odds.view(features.shape[:2]) + 1e-6 * ratio(seen).log().tanh().cpu()  # which breaks ties

    return score
