"""From a delta to the encoder's input. The input matters more than the network does.

raw       the difference of probabilities, as in the paper
scaled    that difference at unit length
log       the centred difference of log-probabilities, at unit length
residual  log, less its part along the logits before the update
whitened  residual, with its weak directions amplified
factored  log, as its strongest direction among the classes and how far each probe moved along that
"""

from dataclasses import dataclass

import torch
from torch.nn import functional

from privguard.attacks.updates.evidence import Delta, Seen, Shadows
from privguard.training.modules import seeded
from privguard.training.products import product

_COMPONENTS = 192
_POWER_STEPS = 4
_MOST_FOR_AXES = 3000  # updates; more hardly move the principal axes


def _factored(change: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """One record moves all probes in about one direction, each as far as it is like that record."""
    length = change.flatten(1).norm(dim=1, keepdim=True) + 1e-18
    change = change / length[..., None]
    direction = functional.normalize(change.sum(dim=1), dim=1)[..., None]
    for _ in range(_POWER_STEPS):
        direction = functional.normalize(change.mT @ (change @ direction), dim=1)
    likeness = (change @ direction)[..., 0]
    centred = likeness - likeness.mean(dim=1, keepdim=True)
    return torch.cat([centred, 0.2 * direction[..., 0]], dim=1), length.clamp(min=1e-9).log()


def _change(kind: str, delta: Delta) -> torch.Tensor:
    return delta.probabilities() if kind in ("raw", "scaled") else delta.logits()


def _direction(kind: str, delta: Delta, change: torch.Tensor | None = None) -> tuple[torch.Tensor, torch.Tensor]:
    """A vector [update, probe x class] and the logarithm of its length [update, 1]. `change` may be known already."""
    change = _change(kind, delta) if change is None else change
    if kind == "factored":
        return _factored(change)
    vector = change.flatten(1)
    if kind in ("residual", "whitened"):
        # Weight decay shrinks every logit alike, which would drown a record that the model already fits.
        along = functional.normalize(delta.logits_before().flatten(1))
        vector = vector - (vector * along).sum(1, keepdim=True) * along
    length = vector.norm(dim=1, keepdim=True) + 1e-18
    return vector if kind == "raw" else vector / length, length.clamp(min=1e-9).log()


@dataclass(frozen=True, eq=False)
class Input:
    """One way to read one set of probes, fitted on shadow updates."""

    probes: str
    kind: str
    axes: torch.Tensor | None  # [probe x class, component]
    centre: torch.Tensor | float = 0.0
    scale: torch.Tensor | float = 1.0

    def __str__(self) -> str:
        return f"{self.kind}, {self.probes} probes"

    def __call__(self, seen: Seen) -> torch.Tensor:
        """[update, feature]"""
        return (self.unscaled(*_direction(self.kind, seen.probes[self.probes])) - self.centre) / self.scale

    def unscaled(self, vector: torch.Tensor, length: torch.Tensor) -> torch.Tensor:
        vector = vector if self.axes is None else product(vector, self.axes)
        return vector if self.kind == "raw" else torch.cat([functional.normalize(vector), length], 1)


@dataclass(frozen=True, eq=False)
class Option:
    """An input with its values on the shadow updates, and on the held-out ones."""

    input: Input
    x: torch.Tensor
    held_x: torch.Tensor


def _options(shadows: Shadows, probes: str) -> list[Option]:
    wanted, options = shadows.attacker.input, []
    delta, change = shadows.seen.probes[probes], None
    for family in (["raw"], ["scaled"], ["log"], ["residual", "whitened"], ["factored"]):
        if not (kinds := [kind for kind in family if wanted in (kind, "auto")]):
            continue
        if change is None or family == ["log"]:  # the families after each of these read the same
            change = _change(family[0], delta)
        vector, length = _direction(family[0], delta, change)
        sample = vector[:: -(-len(vector) // _MOST_FOR_AXES)]
        with seeded(shadows.attacker.seed, sample.device):
            _, strength, axes = torch.svd_lowrank(sample, min(_COMPONENTS, *sample.shape), niter=1)
        for kind in kinds:
            # Full whitening would bury the directions that carry the labels under shadow-specific ones.
            weights = (strength + 1e-4 * strength[0] + 1e-18).rsqrt() if kind == "whitened" else 1
            plain = Input(probes, kind, None if wanted == "raw" else axes * weights)
            x = plain.unscaled(vector, length)
            spread = x.std(0)
            body = slice(None if kind == "raw" else -1)
            spread[body] = spread[body].square().mean().sqrt()
            fitted = Input(probes, kind, plain.axes, x.mean(0), spread.clamp(min=1e-12 if kind == "raw" else 1e-3))
            options.append(Option(fitted, (x - fitted.centre) / fitted.scale, fitted(shadows.held_seen)))
    return options


def ranked(shadows: Shadows, wanted: torch.Tensor, held_wanted: torch.Tensor) -> list[Option]:
    """Every input on every set of probes, best first by ridge regression's held-out error on `wanted`."""
    if "options" not in shadows.memo:
        shadows.memo["options"] = [o for probes in shadows.seen.probes for o in _options(shadows, probes)]
    options: list[Option] = shadows.memo["options"]
    return sorted(options, key=lambda o: ridge(o, wanted, held_wanted)[1]) if len(options) > 1 else options


def ridge(option: Option, wanted: torch.Tensor, held_wanted: torch.Tensor) -> tuple[torch.Tensor, float]:
    """Weights [feature, value] that predict `wanted` less its mean, and their held-out error."""
    x, mean = option.x, wanted.mean(0)
    gram, moment = product(x.T, x).double(), (x.T @ (wanted - mean)).double()
    eye = len(x) * torch.eye(len(gram), device=x.device)
    fits = [torch.linalg.solve(gram + penalty * eye, moment).float() for penalty in (0.01, 0.3, 10)]
    errors = [functional.mse_loss(option.held_x @ fit + mean, held_wanted).item() for fit in fits]
    return min(zip(fits, errors, strict=True), key=lambda pair: pair[1])
