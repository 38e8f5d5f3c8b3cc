"""Single-sample reconstruction through a pretrained autoencoder's decoder (Salem et al. 2020)."""

from copy import deepcopy

import torch
from pydantic import Field
from torch import nn
from torch.nn import functional

from privguard.attacks.updates.base import Decoder, RecordAttack
from privguard.attacks.updates.evidence import Attacker, Contents, Shadows
from privguard.attacks.updates.inputs import Option
from privguard.attacks.updates.networks import CODE, batch, encoder, perceptron, train
from privguard.training.modules import seeded


class Reconstruction(RecordAttack):
    name = "reconstruction"
    summary = "Rebuilds an update's single record with an autoencoder's decoder."
    sizes = "single"
    finalists = 2

    steps: int = Field(800, gt=0, description="of training, for the autoencoder and again for the attack")
    hidden: int = Field(128, gt=0, le=8192, description="width of the autoencoder's hidden layers")

    def _pretrained_decoder(self, attacker: Attacker) -> nn.Module:
        """It gives a record minus the mean record."""
        if self not in attacker.memo:
            x = attacker.records.x
            mean, widths = x.mean(0), (x.shape[1], self.hidden, CODE)
            with seeded(attacker.seed, x.device):
                autoencoder = nn.Sequential(perceptron(*widths), perceptron(*widths[::-1])).to(x.device)

                def error(records: torch.Tensor) -> torch.Tensor:
                    return functional.mse_loss(autoencoder(records - mean), records - mean)

                train(autoencoder, lambda: error(x[batch(len(x), 64, x)]), lambda: error(x[:256]), self.steps)
            attacker.memo[self] = autoencoder[1]
        return deepcopy(attacker.memo[self]).requires_grad_(True)

    def train(self, option: Option, shadows: Shadows) -> tuple[Decoder, float]:
        x, contents, records = option.x, shadows.contents, shadows.attacker.records.x
        mean, (low, high), held = records.mean(0), records.aminmax(dim=0), shadows.held_contents.x()
        decoder = self._pretrained_decoder(shadows.attacker)
        network = nn.Sequential(encoder(x.shape[1]), nn.Linear(CODE, CODE), decoder).to(x.device)

        def loss() -> torch.Tensor:
            rows = batch(len(x), 128, x)
            return functional.mse_loss(network(x[rows]), contents.records.x[contents.rows[rows, 0]] - mean)

        def decode(inputs: torch.Tensor) -> torch.Tensor:
            return (network(inputs) + mean).clamp(low, high)[:, None]

        return decode, train(network, loss, lambda: functional.mse_loss(decode(option.held_x), held), self.steps)

    def baselines(self, attacker: Attacker, truth: Contents) -> dict[str, torch.Tensor]:
        return single_baselines(attacker, truth)


def single_baselines(attacker: Attacker, truth: Contents) -> dict[str, torch.Tensor]:
    records = attacker.records
    if "means" not in attacker.memo:
        members = functional.one_hot(records.y, records.classes).float()
        mean = records.x.mean(0)
        offsets = members.T @ (records.x - mean) / members.sum(0).clamp(min=1)[:, None]
        attacker.memo["means"] = mean, mean + offsets
    mean, class_means = attacker.memo["means"]
    return {
        "random record": records.x[batch(len(records.x), len(truth), records.x)][:, None],
        "mean record": mean.expand(len(truth), 1, -1),
        # This one is told the label, so beating it shows that more than the label leaks.
        "true class's mean": class_means[truth.shares().argmax(1)][:, None],
    }
