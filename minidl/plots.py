"""Pictures of a run. Each function returns a matplotlib ``Figure``, and saves it if given a ``path``."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .backend import Array, to_numpy
from .classes import matched, output_names
from .data.dataset import Dataset
from .layers.base import Layer
from .layers.convolution import Conv
from .losses import check_labels, softmax
from .storage.files import PathLike
from .training.inference import predict
from .training.metrics import Record, labelled


def curves(runs: Sequence[Record] | Mapping[str, Sequence[Record]], path: PathLike | None = None) -> Any:
    """Loss and accuracy against epoch, for the records of one run or for several runs by name."""
    named = runs if isinstance(runs, Mapping) else {"": runs}
    if not named or not all(named.values()):
        raise ValueError("there are no epochs to plot")
    fields = ["loss", "accuracy"] if any(run[0].accuracy is not None for run in named.values()) else ["loss"]
    figure = new_figure(5 * len(fields), 3.6)
    for axes, field in zip(figure.subplots(1, len(fields), squeeze=False)[0], fields):
        for i, (name, run) in enumerate(named.items()):
            for prefix, part, style in ("", "training", ".-"), ("val_", "held out", "x--"):
                points = [(r.epoch, value) for r in run if (value := getattr(r, prefix + field)) is not None]
                if points:
                    axes.plot(*zip(*points), style, color=f"C{i}", label=_plain(f"{name} {part}".strip()))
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
    probabilities, labels = softmax(predict(net, dataset.x)), to_numpy(dataset.y)
    check_labels(labels, probabilities.shape)
    truth, guess = labels.astype(int) if labels.ndim == 1 else labels.argmax(axis=1), probabilities.argmax(axis=1)
    count, given = probabilities.shape[1], dataset.classes or output_names(net)
    names = [_plain(given[i] if i < len(given) else str(i)) for i in range(count)]
    matrix = np.bincount(truth * count + guess, minlength=count**2).reshape(count, count)
    wrong = np.flatnonzero(truth != guess) if dataset.x.ndim == 4 else np.array([], int)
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
        _grid(panels[1], [to_numpy(dataset.x[int(i)]) for i in worst], titles)
    return _finish(figure, path)


def filters(layer: Conv, path: PathLike | None = None) -> Any:
    """A convolution's filters: in colour for three channels, otherwise one square a kernel, red above zero."""
    if not isinstance(layer, Conv):
        raise TypeError(f"expected a convolution layer, such as net[0], got a {type(layer).__name__}")
    weight = to_numpy(layer.weight.value)
    weight = weight / (2 * np.abs(weight).max() or 1) + 0.5
    figure = new_figure(8, 6)
    figure.suptitle(repr(layer) + (f", the first 64 of {len(weight)} filters" if len(weight) > 64 else ""))
    _grid(figure, weight[:64] if weight.shape[1] == 3 else _tiled(weight[:64]), cmap="coolwarm")
    return _finish(figure, path)


def images(x: Array, titles: Sequence[object] = (), path: PathLike | None = None) -> Any:
    """Images ``(N, C, H, W)`` with values in [0, 1], side by side."""
    x = to_numpy(x)
    if x.ndim != 4 or len(x) == 0 or isinstance(titles, str) or len(titles) not in (0, len(x)):
        raise ValueError(f"expected images (N, C, H, W), no titles or one each, and then a path; got shape {x.shape}")
    rows, columns = _grid_shape(len(x))
    wrapped = ["\n".join(textwrap.fill(line, 20) for line in str(title).splitlines()) for title in titles]
    lines = max((title.count("\n") + 1 for title in wrapped), default=0)
    figure = new_figure(1.7 * columns, (1.75 + 0.14 * lines) * rows)
    _grid(figure, x, [_plain(title) for title in wrapped])
    return _finish(figure, path)


def new_figure(width: float, height: float) -> Any:
    """A figure that needs no screen and leaves pyplot's state alone."""
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise ImportError('plots need matplotlib: in the minidl folder run pip install ".[images]"') from error
    return Figure(figsize=(width, height), layout="constrained")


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


def _plain(text: str) -> str:
    return text.replace("$", r"\$")  # or matplotlib would read it as a formula


def _finish(figure: Any, path: PathLike | None) -> Any:
    if path is not None:
        figure.savefig(path, dpi=100)
    return figure
