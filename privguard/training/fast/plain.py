"""What every fast path asks of a module, since it computes from the layers' weights and not by their code."""

from torch import nn


def is_plain_sequence(module: nn.Module) -> bool:
    """Whether it is a Sequential that does just what its layers' types say.

    That rules out hooks, a replaced forward(), a missing bias, and a weight that is frozen, shared or extra.
    """
    if type(module) is not nn.Sequential or any(map(is_altered, module.modules())):
        return False
    weighted = [layer for layer in module if isinstance(layer, nn.Linear | nn.Conv2d)]
    expected = [id(parameter) for layer in weighted for parameter in (layer.weight, layer.bias)]
    parameters = list(module.parameters())
    return list(map(id, parameters)) == expected and all(parameter.requires_grad for parameter in parameters)


def is_altered(layer: nn.Module) -> bool:
    hooks = (layer._forward_hooks, layer._forward_pre_hooks, layer._backward_hooks, layer._backward_pre_hooks)
    return any(hooks) or "forward" in vars(layer)


def flattens_records(layer: nn.Module) -> bool:
    """Whether it makes one vector of each record."""
    return type(layer) is nn.Flatten and (layer.start_dim, layer.end_dim) == (1, -1)
