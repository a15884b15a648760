"""A net's twin in PyTorch, with the same weights, as a PyTorch user would write it."""

import functools
import operator

import torch
from torch import nn
from zoo import Swish

import minidl as dl

torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
SIMPLE = {
    dl.GELU: nn.GELU,
    dl.Flatten: nn.Flatten,
    dl.Tanh: nn.Tanh,
    dl.Sigmoid: nn.Sigmoid,
    dl.SiLU: nn.SiLU,
    Swish: nn.SiLU,
}


class Joined(nn.Module):
    def __init__(self, join, *branches):
        super().__init__()
        self.join, self.branches = join, nn.ModuleList(branches)

    def forward(self, x):
        return self.join([branch(x) for branch in self.branches])


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Scale(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(features))

    def forward(self, x):
        return x * self.weight.view(-1, *[1] * (x.ndim - 2))


def of_input(function):
    return Joined(lambda outputs: function(*outputs), nn.Identity())


def _twin(layer, x):
    """``x`` is a sample of its input."""

    def by_rank(name):
        return getattr(nn, f"{name}{max(x.ndim - 2, 1)}d")

    match layer:
        case dl.Sequential():
            members = []
            for member in layer:
                members.append(_twin(member, x))
                x = member(x)
            return nn.Sequential(*members)
        case dl.Frozen():
            return _twin(layer.layer, x).requires_grad_(False)
        case dl.Residual():
            branches = _twin(layer.body, x), nn.Identity() if layer.shortcut is None else _twin(layer.shortcut, x)
            if isinstance(layer, dl.ResNetBlock):
                return Joined(lambda pair: operator.iadd(*pair).relu_(), *branches)
            return Joined(lambda pair: operator.add(*pair), *branches)
        case dl.Concat():
            return Joined(lambda outputs: torch.cat(outputs, 1), *(_twin(each, x) for each in layer.branches))
        case dl.Product():
            return Joined(
                functools.partial(functools.reduce, operator.mul), *(_twin(each, x) for each in layer.branches)
            )
        case dl.Conv() | dl.ConvTranspose():
            kind = by_rank("Conv" if isinstance(layer, dl.Conv) else "ConvTranspose")
            sizes = layer.in_channels, layer.out_channels, layer.kernel_size, layer.stride, layer.padding
            return kind(*sizes, groups=layer.groups, bias=bool(layer.bias))
        case dl.Affine():
            return nn.Linear(layer.in_features, layer.out_features, bias=bool(layer.bias))
        case dl.Embedding():
            return nn.Embedding(layer.count, layer.features)
        case dl.BatchNorm():
            return by_rank("BatchNorm")(layer.features, layer.eps, layer.momentum)
        case dl.GroupNorm():
            return nn.GroupNorm(layer.groups, layer.features)
        case dl.LayerNorm():
            return (ChannelNorm if layer.axis == 1 else nn.LayerNorm)(layer.features, layer.eps)
        case dl.Scale():
            return Scale(layer.features)
        case dl.MaxPool() | dl.AvgPool():
            return by_rank(type(layer).__name__)(layer.kernel_size, layer.stride, layer.padding)
        case dl.GlobalAvgPool():
            return nn.Sequential(by_rank("AdaptiveAvgPool")(1), nn.Flatten())
        case dl.Pad(mode="reflect"):
            return by_rank("ReflectionPad")(layer.padding)
        case dl.Upsample(mode="nearest"):
            return nn.Upsample(scale_factor=layer.scale)
        case dl.Permute():
            return of_input(lambda x: x.permute(layer.axes))
        case dl.Dropout():
            return nn.Dropout(layer.p)
        case dl.ReLU():
            return nn.ReLU(inplace=True)
        case dl.LeakyReLU():
            return nn.LeakyReLU(layer.slope, inplace=True)
    return nn.Unflatten(1, layer(x).shape[1:]) if type(layer) is dl.Reshape else SIMPLE[type(layer)]()


def twin(net, x):
    model = _twin(net, x[:1])
    names = [name for name in model.state_dict() if "num_batches" not in name]  # in the same order as ours
    model.load_state_dict(dict(zip(names, map(torch.from_numpy, net.state_dict().values()), strict=True)))
    return model


def channels_last(model, *arrays):
    """PyTorch has that order for images and for volumes."""
    order = {4: torch.channels_last, 5: torch.channels_last_3d}.get(arrays[0].ndim)
    if order is None:
        return model, *arrays
    return model.to(memory_format=order), *(
        a.to(memory_format=order) if a.ndim == arrays[0].ndim else a for a in arrays
    )
