"""Pictures of a run. Each function returns a matplotlib ``Figure``, and saves it if given a ``path``."""

import functools
import io
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .backend import Array, to_numpy
from .classes import matched, output_names
from .data.dataset import Dataset
from .errors import require_channels_first
from .layers import Conv, ConvTranspose, Layer
from .losses import softmax
from .storage.files import PathLike
from .targets import check_labels
from .training.inference import predict
from .training.metrics import Record, labelled

MOST_PICTURES = 1024


def curves(runs: Sequence[Record] | Mapping[str, Sequence[Record]], path: PathLike | None = None) -> Any:
    """Loss, accuracy and any metric against epoch, for the records of one run or for several runs by name."""
    named = runs if isinstance(runs, Mapping) else {"": runs}
    if not named or not all(named.values()):
        raise ValueError("there are no epochs to plot")
    fields = [
        f for f in ("loss", "accuracy", "metric") if any(getattr(run[0], f) is not None for run in named.values())
    ]
    figure = new_figure(5 * len(fields), 3.6)
    for axes, field in zip(figure.subplots(1, len(fields), squeeze=False)[0], fields):
        for i, (name, run) in enumerate(named.items()):
            for prefix, part, style in ("", "training", ".-"), ("val_", "held out", "x--"):
                points = [(r.epoch, value) for r in run if (value := getattr(r, prefix + field)) is not None]
                if points:
                    axes.plot(*zip(*points), style, color=f"C{i}", label=_escaped(f"{name} {part}".strip()))
        axes.set(xlabel="epoch", ylabel=field)
        axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        if field == "accuracy":
            axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%" if 0 <= round(value, 9) <= 1 else "")
        axes.grid(alpha=0.3)
    axes.legend()
    return _finish(figure, path)


def confusion(net: Layer, dataset: Dataset, path: PathLike | None = None, *, mistakes: int = 24) -> Any:
    """How often each class is taken for each other, beside the images that the net gets most confidently wrong."""
    dataset = matched(labelled(dataset), output_names(net))
    probabilities = softmax(predict(net, dataset))
    labels = np.concatenate(
        [to_numpy(y) for _, y in dataset.batches(64)] if dataset.makes_targets else [to_numpy(dataset.y)]
    )
    if probabilities.ndim != 2:
        raise ValueError(f"confusion needs one class for each sample, but the outputs have shape {probabilities.shape}")
    check_labels(labels, probabilities.shape)
    truth, guess = labels.astype(int) if labels.ndim == 1 else labels.argmax(axis=1), probabilities.argmax(axis=1)
    count, given = probabilities.shape[1], dataset.classes or output_names(net)
    names = [_escaped(given[i] if i < len(given) else str(i)) for i in range(count)]
    matrix = np.bincount(truth * count + guess, minlength=count**2).reshape(count, count)
    wrong = np.flatnonzero(truth != guess) if len(dataset.input_shape) == 4 else np.array([], int)
    worst = wrong[np.argsort(probabilities[wrong, truth[wrong]])][:mistakes]

    figure = new_figure(12 if len(worst) else 6, 5.5)
    panels = figure.subfigures(1, 2 if len(worst) else 1, squeeze=False)[0]
    axes = panels[0].subplots()
    shades = np.log1p(matrix)  # or the diagonal would drown the mistakes
    axes.imshow(shades, cmap="Blues")
    axes.set(xlabel="predicted", ylabel="true", title=f"accuracy {np.mean(truth == guess):.2%}")
    if count <= 50:
        size = min(10, 150 / count)
        axes.set_xticks(range(count), names, fontsize=size, rotation=90 * (max(map(len, names)) > 2))
        axes.set_yticks(range(count), names, fontsize=size)
        for i, j in np.argwhere(matrix):
            colour = "white" if shades[i, j] > 0.6 * shades.max() else "black"
            axes.text(j, i, matrix[i, j], ha="center", va="center", color=colour, fontsize=0.8 * size)
    if len(worst):
        panels[1].suptitle("the worst mistakes: true → predicted")
        titles = [f"{names[truth[i]]} → {names[guess[i]]}\n{probabilities[i].max():.0%}" for i in worst]
        _grid(panels[1], [to_numpy(dataset.take(slice(i, i + 1))[0][0]) for i in worst], titles)
    return _finish(figure, path)


def filters(layer: Conv | ConvTranspose, path: PathLike | None = None) -> Any:
    """Its filters: curves for signals, colour for three channels, or else a square a kernel, red above zero."""
    if not isinstance(layer, Conv | ConvTranspose) or layer.weight.value.ndim > 4:
        raise TypeError(
            f"expected a convolution layer of signals or images, such as net[0], got {type(layer).__name__}"
        )
    weight, figure = to_numpy(layer.weight.value), new_figure(8, 6)
    figure.suptitle(repr(layer) + (f", the first 64 of {len(weight)} filters" if len(weight) > 64 else ""))
    weight, largest = weight[:64], np.abs(weight).max() or 1
    if weight.ndim == 4:
        shades = weight / (2 * largest) + 0.5
        _grid(figure, shades if weight.shape[1] == 3 else _tiled(shades), cmap="coolwarm")
        return _finish(figure, path)
    for i, kernels in enumerate(weight):
        axes = figure.add_subplot(*_grid_shape(len(weight)), i + 1, ylim=(-1.05 * largest, 1.05 * largest))
        axes.plot(kernels.T, "." if weight.shape[2] == 1 else "-", linewidth=1)
        axes.tick_params(labelsize=7)
        axes.label_outer()
    return _finish(figure, path)


def images(x: Array, titles: Sequence[object] = (), path: PathLike | None = None) -> Any:
    """Images ``(N, C, H, W)`` or ``(N, H, W)``, side by side. Unless ``C`` is 1 or 3, each channel is a picture.

    If the values do not look like pixels from 0 to 1, each picture is stretched from its lowest to its highest.
    """
    given, x = to_numpy(x).shape, to_numpy(x).astype(np.float64)
    x = x[:, None] if x.ndim == 3 else x
    require_channels_first(x)
    if x.ndim == 4 and x.shape[1] not in (1, 3) and not isinstance(titles, str):
        titles = [f"{t}, {c}" for t in titles for c in range(x.shape[1])] if len(titles) == len(x) else titles
        x = x.reshape(-1, 1, *x.shape[2:])
    if x.ndim != 4 or x.size == 0 or isinstance(titles, str) or len(titles) not in (0, len(x)):
        raise ValueError(f"expected images (N, C, H, W), no titles or one each, and then a path; got shape {given}")
    if len(x) > MOST_PICTURES:
        raise ValueError(f"shape {given} makes {len(x)} pictures, and at most {MOST_PICTURES} fit: pass a slice")
    x = np.ma.masked_invalid(x)
    low, high = (extreme(axis=(1, 2, 3), keepdims=True) for extreme in (x.min, x.max))
    if x.max() < 0.25 or ((low < -0.25) | (high > 1.25)).mean() >= 0.5:
        x = (x - low) / (high - low + (high == low))
    rows, columns = _grid_shape(len(x))
    wrapped = ["\n".join(textwrap.fill(line, 20) for line in str(title).splitlines()) for title in titles]
    lines = max((title.count("\n") + 1 for title in wrapped), default=0)
    figure = new_figure(1.7 * columns, (1.75 + 0.14 * lines) * rows)
    _grid(figure, x, [_escaped(title) for title in wrapped])
    return _finish(figure, path)


def new_figure(width: float, height: float) -> Any:
    """A figure that needs no screen and leaves pyplot's state alone."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError('plots need matplotlib: in the minidl folder run pip install ".[images]"') from error
    figure: Any = Figure(figsize=(width, height), layout="constrained")
    figure._repr_png_ = functools.partial(_as_png, figure)  # which is how a notebook shows it
    return figure


def _as_png(figure: Any) -> bytes:
    figure.savefig(file := io.BytesIO(), format="png", dpi=100)
    return file.getvalue()


def _tiled(weight: Array) -> Array:
    """Each filter's kernels as one picture, ``(F, 1, H, W)``, with gaps of NaN between them."""
    count, channels, height, width = weight.shape
    side = math.ceil(math.sqrt(channels))
    tiles = np.full((count, math.ceil(channels / side) * side, height + 1, width + 1), np.nan)
    tiles[:, :channels, :height, :width] = weight
    tiles = tiles.reshape(count, -1, side, height + 1, width + 1).swapaxes(2, 3)
    return tiles.reshape(count, 1, -1, side * (width + 1))[:, :, :-1, :-1]


def _grid_shape(count: int) -> tuple[int, int]:
    columns = min(math.ceil(math.sqrt(1.5 * count)), count)
    return math.ceil(count / columns), columns


def _grid(panel: Any, pictures: Sequence[Array], titles: Sequence[str] = (), cmap: str = "gray") -> None:
    for i, picture in enumerate(pictures):
        axes = panel.add_subplot(*_grid_shape(len(pictures)), i + 1)
        shown = picture.transpose(1, 2, 0).clip(0, 1) if len(picture) == 3 else picture.mean(axis=0)
        axes.imshow(shown, cmap=cmap, vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(titles[i] if titles else "", fontsize=8)
        axes.set_axis_off()


def _escaped(text: str) -> str:
    return text.replace("$", r"\$")  # or matplotlib would read it as a formula


def _finish(figure: Any, path: PathLike | None) -> Any:
    if path is not None:
        figure.savefig(path, dpi=100)
    return figure
