"""A *node* does the work of one layer, and perhaps of those after it, for inputs of one shape on one device.

A backend's ``NODES`` has a function for each kind of layer. It takes the layer, its inputs' shapes and the layers that
could be fused with it. It gives a ``Node``; or ``None`` for what it does not support, a mistake included, and the plain
layer then runs or complains.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..backend import Array
from ..layers import MaxPool, ReLU, Residual, Sigmoid, Tanh
from .formula import IDENTITY
from .originals import is_elementwise
from .tracing import PASS_THROUGH, Activation, Traced, tracer, vanishes_with_dy

RISING = ReLU, Sigmoid, Tanh  # they keep the order of their inputs, so they can wait until a MaxPool has left fewer


class Context(NamedTuple):
    backward: bool = True  # whether a backward pass may follow
    prepared: dict[Any, Any] | None = None  # weights in the kernels' form, if they cannot change between passes
    backward_first: bool = False  # whether backward is sure to come before the weights change
    checks: list[Callable[[], bool]] | None = None  # for a tape: whether each of the user's formulas is as it was

    def kept(self, weight: Array) -> Array:
        """For ``backward``, which must use the weights that ``forward`` did."""
        return weight.copy() if self.backward and not self.backward_first else weight

    def forbid_tape(self) -> None:
        if self.checks is not None:
            self.checks.append(lambda: False)


class Result(NamedTuple):
    y: Array
    backward: Callable[[Array, bool], Any]  # from dy, and whether anyone needs dx, to dx or a list with one an input


class Node(NamedTuple):
    run: Callable[..., Result | None]  # from a context and the inputs. None leaves this batch to the plain layer.
    layers: int = 1
    method: str = ""  # a convolution's
    why_plain: str = ""
    others: tuple[int, ...] = ()  # the slots that its epilogue reads, which come after its own inputs


class NoActivation:
    """What an epilogue has in place of an ``Activation``."""

    formula, numbers, keeps_x = IDENTITY, list[float](), False

    def gradient(self) -> Traced:
        return PASS_THROUGH, []

    def with_slope(self) -> None:
        return None


def no_activation(context: Context) -> NoActivation:
    return NoActivation()


class Epilogue(NamedTuple):
    """The layers that a node applies to its output while that is in the cache, in this order but for the pool."""

    activation: Callable[[Context], Activation | NoActivation] = no_activation
    pool: Any = None  # a MaxPool's windows, in the backend's form
    ranks_outputs: bool = False  # whether the pool must compare the activation's outputs, and not its inputs
    norm: Any = None  # a BatchNorm, in inference
    adds: bool = False  # whether there is a residual sum, whose other term is the node's second input

    @property
    def layers(self) -> int:
        """With the node's own."""
        return 1 + (self.activation is not no_activation) + sum(map(bool, (self.pool, self.norm, self.adds)))


def epilogue_of(
    following: Sequence[Any], pool_grid: Callable[[Any], Any] = lambda pool: None, takes: tuple[type, ...] = ()
) -> Epilogue:
    """``pool_grid`` says which pools the node can take, and ``takes`` whether it can a BatchNorm or a Residual."""
    first, second = (
        each if is_elementwise(each) or type(each) is MaxPool else None for each in (*following, None, None)[:2]
    )
    if following and isinstance(following[0], takes):
        if isinstance(following[0], Residual):
            return epilogue_of(following[1:])._replace(adds=True)
        return epilogue_of(following[1:], pool_grid, (Residual,))._replace(norm=following[0])
    if isinstance(first, MaxPool):
        activation = no_activation if second is None or isinstance(second, MaxPool) else tracer(second)
        return Epilogue(activation, grid) if (grid := pool_grid(first)) else Epilogue()
    grid = pool_grid(second) if first is not None and isinstance(second, MaxPool) else None
    if grid and (type(first) in RISING or vanishes_with_dy(*Activation(first).trace_gradient())):
        return Epilogue(tracer(first, pooled=True), grid, type(first) not in RISING)
    return Epilogue() if first is None else Epilogue(tracer(first))


def as_cache(result: Result, owner: Any) -> tuple[Array, Any]:
    """``(y, cache)``. The cache is a function that does the backward pass, and adds to its owner's gradients."""

    def cache(dy: Array, need_dx: bool) -> Array:
        return result.backward(dy, need_dx)

    vars(cache)["owner"] = owner
    return result.y, cache


def checked_cache(cache: Any, owner: Any) -> Callable[[Array, bool], Array]:
    if getattr(cache, "owner", None) is not owner:
        raise ValueError("the cache must come from this layer's own forward, and not from a copy or a plain twin")
    return cache
