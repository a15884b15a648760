"""Find a template in an image, and line two images up, by normalised correlation in the Fourier domain."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..backend import Array, array_module, to_numpy
from ..devices import device_of, move, on_its_device
from ..validation import as_numbers, require_float
from .scores import TemplateScorer, exact_score
from .shifts import overlap_scores


class Match(NamedTuple):
    row: int
    col: int
    score: float


@on_its_device
def match_template(image: Array, template: Array, *, mask: Array = None) -> Array:
    """The correlation coefficient of ``template`` with the window at each top-left corner where it fits.

    Both are ``(H, W)`` or ``(C, H, W)``, and each channel is centred on its own. ``mask`` says how much each of the
    template's pixels counts. Scores are float32 in [-1, 1], and 0 for a flat window.
    """
    image, template = _pair(image=image, template=template)
    if template.shape[1] > image.shape[1] or template.shape[2] > image.shape[2]:
        raise ValueError(f"the template ({_size(template)}) is larger than the image ({_size(image)})")
    template, mask = _masked(template, mask)
    _require_detail("template", template, mask)
    return TemplateScorer(template, mask).scores(image)


@on_its_device
def find_matches(image: Array, template: Array, *, threshold: float = 0.9, mask: Array = None) -> list[Match]:
    """One match for each object, best first: the peaks that reach ``threshold`` and overlap no better match."""
    threshold = require_float("threshold", threshold, -1, 1)
    scores = to_numpy(match_template(image, template, mask=mask))
    image, template = map(to_numpy, _pair(image=image, template=template))
    template, mask = _masked(template, mask)
    _, height, width = template.shape
    peaks, framed = scores >= threshold - 2e-3, np.pad(scores, 1, constant_values=-2)
    for i, j in itertools.product(range(3), repeat=2):
        peaks &= scores >= framed[i : i + scores.shape[0], j : j + scores.shape[1]]
    rows, cols = np.nonzero(peaks)
    order = np.argsort(-scores[rows, cols], kind="stable")
    matches, covered = [], np.zeros(scores.shape, bool)
    for row, col in zip(rows[order].tolist(), cols[order].tolist()):
        if covered[row, col]:
            continue
        score = float(exact_score(image[None, :, row : row + height, col : col + width], template, mask)[0])
        if score >= threshold - 1e-6:
            matches.append(Match(row, col, score))
            covered[max(row - height + 1, 0) : row + height, max(col - width + 1, 0) : col + width] = True
    return sorted(matches, key=lambda match: -match.score)


@on_its_device
def align(a: Array, b: Array) -> Match:
    """How far ``b`` is ``a`` moved down and right, and their correlation coefficient where they overlap.

    Only shifts that overlap by a quarter or more count. Among equally good ones, the largest overlap wins.
    """
    a, b = _pair(a=a, b=b)
    if a.shape != b.shape:
        raise ValueError(f"the images must be the same size, got {_size(a)} and {_size(b)}")
    _require_detail("image a", a)
    _require_detail("image b", b)
    rows, cols, scores = overlap_scores(a, b)
    down, across = array_module(a).nonzero(scores >= scores.max() - 1e-7)
    best = int(((a.shape[1] - abs(rows[down])) * (a.shape[2] - abs(cols[across]))).argmax())
    i, j = int(down[best]), int(across[best])
    return Match(int(rows[i]), int(cols[j]), float(scores[i, j]))


def _pair(**named: Array) -> list[Array]:
    """Two images as ``(C, H, W)``, both on the first one's device."""
    images: list[Array] = []
    for name, image in named.items():
        image = as_numbers(image, name)
        if image.ndim not in (2, 3) or image.size == 0:
            raise ValueError(f"{name} must be (H, W) or (C, H, W), got shape {image.shape}")
        channels = [len(images[0])] if images else [1, 3, 4]
        if image.ndim == 3 and image.shape[2] in channels and image.shape[0] not in (*channels, 1, 2):
            raise ValueError(f"{name} has shape {image.shape}, with channels last: pass {name}.transpose(2, 0, 1)")
        images.append(image[None] if image.ndim == 2 else image)
    first, second = images
    if len(first) != len(second):
        raise ValueError(f"{' and '.join(named)} must have the same channels, got {len(first)} and {len(second)}")
    return [first, move(second, device_of(first))]


def _masked(template: Array, mask: Array) -> tuple[Array, Array]:
    """The template with zeros where it does not count, and float64 weights up to 1, or ``None`` if they are equal."""
    if mask is None:
        return template, None
    mask = to_numpy(as_numbers(mask, "mask")).astype(np.float64)
    if mask.shape not in (template.shape[1:], (1, *template.shape[1:])):
        raise ValueError(f"mask must have the template's height and width, {_size(template)}, got shape {mask.shape}")
    if not (mask.min() >= 0 and 0 < mask.max() < math.inf):
        raise ValueError("mask must hold finite weights from 0 up, and not only zeros")
    weights = move(mask.reshape(template.shape[1:]) / mask.max(), device_of(template))
    if mask.min() == mask.max():
        return template, None
    return array_module(template).where(weights > 0, template, template.dtype.type(0)), weights


def _require_detail(name: str, image: Array, mask: Array = None) -> None:
    if not (math.isfinite(float(image.min())) and math.isfinite(float(image.max()))):
        raise ValueError(f"the {name} holds NaN or infinity: all values must be finite")
    counted = image.reshape(len(image), -1) if mask is None else image[:, mask > 0]
    if (counted.min(axis=1) == counted.max(axis=1)).all():
        hint = "" if mask is None else ": to find a shape of one colour, let the mask take in some of its surround"
        raise ValueError(
            f"the {name} is flat, all of one colour, so it matches nothing better than anything else{hint}"
        )


def _size(image: Array) -> str:
    return f"{image.shape[1]}x{image.shape[2]}"
