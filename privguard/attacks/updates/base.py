"""The shape of an attack on updates."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from scipy.optimize import linear_sum_assignment

from privguard.attacks.updates.evidence import Attacker, Clues, Contents, Seen, Shadows
from privguard.attacks.updates.inputs import Option, ranked
from privguard.spec import Part

STRANGERS = 1000  # records that a reconstruction must not be nearer to
Sizes = Literal["single", "several", "any"]
Decoder = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Fitted:
    """A trained attack. `choice` says what it settled on, on held-out shadow updates."""

    guess: Callable[[Seen], torch.Tensor]
    choice: str


class UpdateAttack(Part):
    metric: ClassVar[str]
    sizes: ClassVar[Sizes]
    reads_weights: ClassVar[bool] = False

    @classmethod
    def fits(cls, size: int) -> bool:
        return cls.sizes in ("any", "single" if size == 1 else "several")

    def is_weakened(self) -> bool:
        """Whether a parameter was set to less than its default, or to another choice."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        return any(
            value < defaults[name] if isinstance(value, int) else value != defaults[name] for name, value in self
        )

    @abstractmethod
    def fit(self, shadows: Shadows) -> Fitted: ...


class DecodingAttack(UpdateAttack):
    """Reads an update's contents from the delta on the probes, through the shared encoder."""

    finalists: ClassVar[int] = 1  # inputs that are trained in full, after ridge regression has ranked them

    def fit(self, shadows: Shadows) -> Fitted:
        options = ranked(shadows, self.summarise(shadows.contents), self.summarise(shadows.held_contents))
        trained = [(*self.train(option, shadows), option.input) for option in options[: self.finalists]]
        decoder, _, chosen = min(trained, key=lambda entry: entry[1])
        return Fitted(lambda seen: decoder(chosen(seen)), str(chosen))

    def summarise(self, contents: Contents) -> torch.Tensor:
        """[update, value]: an input is as good as it predicts these."""
        return contents.shares()

    def train(self, option: Option, shadows: Shadows) -> tuple[Decoder, float]:
        """A function from inputs [update, feature] to guesses [update, ...], and its held-out loss."""
        raise NotImplementedError("An attack that has no `fit` of its own must train a decoder.")

    @abstractmethod
    def errors(self, guesses: torch.Tensor, truth: Contents) -> torch.Tensor:
        """[update]; lower is a better attack."""

    @abstractmethod
    def baselines(self, attacker: Attacker, truth: Contents) -> dict[str, torch.Tensor]:
        """Guesses that see no delta."""


class RecordAttack(DecodingAttack):
    """Guesses the records themselves, [update, size, feature]."""

    metric = "mse"

    def summarise(self, contents: Contents) -> torch.Tensor:
        return contents.mean_record()

    def errors(self, guesses: torch.Tensor, truth: Contents) -> torch.Tensor:
        real = truth.x()
        return (matched(guesses, real) - real).square().mean((1, 2))


class OnWeights:
    """Mixed into an attack that reads the change of the weights, and no answer."""

    reads_weights: ClassVar[bool] = True

    @staticmethod
    def clues(seen: Seen) -> Clues:
        assert seen.weights
        return seen.weights


def assignment(costs: torch.Tensor) -> torch.Tensor:
    """Each row's column in the cheapest one-to-one (Hungarian) matching of `costs` [update, row, column]."""
    finite = costs.detach().nan_to_num(1e30, 1e30).cpu().numpy()
    return torch.stack([torch.from_numpy(linear_sum_assignment(matrix)[1]) for matrix in finite]).to(costs.device)


def squared_distances(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """[update, a, b] from [update, a, feature] and [update, b, feature]."""
    lengths = first.square().sum(-1)[:, :, None] + second.square().sum(-1)[:, None]
    return torch.baddbmm(lengths, first, second.mT, alpha=-2)


def matched(guesses: torch.Tensor, real: torch.Tensor) -> torch.Tensor:
    """The guesses, reordered so that each stands beside the real record that it is matched with."""
    if real.shape[1] == 1:
        return guesses
    updates = torch.arange(len(real), device=real.device)[:, None]
    return guesses[updates, assignment(squared_distances(real, guesses))]


def is_recovered(guesses: torch.Tensor, real: torch.Tensor, strangers: torch.Tensor) -> torch.Tensor:
    """Whether each guess [update, size, feature] is nearer to its record than to any stranger who differs from that."""
    centre = strangers.mean(dim=0)
    nearest = strangers[torch.cdist(guesses.flatten(0, 1) - centre, strangers - centre).argmin(dim=1)].view_as(real)
    is_nearer = (guesses - real).norm(dim=-1) < (guesses - nearest).norm(dim=-1)
    return is_nearer | (nearest == real).all(dim=-1)
