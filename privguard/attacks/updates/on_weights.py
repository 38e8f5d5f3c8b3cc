"""The label attacks and membership, for whoever sees the change of the weights."""

from typing import ClassVar

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesClassifier
from torch import nn

from privguard.attacks.updates.base import Fitted, OnWeights, Sizes, UpdateAttack
from privguard.attacks.updates.evidence import Seen, Shadows
from privguard.attacks.updates.label import Label
from privguard.attacks.updates.label_distribution import LabelDistribution
from privguard.attacks.updates.networks import perceptron, train


class LabelDistributionWeights(OnWeights, LabelDistribution):
    """One small network weighs each class's clues: the records that came back with that label, and its errors."""

    name = "label-distribution-weights"
    summary = "Estimates the share of each class from the change of the weights."
    sizes: ClassVar[Sizes] = "several"

    def fit(self, shadows: Shadows) -> Fitted:
        size, prior = shadows.contents.size, shadows.attacker.prior().log()

        def describe(seen: Seen) -> torch.Tensor:
            found, pull, is_pulled, strength, surest = self.clues(seen).classes.unbind(-1)
            rest = (size - found.sum(dim=1, keepdim=True)).expand_as(found) / size
            counted = ((found + 0.02) / size + rest * prior.exp()).log()
            return torch.stack(
                [counted, 3 * pull, is_pulled, strength / 4, rest, (found > 0).float(), 3 * surest], dim=-1
            )

        x, held = describe(shadows.seen), describe(shadows.held_seen)
        network = perceptron(x.shape[-1], 16, 1).to(x.device)
        for weight in network[-1].parameters():
            nn.init.zeros_(weight)

        def guess(clues: torch.Tensor) -> torch.Tensor:
            return (clues[..., 0] + network(clues)[..., 0]).log_softmax(dim=1)

        def loss(clues: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
            return -(guess(clues) * shares).sum(dim=1).mean()

        shares, held_shares = shadows.contents.shares(), shadows.held_contents.shares()
        train(network, lambda: loss(x, shares), lambda: loss(held, held_shares), self.steps // 2, lr=0.02)
        return Fitted(lambda seen: guess(describe(seen)), "the change of the weights")


class LabelWeights(LabelDistributionWeights, Label):
    name = "label-weights"
    summary = "Names the class of an update's single record from the change of the weights."
    metric = "accuracy"
    sizes = "single"


class MembershipWeights(OnWeights, UpdateAttack):
    name = "membership-weights"
    summary = "Tells whether a given record was in an update, from the change of the weights."
    metric = "auc"
    sizes = "any"

    def fit(self, shadows: Shadows) -> Fitted:
        def describe(seen: Seen) -> np.ndarray:
            return self.clues(seen).suspects.flatten(0, 1).cpu().numpy()

        trees = ExtraTreesClassifier(50, min_samples_leaf=5, max_features=0.5, random_state=0)
        trees.fit(describe(shadows.seen), shadows.contents.member.ravel())

        def score(seen: Seen) -> torch.Tensor:
            clues = describe(seen)
            chances = trees.predict_proba(clues)[:, 1] + 1e-3 * np.tanh(clues[:, -1])  # which breaks ties
            return torch.from_numpy(chances).view(len(self.clues(seen)), -1)

        return Fitted(score, "the change of the weights")
