"""Multi-sample reconstruction with a conditional best-match GAN (Salem et al. 2020).

The paper's loss rewards covering the real records, while its score matches guesses to them one to one. So by
default each fake also has a slot, which starts at a k-means centre, and a one-to-one term joins the loss. The
record that the model fitted worst dominates a delta, so the first slot is also trained toward that record.
"""

import torch
from pydantic import Field
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import nn
from torch.nn import functional

from privguard.attacks.updates.base import Decoder, RecordAttack, assignment, squared_distances
from privguard.attacks.updates.evidence import Attacker, Contents, Shadows
from privguard.attacks.updates.inputs import Option
from privguard.attacks.updates.networks import CODE, batch, encoder, perceptron, train
from privguard.training.modules import seeded

NOISE = 50
_MOST_RECORDS = 5000  # behind the principal axes and the k-means baseline
_SAMPLED_VALUES = 2**22


class _Generator(nn.Module):
    def __init__(self, features: int, hidden: list[int], centres: torch.Tensor, slots: bool) -> None:
        super().__init__()
        self.encoder, self.slots = encoder(features), len(centres) if slots else 1
        self.from_code, self.from_noise = nn.Linear(CODE, hidden[0]), nn.Linear(NOISE, hidden[0], bias=False)
        self.body = nn.Sequential(nn.LeakyReLU(0.2), perceptron(*hidden, centres.shape[1]))
        self.from_slot = nn.Parameter(torch.randn(self.slots, hidden[0]) * slots)
        self.centres = nn.Parameter(centres.clone() if slots else torch.zeros_like(centres[:1]))
        if slots:
            self.from_noise.weight.data *= 0.1

    def forward(self, code: torch.Tensor, count: int) -> torch.Tensor:
        """`count` fakes for each code: [update, count, coordinate]."""
        slot = torch.arange(count, device=code.device) % self.slots
        noise = torch.randn(len(code), count, NOISE, device=code.device)
        hidden = self.from_code(code)[:, None] + self.from_noise(noise) + self.from_slot[slot]
        return self.body(hidden) + self.centres[slot]


class BmGan(RecordAttack):
    name = "bm-gan"
    summary = "Rebuilds an update's several records with a conditional generator and k-means."
    sizes = "several"

    steps: int = Field(800, gt=0, description="of training")
    hidden: int = Field(128, ge=8, le=8192, description="width of the generator's hidden layers")
    layers: int = Field(2, gt=0, le=8, description="hidden layers of the generator")
    samples: int = Field(100, gt=0, le=10**5, description="drawn for k-means; at least 4 for each record")
    components: int = Field(48, gt=0, description="principal components of the records that are generated")
    one_to_one: bool = Field(True, description="add slots and a one-to-one loss; false gives the paper's loss")

    def summarise(self, contents: Contents) -> torch.Tensor:
        return contents.shares()

    def train(self, option: Option, shadows: Shadows) -> tuple[Decoder, float]:
        x, contents, size = option.x, shadows.contents, shadows.contents.size
        records = shadows.attacker.records.x
        mean, axes, scale = _principal_axes(shadows.attacker, self.components)
        low, high = records.aminmax(dim=0)

        def project(records: torch.Tensor) -> torch.Tensor:
            return (records @ axes - mean @ axes) / scale

        real, shares = project(contents.records.x), contents.shares()
        held = shadows.held_contents[: max(16, 4096 // size)]
        held_real, centres = (project(held.records.x)[held.rows], project(shadow_centres(shadows.attacker, size)))
        generator = _Generator(x.shape[1], [self.hidden] * self.layers, centres, self.one_to_one)
        labeller = nn.Linear(CODE, shares.shape[1])
        network = nn.ModuleList([generator, labeller]).to(x.device)
        critic = perceptron(real.shape[1], self.hidden // 2, self.hidden // 4, self.hidden // 8, 1).to(x.device)
        lr, beta1, adversarial = (3e-3 * (128 / self.hidden), 0.9, 0.002) if self.one_to_one else (2e-4, 0.5, 0.05)
        critic_optimizer = torch.optim.Adam(critic.parameters(), 2e-4, (0.5, 0.999), fused=True)

        def loss() -> torch.Tensor:
            rows = batch(len(x), min(64, max(8, 1024 // size)), x)
            code, wanted = generator.encoder(x[rows]), real[contents.rows[rows]]
            fakes = generator(code, size)
            judged, genuine = fakes.flatten(0, 1)[:256], wanted.flatten(0, 1)[:256]
            critic_optimizer.zero_grad(set_to_none=True)
            (functional.softplus(-critic(genuine)) + functional.softplus(critic(judged.detach()))).mean().backward()
            critic_optimizer.step()
            total = self._match_loss(wanted, fakes) + adversarial * functional.softplus(-critic(judged)).mean()
            if self.one_to_one:
                total = total + functional.mse_loss(fakes[:, 0], wanted[:, 0])
                # The labels teach the encoder far faster than the matching does.
                total = total + 0.5 * functional.cross_entropy(labeller(code), shares[rows])
            return total

        def held_loss() -> torch.Tensor:
            with seeded(0, x.device):
                return self._match_loss(held_real, generator(generator.encoder(option.held_x[: len(held)]), size))

        def decode(inputs: torch.Tensor) -> torch.Tensor:
            count = size * max(4, self.samples // size)
            codes = generator.encoder(inputs).split(max(1, _SAMPLED_VALUES // (count * max(self.hidden, size))))
            picked = torch.cat([cluster(generator(code, count), size) for code in codes])
            return (scale * picked @ axes.T + mean).clamp_(low, high)

        return decode, train(network, loss, held_loss, self.steps, lr, beta1)

    def _match_loss(self, real: torch.Tensor, fakes: torch.Tensor) -> torch.Tensor:
        distances = squared_distances(real, fakes) / real.shape[-1]
        best_match = distances.amin(-1).mean()
        if not self.one_to_one:
            return best_match
        return 0.1 * best_match + distances.take_along_dim(assignment(distances)[..., None], -1).mean()

    def baselines(self, attacker: Attacker, truth: Contents) -> dict[str, torch.Tensor]:
        return {"k-means on shadow data": shadow_centres(attacker, truth.size).expand(len(truth), -1, -1)}


def cluster(samples: torch.Tensor, count: int, rounds: int = 8) -> torch.Tensor:
    """k-means on each update's `samples` [update, sample, coordinate]; gives the sample nearest each centre.

    Lloyd's algorithm, started at the first samples and batched, as scikit-learn takes one update at a time.
    """
    centres = samples[:, :count]
    for _ in range(rounds):
        nearest = squared_distances(samples, centres).argmin(-1, keepdim=True)
        owned = samples.new_zeros(*samples.shape[:2], count).scatter_(-1, nearest, 1).mT
        sizes = owned.sum(-1, keepdim=True)
        centres = torch.where(sizes > 0, owned @ samples / sizes.clamp(min=1), centres)
    return samples.take_along_dim(squared_distances(centres, samples).argmin(-1)[..., None], 1)


def shadow_centres(attacker: Attacker, count: int) -> torch.Tensor:
    """k-means on the attacker's own records: [count, feature]."""
    if ("centres", count) not in attacker.memo:
        x = attacker.records.x[: max(_MOST_RECORDS, count)]
        with threadpool_limits(1, "openmp"):  # the order of a parallel sum would change the centres
            found = KMeans(count, n_init=1, max_iter=40, random_state=attacker.seed).fit(x.cpu().numpy())
        attacker.memo["centres", count] = torch.from_numpy(found.cluster_centers_).to(x)
    return attacker.memo["centres", count]


def _principal_axes(attacker: Attacker, components: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The mean record, orthonormal axes [feature, component], and the typical size of a coordinate."""
    if ("axes", components) not in attacker.memo:
        x = attacker.records.x[:_MOST_RECORDS]
        mean, axes = x.mean(0), torch.eye(x.shape[1], device=x.device)
        if components < x.shape[1]:
            with seeded(attacker.seed, x.device):
                axes = torch.pca_lowrank(x, min(components, len(x)), niter=3)[2]
        attacker.memo["axes", components] = mean, axes, ((x - mean) @ axes).std().clamp(min=1e-9)
    return attacker.memo["axes", components]
