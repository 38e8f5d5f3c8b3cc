"""One gradient for each record, from any module.

The module is only ever given a batch of one record. However it reshapes, reorders or shares its layers, a row is
then one record's whole gradient and owes nothing to another record. Hooks on layers cannot promise that: they
take the rows of each layer's input for records, whatever they are.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import compress

import torch
from torch import nn
from torch.func import functional_call, grad_and_value, vmap

from privguard.errors import InputError
from privguard.training.dp.recurrent import unrolled_layers
from privguard.training.modules import trained_parameters

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""From one record's outputs [1, output] and targets [1, ...] to a scalar."""

Watched = tuple[bool, ...]
"""Which weights, by whether they require a gradient."""

TRAINED, FROZEN = (True,), (False,)


def _stored(module: nn.Module, watched: Watched) -> dict[str, torch.Tensor]:
    weights = {name: weight for name, weight in module.named_parameters() if weight.requires_grad in watched}
    return weights | dict(module.named_buffers())


class Writes:
    """Notes of which weights and buffers a module wrote to. They stay on its device until `refuse` reads them."""

    def __init__(self, module: nn.Module, watched: Watched) -> None:
        self._module = module
        self._watched = watched
        self._flags: dict[str, torch.Tensor] = {}

    @contextmanager
    def noting(self) -> Iterator[None]:
        stored = _stored(self._module, self._watched)
        lazy = {name for name, tensor in stored.items() if nn.parameter.is_lazy(tensor)}
        before = {name: tensor.detach().clone() for name, tensor in stored.items() if name not in lazy}
        yield
        for name, tensor in _stored(self._module, self._watched).items():
            if name in lazy:
                continue
            if name not in before or before[name].shape != tensor.shape:
                raise _recording(name)
            self._flags[name] = (tensor.detach() != before[name]).any() | self._flags.get(name, False)

    def refuse(self) -> None:
        """Refuse the module if it wrote anything, since no noise would cover that. It waits for a GPU once."""
        flags = list(self._flags.values())
        differs = torch.stack([flag.to(flags[0].device) for flag in flags]).tolist() if flags else []
        if written := next(compress(self._flags, differs), None):
            raise _recording(written)


def _recording(name: str) -> InputError:
    return InputError(
        f"DP-SGD cannot train this module: its '{name}' records the data unprotected. "
        "Let forward() read its weights and buffers without changing them."
    )


@contextmanager
def read_only(module: nn.Module, watched: Watched = (*TRAINED, *FROZEN)) -> Iterator[None]:
    """Refuse the module if it writes to a weight or a buffer.

    Copying the frozen weights can cost more than a step, so a trainer watches those once, around all of its steps.
    """
    writes = Writes(module, watched)
    with writes.noting():
        yield
    writes.refuse()


@contextmanager
def _forgetting(module: nn.Module) -> Iterator[None]:
    """Undo assignments to the layers' attributes, so that one record leaves nothing there for the next."""
    attributes = [(vars(layer), vars(layer).copy()) for layer in module.modules()]
    try:
        yield
    finally:
        for current, original in attributes:
            current.clear()
            current.update(original)


class RecordGradients:
    """Runs the records side by side with `vmap`, or in turn if the module does what `vmap` cannot follow.

    On a GPU no call waits to see whether the module wrote to itself, so a trainer must end with `writes.refuse`.
    """

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self.parameters = trained_parameters(module)
        self._unrolled = unrolled_layers(module)
        self._vectorizes = True
        self.writes = Writes(module, TRAINED)

    def __call__(self, inputs: torch.Tensor, targets: torch.Tensor, loss: Loss) -> list[torch.Tensor]:
        """For each of `parameters`, its gradients [record, ...]."""
        if not len(inputs):  # many modules cannot take an empty batch
            return [parameter.new_zeros(0, *parameter.shape) for parameter in self.parameters.values()]
        with self.writes.noting(), torch.enable_grad():
            gradients = self._side_by_side(inputs, targets, loss) if self._vectorizes else None
            if gradients is None:
                self._vectorizes = False
                gradients = self._in_turn(inputs, targets, loss)
        if not inputs.is_cuda:
            self.writes.refuse()
        # No factor scales NaN down, so one such record would show in every weight.
        return [rows.nan_to_num(0, 0, 0) if rows.is_cuda or not rows.sum().isfinite() else rows for rows in gradients]

    def _side_by_side(self, inputs: torch.Tensor, targets: torch.Tensor, loss: Loss) -> list[torch.Tensor] | None:
        # Left to find tied weights itself, functional_call does not restore a layer that has two names.
        position = {parameter: index for index, parameter in enumerate(self.parameters.values())}
        places = {
            name: position[parameter]
            for prefix, layer in self._module.named_modules()
            for name, parameter in layer.named_parameters(prefix, recurse=False, remove_duplicate=False)
            if parameter.requires_grad
        }

        def record_loss(weights: list[torch.Tensor], record: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
            placed = {name: weights[index] for name, index in places.items()}
            outputs = functional_call(self._module, placed, record[None].clone(), tie_weights=False)
            return loss(outputs.reshape(1, -1), target[None])

        differentiate = vmap(grad_and_value(record_loss), in_dims=(None, 0, 0), randomness="different")
        weights = [parameter.detach() for parameter in self.parameters.values()]
        # vmap refuses branches on the data, and some layers. A fault of the module's own recurs in `_in_turn`.
        try:
            with _forgetting(self._module), warnings.catch_warnings(action="ignore"):
                for layer, forward in self._unrolled.items():
                    vars(layer)["forward"] = forward
                gradients, losses = differentiate(weights, inputs, targets)
        except torch.OutOfMemoryError:  # fewer records at a time are still far faster than one
            raise
        except Exception:
            return None
        return None if losses.requires_grad else gradients  # a weight was reached by another way, such as a plain list

    def _in_turn(self, inputs: torch.Tensor, targets: torch.Tensor, loss: Loss) -> list[torch.Tensor]:
        parameters = list(self.parameters.values())
        gradients = [parameter.new_zeros(len(inputs), *parameter.shape) for parameter in parameters]
        for index, (record, target) in enumerate(zip(inputs, targets, strict=True)):
            with _forgetting(self._module):
                value = loss(self._module(record[None].clone()).reshape(1, -1), target[None])
                if not value.requires_grad:  # this record met no trained weight
                    continue
                parts = torch.autograd.grad(value, parameters, materialize_grads=True)
            for rows, part in zip(gradients, parts, strict=True):
                rows[index] = part.to_dense()
        return gradients
