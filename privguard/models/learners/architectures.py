"""The built-in networks. None mixes records within a batch or works in place, so all train under DP-SGD."""

import math
from itertools import pairwise

import torch
from torch import nn

from privguard.errors import InputError

Shape = tuple[int, ...]


def logistic(shape: Shape, classes: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Dropout(0), nn.Linear(math.prod(shape), classes))


def mlp(shape: Shape, classes: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Flatten(), *_dense_head(math.prod(shape), hidden, classes))


def cnn(shape: Shape, classes: int, hidden: int) -> nn.Module:
    """Strided convolutions down to 8 x 8 or less, a max-pool, and one hidden layer."""
    channels, rows, columns = _image_shape("cnn", shape)
    stride = 2 if max(rows, columns) > 16 else 1
    layers: list[nn.Module] = [nn.Conv2d(channels, 16, 5, stride, 2), nn.ReLU()]
    channels, rows, columns = 16, math.ceil(rows / stride), math.ceil(columns / stride)
    while channels == 16 or max(rows, columns) > 8:
        stride, wider = 2 if max(rows, columns) > 8 else 1, min(2 * channels, 64)
        layers += [nn.Conv2d(channels, wider, 3, stride, 1), nn.ReLU()]
        channels, rows, columns = wider, math.ceil(rows / stride), math.ceil(columns / stride)
    features = channels * math.ceil(rows / 2) * math.ceil(columns / 2)
    layers += [nn.MaxPool2d(2, ceil_mode=True), nn.Flatten(), *_dense_head(features, hidden, classes)]
    return nn.Sequential(*layers)


def tanh_cnn(shape: Shape, classes: int, hidden: int) -> nn.Module:
    """Tramèr and Boneh's (2021) network for DP-SGD on 28 x 28 images."""
    if _image_shape("tanh-cnn", shape)[1:] != (28, 28):
        raise InputError("The tanh-cnn model takes images of 28 x 28. Use cnn.")
    first = nn.Conv2d(shape[0], 16, 8, 2, 2), nn.Tanh(), nn.MaxPool2d(2, 1)
    second = nn.Conv2d(16, 32, 4, 2), nn.Tanh(), nn.MaxPool2d(2, 1)
    head = nn.Flatten(), nn.Linear(512, 32), nn.Tanh(), nn.Dropout(0), nn.Linear(32, classes)
    return nn.Sequential(*first, *second, *head)


def lenet(shape: Shape, classes: int, hidden: int) -> nn.Module:
    """The layers of the network that Salem et al. (2020) update on MNIST."""
    if _image_shape("lenet", shape)[1:] != (28, 28):
        raise InputError("The lenet model takes images of 28 x 28. Use cnn.")
    first = nn.Conv2d(shape[0], 10, 5), nn.MaxPool2d(2), nn.ReLU()
    second = nn.Conv2d(10, 20, 5), nn.MaxPool2d(2), nn.ReLU()
    return nn.Sequential(*first, *second, nn.Flatten(), *_dense_head(320, 50, classes))


def lenet_dropout(shape: Shape, classes: int, hidden: int) -> nn.Module:
    """The same as their code has it: with standardised pixels, and with dropout on channels and on hidden units."""
    layers = list(lenet(shape, classes, hidden).children())
    layers[-2] = nn.Dropout(0.5)
    layers.insert(4, nn.Dropout2d(0.5))
    return nn.Sequential(_MnistScale(), *layers)


class _MnistScale(nn.Module):
    """By the published mean and deviation of MNIST's pixels."""

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return (pixels - 0.1307) / 0.3081


def resnet(shape: Shape, classes: int, hidden: int) -> nn.Module:
    """ResNet-20 for CIFAR (He et al. 2016), with GroupNorm in place of BatchNorm."""
    from torchvision.models.resnet import conv3x3  # slow to import, and only this model needs it

    layers: list[nn.Module] = [conv3x3(_image_shape("resnet", shape)[0], 16), _norm(16), nn.ReLU()]
    widths = [16, 16, 16, 16, 32, 32, 32, 64, 64, 64]
    layers += [_Residual(narrow, wide) for narrow, wide in pairwise(widths)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0), nn.Linear(64, classes))


class _Residual(nn.Module):
    """The layers of torchvision's BasicBlock, with nothing done in place."""

    def __init__(self, narrow: int, wide: int) -> None:
        from torchvision.models.resnet import BasicBlock, conv1x1

        super().__init__()
        block = BasicBlock(narrow, wide, stride=wide // narrow, norm_layer=_norm)
        self.body = nn.Sequential(block.conv1, block.bn1, nn.ReLU(), block.conv2, block.bn2)
        self.shortcut = nn.Identity() if narrow == wide else nn.Sequential(conv1x1(narrow, wide, 2), _norm(wide))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.body(inputs) + self.shortcut(inputs))


def _norm(channels: int) -> nn.Module:
    return nn.GroupNorm(8, channels)


def _dense_head(features: int, hidden: int, classes: int) -> list[nn.Module]:
    return [nn.Linear(features, hidden), nn.ReLU(), nn.Dropout(0), nn.Linear(hidden, classes)]


def _image_shape(model: str, shape: Shape) -> Shape:
    if len(shape) != 3:
        raise InputError(f"The {model} model takes images, and these records are not. Use mlp, forest or boosting.")
    return shape
