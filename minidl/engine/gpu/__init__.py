"""The engine's GPU side. A small step's time is its number of launches, so these kernels each do the work of many.

Products and transforms are left to cuBLAS and cuFFT. No kernel can race: each thread writes only its own outputs.
"""

from . import updates
from .kernels import suits
from .normalising import batch_norm
from .softmax import softmax_with_totals
from .stand_ins import affine, convolution, max_pool, method_for

__all__ = ["affine", "batch_norm", "convolution", "max_pool", "method_for", "softmax_with_totals", "suits", "updates"]
