"""The check, before DP-SGD, that one record moves the clipped sum by at most the clip norm.

Each record has one row of gradients, which is clipped. The bound therefore holds unless a record can change another's
row, or the module itself. Two copies of the module are shown batches that have one record in common, and must
agree on that record.
"""

from copy import deepcopy
from itertools import count

import torch
from torch import nn

from privguard.errors import InputError, blame
from privguard.training.dp.gradients import RecordGradients, read_only
from privguard.training.modules import dropout_layers, has_public_statistics, hold_statistics, seeded

_SEARCHED_RECORDS = 256  # for some that differ
_LEAST_BATCH = 5
_SHARED = 2  # the common record's row, with others before and after it
_TOLERANCE = 1e-4


def check_private(module: nn.Module, inputs: torch.Tensor) -> None:
    """Refuse a module for which clipping would not bound one record's influence. The module is left as it was.

    `inputs` are the records, of which a few are used. Give a module that has seen none yet: some layers set
    themselves from the first batch alone.
    """
    _check_layers(module)
    batches = _batches(inputs)
    with blame("DP-SGD cannot check this module"):
        copies = [_test_copy(module) for _ in batches]
        outputs = list(map(_layer_outputs, copies, batches))
    if _differ(outputs[0][""], outputs[1][""]):
        name = next(name for name, output in outputs[0].items() if _differ(output, outputs[1].get(name, output)))
        raise InputError(
            f"DP-SGD cannot train {_describe(module, name)}: one record's output depends on the rest of its batch, on "
            "earlier batches or on random numbers that are not torch's. Compute it from that record alone, "
            "and give attention and recurrent layers batch_first=True."
        )
    with blame("DP-SGD gives the module batches of one record, so keep that axis (no bare squeeze()). It failed"):
        gradients = list(map(_gradients, copies, batches))
    for name, gradient in gradients[0].items():
        if _differ(gradient, gradients[1][name]):
            raise InputError(
                f"DP-SGD cannot train '{name}': one record's gradient depends on other records. "
                "Keep nothing from one backward pass for the next."
            )


def _check_layers(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        pools = isinstance(layer, nn.modules.batchnorm._BatchNorm) or getattr(layer, "track_running_stats", False)
        if pools and not has_public_statistics(layer):
            raise InputError(
                f"DP-SGD cannot train {_describe(module, name)}: it mixes records or stores their raw statistics. "
                "Use GroupNorm or LayerNorm, or freeze it with the statistics of a public model."
            )
        if getattr(layer, "max_norm", None):
            raise InputError(
                f"DP-SGD cannot train {_describe(module, name)}: max_norm rewrites the rows that a record looks up. "
                "Leave max_norm out."
            )


def _describe(module: nn.Module, name: str) -> str:
    kind = type(module.get_submodule(name)).__name__
    return f"layer '{name}' ({kind})" if name else f"this module ({kind})"


def _batches(inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Copies of one record, and that record among others. Their length is that of no axis of a record."""
    distinct = inputs[:: max(1, len(inputs) // _SEARCHED_RECORDS)].unique(dim=0)
    record, others = distinct[-1], distinct[:-1]
    if not len(others):
        others = (distinct == 0).to(inputs.dtype)  # 0 and 1 serve as numbers and as token ids
    size = next(size for size in count(_LEAST_BATCH) if size not in record.shape)
    varied = others[torch.linspace(0, len(others) - 1, size).long()]
    varied[_SHARED] = record
    return record.expand_as(varied), varied


def _test_copy(module: nn.Module) -> nn.Module:
    """Without weights that are all zero, which hide the layers before them, and without dropout.

    Where records are routed, the mask that one meets depends on the others, though its distribution does not.
    """
    module = deepcopy(module)
    for layer in dropout_layers(module):
        layer.p = 0
    for part in module.modules():
        if isinstance(part, nn.MultiheadAttention | nn.RNNBase):
            part.dropout = 0
    with seeded(0, torch.device("cpu")), torch.no_grad():
        for parameter in module.parameters():
            if parameter.requires_grad and not nn.parameter.is_lazy(parameter) and not parameter.any():
                parameter.copy_(0.1 * torch.randn(parameter.shape))
    return module


def _layer_outputs(module: nn.Module, batch: torch.Tensor) -> dict[str, torch.Tensor]:
    """The common record's row of each layer's output, in the order of computing. The module's own name is ""."""
    names = {layer: name for name, layer in module.named_modules()}
    outputs = {}

    def keep(layer: nn.Module, _: object, output: object) -> None:
        output = output[0] if isinstance(output, tuple) else output
        if isinstance(output, torch.Tensor) and output.shape[:1] == batch.shape[:1]:
            outputs[names[layer]] = output[_SHARED].clone()

    with seeded(0, batch.device), torch.no_grad(), read_only(module):
        served = module.eval()(batch.clone())[_SHARED]
        hold_statistics(module.train())
        module(batch.clone())
        hooks = [layer.register_forward_hook(keep) for layer in names]
        module(batch.clone())
    for hook in hooks:
        hook.remove()
    return outputs | {"": torch.stack([outputs[""], served])}  # calibration reads what the module serves


def _gradients(module: nn.Module, batch: torch.Tensor) -> dict[str, torch.Tensor]:
    """The common record's gradient as training finds it, by parameter, for a loss in which every class counts."""

    def loss(outputs: torch.Tensor, phase: torch.Tensor) -> torch.Tensor:
        return (outputs * (torch.arange(outputs.shape[1], device=batch.device) + phase).cos()).sum()

    differentiate = RecordGradients(module)
    with seeded(0, batch.device), read_only(module):
        gradients = differentiate(batch, torch.arange(len(batch), device=batch.device), loss)
    return {name: rows[_SHARED].clone() for name, rows in zip(differentiate.parameters, gradients, strict=True)}


def _differ(first: torch.Tensor, second: torch.Tensor) -> bool:
    if first.shape != second.shape:
        return True
    first, second = (values.double().nan_to_num(0, 0, 0) for values in (first, second))
    return bool((first - second).norm() > _TOLERANCE * first.norm())
