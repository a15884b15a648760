"""``Product``, whose factors may broadcast."""

from collections.abc import Sequence
from typing import Any

from ....backend import Array
from ....layers.tensors import Shape
from ...nodes import Context, Node, Result
from ..arrays import as_given, laid_out, lies_last, matching_dy
from ..kernels.elementwise import PIECE, add_exactly, copy, pieces, product
from ..runtime import memory
from ..runtime.programs import cut, in_parallel, program, scratch

MOST_FACTORS = 8


def multiplied(layer: Any, shapes: Sequence[Shape], following: Sequence[Any]) -> Node | None:
    y_shape = layer.output_shape(shapes)

    def run(context: Context, *given: Array) -> Result:
        last = any(map(lies_last, given))
        factors = [laid_out(x, last) for x in given]
        y = memory.empty(tuple(map(max, zip(*(factor.shape for factor in factors)))))
        _forward(None, y, *factors)

        def backward(dy: Array, need_dx: bool) -> list[Array]:
            gradients = [memory.empty(factor.shape) for factor in factors]
            _backward(None, matching_dy(dy, y, last), *factors, *gradients)
            return [as_given(gradient, last) for gradient in gradients]

        return Result(as_given(y, last), backward)

    return Node(run) if len(shapes) <= MOST_FACTORS and all(shape[0] == y_shape[0] for shape in shapes) else None


@program
def _forward(_: None, y: Array, *factors: Array) -> None:
    for samples in in_parallel(pieces(len(y), y.size)):
        product(*(factor[samples] for factor in factors), out=y[samples])


@program
def _backward(_: None, dy: Array, *arrays: Array) -> None:
    """The arrays are the factors, and then their gradients."""
    count = len(arrays) // 2
    for samples in in_parallel(cut(len(dy), min(dy.size // PIECE, 256))):
        for i, gradient in enumerate(array[samples] for array in arrays[count:]):
            terms = gradient if gradient.shape == dy[samples].shape else scratch("terms", dy[samples].shape)
            product(dy[samples], *(factor[samples] for j, factor in enumerate(arrays[:count]) if j != i), out=terms)
            if terms is not gradient:
                copy(0.0, out=gradient)
                copy(0.0, out=(error := scratch("error", gradient.shape)))
                add_exactly(terms, gradient, error)
