"""What a trainer is given besides the recipe."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch

from privguard.data.dataset import Features
from privguard.data.texts import PADDING, is_padded
from privguard.errors import InputError
from privguard.tasks import Differentiable, Task

Advance = Callable[[float], None]
"""Told how many models' worth of training has just been done."""

CPU = torch.device("cpu")
_GPU_BYTES = 2**29  # that a piece for a CPU may take
_MADE_UP_TOKENS = 16


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.lower().partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdigit()):
        raise InputError(f"Unknown device '{name}'. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and not (torch.cuda.is_available() and int(index or 0) < torch.cuda.device_count()):
        raise InputError(f"Device '{name}' was asked for, but torch finds no such CUDA GPU. Use --device cpu.")
    return torch.device(name.lower())


def free_gpu_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0


def room_on(device: torch.device) -> int:
    """How many times as large a piece of work may be there as on a CPU."""
    return max(free_gpu_bytes(device) // _GPU_BYTES, 1)


@dataclass(frozen=True, eq=False)
class Corpus:
    """Every record, encoded for the model. Networks' tensors move to the device once and stay there."""

    features: Features
    labels: np.ndarray
    task: Task
    validation: np.ndarray  # indices of records that no model trains on, for early stopping
    device: torch.device
    aside: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # indices that an attacker knows are outside
    groups: np.ndarray | None = None  # [record], a number for each person

    @property
    def network_task(self) -> Differentiable:
        return self.task.require(Differentiable)

    @cached_property
    def x(self) -> torch.Tensor:
        is_kept = self.features.dtype in (np.int64, np.uint8)  # an embedding's indices, or a pretrained model's pixels
        kind = self.features.dtype if is_kept else np.float32
        return torch.from_numpy(np.require(self.features, kind, ["C", "W"])).to(self.device)

    @cached_property
    def y(self) -> torch.Tensor:
        labels = torch.tensor(self.labels, device=self.device)
        return labels.float() if labels.is_floating_point() else labels

    def made_up(self) -> "Corpus":
        """Two records of ones, to try a model on where no real record may have a say. Nor does the longest text."""
        inputs = np.ones((2, *self.features.shape[1:]), self.features.dtype)
        if is_padded(self.features):
            inputs = np.array([[1] * _MADE_UP_TOKENS + [PADDING]] * 2, np.int64)
        nobody = np.zeros(0, int)
        return Corpus(inputs, np.zeros((2, *self.labels.shape[1:]), self.labels.dtype), self.task, nobody, self.device)


@dataclass(frozen=True, eq=False)
class Job:
    """One model to train. With no seed, its randomness comes from the system and is never kept."""

    members: np.ndarray  # indices of its training records
    seed: int | None
    persons: np.ndarray | None = None  # [member], for a plan that samples those

    def rng(self, purpose: str) -> np.random.Generator:
        """Each purpose has a stream of its own, so a model does not depend on those trained beside it."""
        return np.random.default_rng(None if self.seed is None else [self.seed, *purpose.encode()])

    def torch_seed(self, purpose: str) -> int:
        return int(self.rng(purpose).integers(2**31))

    def generator(self, purpose: str, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(self.torch_seed(purpose))
