"""``match_template``'s first and usually last attempt."""

import numpy as np

from ..backend import Array
from ..layers.windows import Axis
from . import choice, memory
from .geometry import ConvShape, Grid
from .originals import is_unedited
from .switch import is_off, native

LEAST_PIXELS = 1 << 18  # a smaller image is a small job
ROUNDING = 2e3 * 2.0**-23  # a window's root spread must be this share of the largest number, for a score good to 1e-3


def match_scores(image: Array, template: Array) -> Array | None:
    """For a centred template of length 1. A score left in doubt is NaN. ``None`` if the engine declines."""
    if type(image) is not np.ndarray or image.size < LEAST_PIXELS or is_off():
        return None
    if not (is_unedited("matching.scores") and (kernels := native())):
        return None
    size, window = image.shape[1:], template.shape[1:]
    outputs = tuple(length - k + 1 for length, k in zip(size, window))
    grid = Grid(Axis(window[0], 1, 1, 0, 0), Axis(window[1], 1, 1, 0, 0), size, outputs)
    shape = ConvShape(1, 1, len(image), 1, grid, training=False)
    if len(image) > choice.MOST_PLANE_PAIRS or not (plan := choice.choose(shape, "auto", "pixels")):
        return None
    exact = np.ascontiguousarray(image, np.result_type(image, np.float32))
    x = exact if exact.dtype == np.float32 else exact.clip(-1e10, 1e10).astype(np.float32)  # which cannot overflow
    if exact.itemsize > 8 or not 1e-9 < (peak := kernels.elementwise.peak(x)) < 1e9:
        return None

    scores, weight = memory.empty(outputs), np.ascontiguousarray(template[None], np.float32)
    prepared = memory.empty(kernels.convolution.prepared_shape(plan))
    kernels.convolution.forward(plan, scores[None, None], None, x[None], weight, prepared, None)
    # A transform errs in proportion to all that is in it, and the running sums lose a little when they subtract.
    least = (ROUNDING * max(peak, kernels.elementwise.peak(scores))) ** 2 + 1e-11 * template.size * peak**2
    kernels.matching.normalise(exact is not x, scores, exact.view(np.float32), np.array([least], np.float32))
    return scores
