"""``Layer``: the contract that every layer keeps, and what each gets for free."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from .. import errors
from ..backend import Array, device_for, to_numpy
from .description import constructor_call, summary
from .members import Members
from .mode import evaluating
from .state import cast_all, load, move_all
from .tensors import Shape


class Layer(Members):
    """Subclass it and write ``forward`` and ``backward``. Parameters and child layers are found in its attributes."""

    # What a model file says about a whole net. ``save`` writes them and ``load`` sets them.
    classes: Sequence[str] | None = None
    input_shape: Shape | None = None
    notes: dict[str, Any] | None = None

    def forward(self, x: Array) -> tuple[Array, Any]:
        """``(y, cache)``. The cache holds whatever ``backward`` will need."""
        raise NotImplementedError(f"{type(self).__name__} needs forward(self, x), returning (y, cache)")

    def backward(self, dy: Array, cache: Any) -> Array:
        """Add to each parameter's ``grad``, and return ``dx``; or ``None`` if the input has no gradient."""
        raise NotImplementedError(f"{type(self).__name__} needs backward(self, dy, cache), returning dx")

    def backward_params(self, dy: Array, cache: Any) -> None:
        """``backward`` for a caller that has no use for ``dx``."""
        self.backward(dy, cache)

    def __call__(self, x: Array) -> Array:
        """Inference: ``forward`` in eval mode, without the cache."""
        with device_for(x):
            return evaluating.call(checked_forward, self, x)[0]

    def __init_subclass__(cls) -> None:
        """A ``backward_params`` that was written for a parent's ``backward`` must not bypass a new one."""
        nearest = next(vars(base) for base in cls.__mro__ if {"backward", "backward_params"} & vars(base).keys())
        if "backward_params" not in nearest:
            cls.backward_params = Layer.backward_params  # type: ignore[method-assign]

    def state_dict(self) -> dict[str, Array]:
        """Host copies of all parameters and buffers."""
        return {name: to_numpy(tensor.value).copy() for name, tensor in self.tensors().items()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Copy in exactly the names and shapes that ``state_dict`` gives, or change nothing."""
        load(self.tensors(), state)

    def to(self, device: str) -> Self:
        """Move parameters, gradients and buffers to ``device``, in place."""
        move_all(self.tensors(), device)
        return self

    def astype(self, dtype: Any) -> Self:
        """Cast parameters, gradients and float buffers to float32 or float64, in place."""
        cast_all(self.tensors(), dtype)
        return self

    def summary(self, input_shape: Sequence[int], *, batch_size: int = 64) -> str:
        """A table of the layers for one sample's shape, with AutoConv's choices at ``batch_size``."""
        return summary(self, input_shape, batch_size)

    def __repr__(self) -> str:
        return constructor_call(self)


def checked_forward(layer: Layer, x: Array) -> tuple[Array, Any]:
    """``layer.forward(x)``. A bare array would otherwise unpack, in silence, into its first two samples."""
    result = layer.forward(x)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{type(layer).__name__}.forward must return (y, cache), got {type(result).__name__}")
    return result


@contextlib.contextmanager
def running(key: int | str, layer: Layer, x: Array) -> Iterator[None]:
    """For a container: run a layer on the GPU of ``x``, if it is on one, and name that layer in any error."""
    try:
        with device_for(x):
            yield
    except (ValueError, TypeError) as error:
        errors.blame(error, key, layer)
        raise
