"""The engine's part in ``match_template``: a large image's scores, by a convolution and running sums."""

import numpy as np

from ..backend import Array
from . import policy
from .originals import is_unedited

LEAST_PIXELS = 1 << 18  # a smaller image is a small job


def match_scores(image: Array, template: Array) -> Array | None:
    """For a centred template of length 1. A score left in doubt is NaN. ``None`` if the engine declines."""
    wanted = type(image) is np.ndarray and image.size >= LEAST_PIXELS and not policy.is_off()
    backend = wanted and is_unedited("matching.scores") and policy.backend("cpu")
    return backend.match_scores(image, template) if backend else None
