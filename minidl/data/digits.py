"""Turn a drawing, scan or photo of one digit into what MNIST holds."""

import math
import os

import numpy as np

from ..backend import Array
from .images import conform, over_white, read_layers
from .paper import bare_page

SIDE, BOX = 28, 20  # MNIST fits a digit into a 20x20 box, and puts its centre of mass at (14, 14) of 28x28
STROKE = 0.11  # the width of MNIST's strokes, as a share of the box
WORKING_SIDE = 1000


def read_digit(path: str | os.PathLike[str]) -> Array:
    """``(1, 28, 28)`` float32: light on black, fitted to 20x20 and centred by mass. A blank page is an error."""
    ink = _find_ink(*read_layers(path))
    if ink.max() < max(8 * _noise(ink), 0.04):
        raise ValueError(f"{path}: the image is blank, or its digit is too faint to find")
    return _centre(_fit_to_box(_crop(ink, path)))[None]


def looks_like_mnist(images: Array) -> bool:
    """Whether ``(N, C, H, W)`` images were prepared as ``read_digit`` prepares them."""
    if images.shape[1:] != (1, SIDE, SIDE):
        return False
    ink = images[:1000, 0]
    fits = []
    for profile in (ink.sum(axis=1), ink.sum(axis=2)):
        centre = profile @ np.arange(SIDE) / np.maximum(profile.sum(axis=1), 1e-9)
        fits.append(((profile > 0).sum(axis=1) <= BOX) & (np.abs(centre - SIDE / 2) <= 1))
    return bool(np.mean(fits[0] & fits[1]) > 0.9)


def _find_ink(colour: Array, opacity: Array) -> Array:
    """``(H, W)``, about 0 where there is none. On a transparent background, opacity is the ink."""
    if opacity is None or np.median(_border(opacity)) > 0.1 or not opacity.any():
        return _ink_on_paper(_small_grey(over_white(colour, opacity)))
    solid = opacity > opacity.max() / 2
    paper = np.median(colour[:, solid], axis=1)[:, None, None]
    if _is_sheet(opacity) and np.abs(colour - paper)[:, solid].max() > 0.3:  # a page with a clear margin round it
        return _ink_on_paper(_small_grey(colour * opacity + paper * (1 - opacity)))
    return _small_grey(opacity[None])


def _border(image: Array) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _small_grey(image: Array) -> Array:
    """Grey ``(H, W)`` from ``(C, H, W)``, at most ``WORKING_SIDE`` pixels a side."""
    scale = min(WORKING_SIDE / max(image.shape[1:]), 1)
    return conform(image, (1, *(max(math.ceil(size * scale), 2) for size in image.shape[1:])))[0]


def _noise(ink: Array) -> float:
    """The paper's standard deviation, from the faintest pixels: in a tight crop most of the rest are ink."""
    low, high = np.quantile(ink, [0.03, 0.2])
    return float(high - low)


def _strokiness(ink: Array) -> float:
    """Outline squared over area: high for what is long, thin and strong, as strokes are and shadows are not."""
    strong = np.pad(ink - 3 * _noise(ink), 1).clip(0) ** 2
    return float(np.hypot(*np.gradient(strong)).sum() ** 2 / max(strong.sum(), 1e-9))


def _ink_on_paper(grey: Array) -> Array:
    """How far each pixel stands out from the paper around it, whichever of the two is lighter."""
    from scipy import ndimage

    if max(grey.shape) > 64 and np.mean(grey[1:] != grey[:-1]) > 0.1:  # a photo has grain; a drawing has none
        grey = ndimage.gaussian_filter(grey, 0.3 + max(grey.shape) / 600)
    if min(grey.shape) > SIDE:
        grey = bare_page(grey)
    window = max(round(0.45 * min(grey.shape)), max(grey.shape) // 4, 3)
    if _ink_touches_frame(grey):
        grey = np.pad(grey, 4, constant_values=np.median(grey))
    # A top-hat keeps what is narrower than its window. Carried on past the frame, a shadow or a table is wider.
    endless, inks = np.pad(grey, window, "edge"), {}
    for sign in (1, -1):  # light ink, then dark
        hat = ndimage.white_tophat(sign * endless, size=window)[window:-window, window:-window]
        inks[sign] = hat - np.quantile(hat, 0.2) - _noise(hat) * 0.8  # so that the paper is about 0
    # The wrong sign finds the digit's holes, but those are the colour of the border.
    relief = _relief(grey)
    sign = max(inks, key=lambda sign: _strokiness(np.minimum(inks[sign], sign * relief).clip(0)))
    return inks[-sign if _is_sheet(sign * relief) else sign]


def _ink_touches_frame(grey: Array) -> bool:
    """Whether what reaches the frame is thin strokes, and not a shadow: as when a digit is cropped to its box."""
    from scipy import ndimage

    distance = np.abs(grey - np.median(grey))
    marks = distance > distance.max() / 2
    sides = sum(side.any() for side in (marks[:2], marks[-2:], marks[:, :2], marks[:, -2:]))
    blobs = ndimage.label(marks, np.ones((3, 3)))[1]  # noise also reaches every side, but in many specks
    thin = marks.sum() < 0.4 * marks.any(axis=0).sum() * marks.any(axis=1).sum()
    return bool(thin and ((sides == 4 and blobs <= 3) or (sides and blobs == 1)) and marks.mean() < 0.35)


def _relief(grey: Array) -> Array:
    """Brightness above a plane through the border, which takes out light that fades across the page."""
    rows, cols = np.indices(grey.shape, np.float32)
    basis = [np.ones_like(grey), rows, cols]
    on_border, values = np.stack([_border(term) for term in basis], axis=1), _border(grey)
    paper = np.ones(len(values), bool)
    for _ in range(3):  # leaving out ink that touches the border
        plane = np.linalg.lstsq(on_border[paper], values[paper])[0]
        distance = np.abs(on_border @ plane - values)
        paper = distance <= np.quantile(distance, 0.7)
    return grey - sum(weight * term for weight, term in zip(plane, basis))


def _is_sheet(relief: Array) -> bool:
    """Whether what stands out from the border is large and solid: not ink, but paper on a table."""
    solid = relief > relief.max() / 2
    box = solid.any(axis=0).sum() * solid.any(axis=1).sum()
    return bool(_border(solid).mean() < 0.05 and solid.mean() > 0.3 and solid.sum() > 0.72 * box)


def _crop(ink: Array, path: object) -> Array:
    """The digit's strokes in [0, 1], without the specks and noise around them."""
    from scipy import ndimage

    full = np.quantile(ink[ink > ink.max() / 2], 0.7)
    floor = min(max(0.02 * full, 4 * _noise(ink)), 0.5 * full)
    blobs, count = ndimage.label(ink > max(floor, 0.3 * full), np.ones((3, 3)))
    numbers, boxes = np.arange(1, count + 1), ndimage.find_objects(blobs)
    masses = ndimage.sum_labels(np.hypot(*np.gradient(ink)) * ink, blobs, numbers)  # of outline, so a blot is light
    main = int(masses.argmax())
    inside = ndimage.binary_fill_holes(blobs[boxes[main]] == main + 1)
    held = np.setdiff1d(blobs[boxes[main]][inside], [0, main + 1])
    if inside.mean() > 0.82 and masses[held - 1].sum() > 0.05 * masses[main]:  # a form's box, with the digit in it
        return _crop(ink * ndimage.binary_dilation(np.isin(blobs, held), iterations=3) * (blobs != main + 1), path)
    reach = max(run.stop - run.start for run in boxes[main])
    digit = blobs == main + 1
    for i in np.flatnonzero(masses > 0.03 * masses[main]):
        gap = max(max(a.start - b.stop, b.start - a.stop) for a, b in zip(boxes[i], boxes[main]))
        blob = blobs == i + 1
        rows, cols = boxes[i]
        beside = max(cols.start - boxes[main][1].stop, boxes[main][1].start - cols.stop) > 0.12 * reach
        as_large = rows.stop - rows.start > 0.65 * reach and masses[i] > 0.3 * masses[main]
        if beside and as_large and not _border(blob).any():
            raise ValueError(f"{path}: the image seems to hold more than one digit: crop it to one")
        near = gap < reach * (1 if masses[i] > 0.2 * masses[main] else 0.3)  # a lifted pen, as in a 4 or a 5
        if near and ink[blob].max() > 0.7 * full and (_border(digit).any() or not _border(blob).any()):
            digit |= blob  # but not a faint smudge, or a line that runs out of the frame
    digit = ndimage.maximum_filter(digit, 2 * math.ceil(reach / BOX) + 1) & (ink > floor)
    return (np.minimum(ink / full, 1) * digit)[ndimage.find_objects(digit.astype(np.int8))[0]].astype(np.float32)


def _fit_to_box(digit: Array) -> Array:
    """Thicken a thin pen's strokes, then scale the longer side to 20 pixels."""
    from scipy import ndimage

    padded = np.pad(digit, 1)
    outline = np.hypot(*np.gradient(padded)).sum()
    pen = 2 * digit.sum() / outline  # a stroke's area over its length, which is half of its outline
    missing = STROKE * max(digit.shape) - pen
    if missing > max(0.035 * max(digit.shape), 2):
        radius = round(missing / 2)
        digit = (ndimage.distance_transform_edt(np.pad(digit, radius) < 0.4) <= radius).astype(np.float32)
    height, width = (max(round(BOX * size / max(digit.shape)), 1) for size in digit.shape)
    fitted = conform(digit[None], (1, height, width))[0]
    return fitted / fitted.max()


def _centre(digit: Array) -> Array:
    from scipy import ndimage

    top, left = (
        min(max(round(SIDE / 2 - centre), 0), SIDE - size)
        for centre, size in zip(ndimage.center_of_mass(digit), digit.shape)
    )
    canvas = np.zeros((SIDE, SIDE), np.float32)
    canvas[top : top + digit.shape[0], left : left + digit.shape[1]] = digit
    return canvas
