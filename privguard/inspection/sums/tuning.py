"""What fine-tuning changed is near a sum of the members' gradients: an adapter's B, a whole layer, an embedding's rows.

The candidates' gradients would not fit in memory together, so they wait in a temporary file and are solved by layer.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from torch import nn

from privguard.inspection.equations.coins import solve
from privguard.inspection.equations.systems import Equations, OuterTerms, StoredSums
from privguard.training.factors import Backward, factors, is_dense, is_transposed
from privguard.training.modules import trained_parameters
from privguard.training.precision import bears_bfloat16, frozen_in, has_bfloat16, products_in

_DIRECTIONS = 16  # of a whole layer's inputs, along which it changed most
_MOST_STORED = 2**32  # values in the temporary file. Past that, an even sample of each layer's outputs is read.
_LEAST_SAMPLE = 0.25
_MOST_SOLVED = 2**26  # values at once
_HEADS = ("lm_head", "embed_out")  # of language models, which are given only the tokens that are scored
_LEAST_KEPT = 0.7  # of the squared norms of its rank-one terms, by the product of a plain adapter's B and A
_RIDGE = 0.03
_DAMPING = 1e-3
_SPREAD = 2  # of the layers' scores, so that they weigh about as log-odds do
_MOVED = 10  # times as far as the rows that no candidate reads
_LEAST_MOVED = 0.3  # of the rows that candidates read, if only the members' moved
_USUAL_TOKENS = 50  # of a record, for a guess at the work
_SUREST = 5  # in log-odds, of one token


class Piece(NamedTuple):
    rows: torch.Tensor  # the indices of its records
    run: Backward


@dataclass(frozen=True, eq=False)
class _Change:
    """One layer's, as `values` [output, direction] for some of its outputs and some directions of its inputs."""

    layer: Any
    outputs: slice
    directions: torch.Tensor | None  # [input, direction]; None for all
    values: torch.Tensor

    @classmethod
    def of(cls, layer: Any, start: torch.Tensor | None, step: int) -> "_Change":
        change = layer.weight.detach() - (0 if start is None else start.to(layer.weight))
        change = (change.T if is_transposed(layer) else change)[::step]
        if start is None or change.shape[1] <= _DIRECTIONS:
            return cls(layer, slice(None, None, step), None, change.cpu())
        directions = torch.linalg.eigh(change.T @ change).eigenvectors[:, -_DIRECTIONS:]
        return cls(layer, slice(None, None, step), directions, (change @ directions).cpu())

    def pulls(self, inputs: torch.Tensor, errors: torch.Tensor) -> torch.Tensor:
        """[record, value]"""
        inputs = inputs.float() if self.directions is None else inputs.float() @ self.directions
        return -(errors[..., self.outputs].float().flatten(1, -2).mT @ inputs.flatten(1, -2)).flatten(1)


def read_tuning(
    module: nn.Module,
    start: Mapping[str, torch.Tensor],
    pieces: Sequence[Piece],
    share: float,
    heads: Collection[nn.Module] = (),
) -> StoredSums:
    """`start` has the public weights by the module's names. The `pieces` cover all the candidates.

    The caller reads the `heads`.
    """
    module.eval()
    start = {name: weight.detach() for name, weight in start.items()}
    records = sum(len(piece.rows) for piece in pieces)
    trained = {layer: name for name, layer in module.named_modules() if _is_trained(layer) and "lora_A" not in name}
    starts = {layer: _start_of(name, start) for layer, name in trained.items()}
    dense = _by_token([layer for layer in trained if is_dense(layer)], trained, starts, pieces[0])
    tables = [layer for layer in trained if isinstance(layer, nn.Embedding) and starts[layer] is not None]
    table = max(tables, key=lambda layer: layer.num_embeddings, default=None)
    step = math.ceil(records * sum(_values(layer, starts[layer]) for layer in dense) / _MOST_STORED)
    if not dense:
        return StoredSums(unread="no attack reads the layers that were tuned")
    changes = [_Change.of(layer, starts[layer], step) for layer in dense]
    with TemporaryFile() as file:
        with _halfway(dense, starts):
            tokens = _store(file, module, changes, table, pieces)
        scores = np.sum(list(_solved(file, changes, records)), axis=0)
    scores = _SPREAD * scores / (np.std(scores) or 1)
    if table is not None:
        scores = scores + _by_rows(table.weight.detach().cpu(), start[f"{trained[table]}.weight"].cpu(), tokens, share)
    work = 4.0 * sum(map(torch.numel, module.parameters())) * records * _USUAL_TOKENS
    return StoredSums(unread=_unread(module, dense, heads, starts, step), scores=scores, work=work)


def _start_of(name: str, start: Mapping[str, torch.Tensor]) -> torch.Tensor | None:
    """None if it is unknown, or is that of a B which started at zero."""
    weight = start.get(f"{name}.weight")
    return None if weight is None or ("lora_B" in name and not weight.any()) else weight


def starts_plainly(adapter: Any) -> bool:
    """Whether PEFT's configuration draws A at random and sets B to zero."""
    return adapter.init_lora_weights in (True, "gaussian")


def _is_plain_adapter(module: nn.Module) -> bool:
    """One that PEFT converted from PiSSA says that it is. Its halves then cancel, where a random A's rows do not."""
    adapters = [one for layer in module.modules() for one in getattr(layer, "peft_config", {}).values()]
    weights = {name: weight.detach().flatten(1) for name, weight in module.named_parameters() if weight.ndim > 1}
    pairs = [(weights[name], weights[name.replace("lora_B", "lora_A")]) for name in weights if "lora_B" in name]
    overlaps = [(b.T @ b) * (a @ a.T) for b, a in pairs if b.any() and b.shape[1] == len(a)]
    kept = [float(overlap.sum() / overlap.trace()) for overlap in overlaps]
    return all(map(starts_plainly, adapters)) and not (kept and np.median(kept) < _LEAST_KEPT)


def _is_trained(layer: nn.Module) -> bool:
    weight = layer._parameters.get("weight")
    return weight is not None and weight.requires_grad


def _values(layer: Any, start: torch.Tensor | None) -> int:
    outputs, inputs = layer.weight.shape[:: -1 if is_transposed(layer) else 1]
    return int(outputs * (inputs if start is None else min(inputs, _DIRECTIONS)))


def _by_token(
    layers: list[nn.Module], names: Mapping[nn.Module, str], starts: Mapping[nn.Module, Any], piece: Piece
) -> list[nn.Module]:
    """Those that take each record's tokens or patches side by side, and whose start is known. A head does not."""
    found = factors(layers, piece.run)
    return [
        layer
        for layer, (inputs, _) in found.items()
        if inputs.ndim > 2 and len(inputs) == len(piece.rows) and not _is_head(names[layer])
        if starts[layer] is not None or "lora_B" in names[layer]
    ]


def _is_head(name: str) -> bool:
    return any(head in name for head in _HEADS)


def _unread(
    module: nn.Module, dense: list[nn.Module], heads: Collection[nn.Module], starts: Mapping[nn.Module, Any], step: int
) -> str | None:
    if not _is_plain_adapter(module):
        return "its adapter did not start as a plain LoRA does, so the joint attack may have missed what it learned"
    if any(starts[layer] is not None for layer in dense):
        return "some of its layers were trained whole, and the joint attack reads only the largest part of their change"
    read = {weight for layer in (*dense, *heads) for weight in layer.parameters()}
    others = [name for name, one in trained_parameters(module).items() if one not in read and "lora_A" not in name]
    if others:
        return f"no attack reads all that it learned outside its adapter's dense layers, as in {others[0]}"
    return "it has too many weights to read for so many records" if step > 1 / _LEAST_SAMPLE else None


@contextmanager
def _halfway(layers: list[Any], starts: Mapping[nn.Module, Any]) -> Iterator[None]:
    """The gradients there are the likest to those that added up to the change."""
    trained = [layer.weight.data for layer in layers]
    for layer in layers:
        layer.weight.data = (layer.weight.data + (0 if starts[layer] is None else starts[layer].to(layer.weight))) / 2
    try:
        yield
    finally:
        for layer, data in zip(layers, trained, strict=True):
            layer.weight.data = data


def _store(
    file: IO[bytes], module: nn.Module, changes: list[_Change], table: nn.Module | None, pieces: Sequence[Piece]
) -> dict[int, np.ndarray]:
    """Write each record's pulls as one row of bfloat16, and give the rows of the `table` that each record trains."""
    device = changes[0].layer.weight.device
    layers = [*(change.layer for change in changes), *([] if table is None else [table])]
    tokens = {}
    bfloat16 = has_bfloat16(device) and bears_bfloat16(module, pieces[-1].run)
    with frozen_in(bfloat16, module):
        for piece in pieces:
            with products_in(bfloat16, device):
                found = factors(layers, piece.run)
            pulls = torch.cat([change.pulls(*found[change.layer]) for change in changes], dim=1)
            for row, own in zip(piece.rows.tolist(), pulls.bfloat16().view(torch.int16).cpu().numpy(), strict=True):
                file.seek(row * own.nbytes)
                file.write(own)
            if table in found:
                for row, ids, errors in zip(piece.rows.tolist(), *found[table], strict=True):
                    tokens[row] = ids[errors.any(dim=-1)].unique().cpu().numpy()
    return tokens


def _solved(file: IO[bytes], changes: list[_Change], records: int) -> Iterator[np.ndarray]:
    """The scores [record] from each layer, or from each part of a large one."""
    width, offset = sum(change.values.numel() for change in changes), 0
    for change in changes:
        for values in change.values.split(max(_MOST_SOLVED // records // change.values.shape[1], 1)):
            stored = np.empty((records, values.numel()), np.int16)
            for row, own in enumerate(stored):
                file.seek(own.itemsize * (row * width + offset))
                file.readinto(own)  # type: ignore[attr-defined]
            offset += values.numel()
            pulls = torch.from_numpy(stored).view(torch.bfloat16).float().view(records, *values.shape)
            yield solve(_equations(pulls, values)).refined


def _equations(pulls: torch.Tensor, values: torch.Tensor) -> Equations:
    """Each weight's pulls are scaled as Adam scales them. The directions are whitened, since a few dominate."""
    pulls /= torch.linalg.vector_norm(pulls, dim=0) + 1e-30
    flat = pulls.flatten(0, 1)
    energies, axes = torch.linalg.eigh(flat.T @ flat)
    whitener = axes * (energies.clamp(min=0) + _DAMPING * energies.mean() + 1e-30).rsqrt()
    for part in flat.split(2**16):
        part.copy_(part @ whitener)
    terms = nn.functional.normalize(pulls.flatten(1), out=pulls.flatten(1)).numpy()
    ones = np.ones((len(terms), 1), np.float32)
    return Equations(
        OuterTerms([(terms, ones)]), (values @ whitener).flatten().double().numpy(), "proportional", _RIDGE, 0.5
    )


def _by_rows(trained: torch.Tensor, start: torch.Tensor, tokens: dict[int, np.ndarray], share: float) -> np.ndarray:
    """Log-odds [record]. A row that only decayed is no member's, and one that moved is some holder's."""
    decay = ((trained * start).sum(dim=1) / start.square().sum(dim=1).clamp(min=1e-30)).median()
    moves = (trained - decay * start).norm(dim=1).numpy()
    each = [tokens[row] for row in sorted(tokens)]
    holders = np.bincount(np.concatenate([np.zeros(0, int), *each]), minlength=len(moves))
    has_moved = moves > _MOVED * np.median(moves[holders == 0]) if not holders.all() else np.ones(len(moves), bool)
    if not each or has_moved[holders > 0].mean() < _LEAST_MOVED:  # a head that shares them moves them all alike
        return np.zeros(1)
    by_another = 1 - (1 - share) ** np.maximum(holders - 1, 0)
    odds = np.where(has_moved, -np.log(np.maximum(by_another, np.exp(-_SUREST))), -_SUREST)
    return np.array([odds[own].sum() for own in each])
