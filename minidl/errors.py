"""The longer messages about wrong input. They are kept here so that the layers read as their maths."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .backend import Array, to_numpy
from .devices import device_of


def raw_pixels(x: Array, name: str = "x") -> TypeError:
    values = set(np.unique(to_numpy(x)).tolist())
    if values == {0, 1}:
        advice = f"it holds only 0 and 1, so use {name}.astype(int)"
    elif values == {0, 255} and name == "y":
        advice = "it holds only 0 and 255, so for a mask use (y > 0).astype(int)"
    elif name == "y":
        advice = f"it runs to {max(values, default=0)}. Class numbers need y.astype(int), and a picture y / 255"
    else:
        advice = "divide by 255 first, as in x.astype('float32') / 255. Bytes to look up need x.astype(int)"
    return TypeError(f"{name} is uint8, which could be raw pixels: {advice}")


def require_images(x: Array) -> None:
    if x.ndim != 4:
        hint = "; a signal (N, C, L) is an image of one row, x[:, :, None]" if x.ndim == 3 else ""
        raise ValueError(f"expected images of shape (N, C, H, W), got shape {x.shape}{hint}")


def require_channels_first(x: Array) -> None:
    """For a batch of pictures, none of which is only one or three pixels wide."""
    if x.ndim == 4 and x.shape[3] in (1, 3) and min(x.shape[1:3]) > 3:
        raise ValueError(f"shape {x.shape} has the channels last: pass x.transpose(0, 3, 1, 2)")


def require_maps(x: Array) -> None:
    if x.ndim < 3:
        raise ValueError(f"expected images (N, C, H, W) or signals (N, C, L), got shape {x.shape}")


def require_channels(x: Array, channels: int) -> None:
    if x.ndim < 2 or x.shape[1] != channels:
        raise ValueError(f"expected shape (N, {channels}) or (N, {channels}, ...), got {x.shape}")


def wrong_device(x: Array, weight: Array) -> ValueError:
    here, there = device_of(x), device_of(weight)
    return ValueError(
        f'the input is on "{here}" but the parameters are on "{there}": use to_device(x, "{there}") or net.to("{here}")'
    )


def dy_elsewhere(dy: Array, y: Array) -> ValueError:
    return ValueError(f'dy is on "{device_of(dy)}" but the output was on "{device_of(y)}": use to_device')


def wrong_features(x: Array, features: int) -> ValueError:
    hint = "; put Flatten() before it" if x.ndim > 2 else ""
    return ValueError(f"expected input of shape (N, {features}), or with more axes between, got {x.shape}{hint}")


def wrong_channels(x_shape: Sequence[int], channels: int) -> ValueError:
    hint = "; for channels-last images use x.transpose(0, 3, 1, 2)" if x_shape[-1] == channels else ""
    return ValueError(f"expected {channels} input channel(s), got {x_shape[1]} in shape {x_shape}{hint}")


def wrong_size(window: Any, x_shape: Sequence[int]) -> ValueError:
    """For an input that has too few or too many axes for a window, or is too small for it."""
    rank = len(window.axes)
    if len(x_shape) != 2 + rank:
        axes = "H, W" if rank == 2 else "L" if rank == 1 else f"and {rank} more axes"
        kind = {3: "signals (N, C, L)", 5: "volumes (N, C, D, H, W)"}.get(len(x_shape))
        hint = f"; for {kind}, write kernel_size={window.kernel[-1:] * (len(x_shape) - 2)}" if kind else ""
        return ValueError(f"expected input of shape (N, C, {axes}), got shape {tuple(x_shape)}{hint}")
    kernel, size = ("x".join(map(str, sizes)) for sizes in (window.kernel, x_shape[2:]))
    return ValueError(
        f"the {kernel} kernel is larger than the {size} input, "
        f"with dilation {window.dilation} and padding {window.padding}"
    )


def wrong_padding(padding: Any, stride: Any) -> ValueError:
    if padding == "same":
        return ValueError(f'padding "same" needs stride 1, got stride {stride}')
    if isinstance(padding, str):
        return ValueError(
            f'padding must be a whole number, (h, w), "same" or "valid", got {padding!r}. It adds zeros: for other '
            'kinds, pad first, as with Pad(1, "reflect")'
        )
    return ValueError(
        f"padding is the same on both sides of an axis, got {padding!r}: for different sides, put a Pad layer "
        "first, with one (before, after) for each axis"
    )


def wrong_label(labels: Array, bad: Array, classes: int) -> ValueError:
    at = np.argwhere(bad)[0].tolist()
    index = ", ".join(map(str, at))
    return ValueError(f"labels must be whole numbers from 0 to {classes - 1}, got {labels[*at]} at index {index}")


def wrong_labels_shape(labels: Array, logits_shape: tuple[int, ...], ignore: int | None) -> ValueError:
    also, hint = "" if ignore is not None else f" or {logits_shape}", ""
    if len(logits_shape) > 2 and labels.shape in (logits_shape[:1], logits_shape[:-1]):
        hint = "; is a Flatten() missing?" if labels.ndim == 1 else f"; {classes_second(len(logits_shape))}"
    expected = (logits_shape[0], *logits_shape[2:])
    return ValueError(f"expected labels of shape {expected}{also}, got {labels.shape}{hint}")


def classes_second(ndim: int) -> str:
    return f"the classes must be along axis 1 of the logits, where Permute{0, ndim - 1, *range(1, ndim - 1)} puts them"


def no_gradient(layer: Any) -> TypeError:
    return TypeError(
        f"{type(layer).__name__} returned None from backward, so the layers before it cannot learn: "
        "return dx, or put those layers in Frozen"
    )


def blame(error: Exception, key: int | str, layer: Any) -> None:
    """Put the layer's place and name in front of the message."""
    error.args = (f"layer {key}, {type(layer).__name__ if layer.sublayers() else layer}: {error}",)
