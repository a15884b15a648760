"""The formulas of a layer or an optimizer that is marked ``elementwise``, and the checks on that promise.

A user's code is traced on each call, so its numbers are the latest. Whatever fails a check raises ``NoFormula``.
"""

import copy
import functools
import operator
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backend import Array, array_module
from ..randomness import rng
from .formula import FLOAT, Formula, NoFormula, Symbol, Trace, formula, in_numpy
from .originals import has_own_methods, is_built_in

X, Y, DY = range(3)  # the inputs of a backward pass
PASS_THROUGH = formula((("input", DY),), (0,))
SIMPLE = int, float, str, np.generic, type(None)
NOT_COPIED = "params", "groups", "_state"  # an optimizer's, which are too large

_trusted: set[Any] = set()


def _probes(count: int) -> list[Array]:
    values = np.array([0, 1, -1, 0.5, -0.25, 0.01, 2, -3, 7, -20, 100, 0.8, 1.3], FLOAT)
    return [np.roll(values, 5 * i)[None] for i in range(count)]


def _called(owner: Any, method: str, *arguments: Any) -> Any:
    """A user's method runs on a copy of its object, so that it leaves no mark."""
    if is_built_in(owner):
        return getattr(owner, method)(*arguments)
    generator, twin, before = rng().bit_generator, object.__new__(type(owner)), dict(vars(owner))
    state = generator.state
    try:
        copies = {key: x for key, x in before.items() if not isinstance(x, SIMPLE) and key not in NOT_COPIED}
        before |= (copies := copies and copy.deepcopy(copies, {id(rng()): rng()}))
        contents = copies and pickle.dumps(copies)
        vars(twin).update(before)
        result = getattr(twin, method)(*arguments)
        same = vars(twin).keys() == before.keys() and all(map(operator.is_, vars(twin).values(), before.values()))
        if not same or (copies and pickle.dumps(copies) != contents):
            raise NoFormula("it changes self")
        return result
    except NoFormula:
        raise
    except Exception as error:
        raise NoFormula(f"tracing it raised {error!r}") from None
    finally:
        if generator.state != state:
            generator.state = state
            raise NoFormula("it draws random numbers")


def _verify(owner: Any, method: str, traced: Formula, both: Callable[[], tuple[Any, Any]]) -> None:
    """Compare a new formula with the code on a few real values. Code could tell a symbol from an array."""
    if not is_built_in(owner) and (key := (getattr(type(owner), method), traced)) not in _trusted:
        with np.errstate(all="ignore"):
            pairs = zip(*both(), strict=True)
        for found, expected in pairs:
            alike = getattr(expected, "dtype", None) == FLOAT and expected.shape == _probes(1)[0].shape
            if not (alike and np.allclose(found, expected, rtol=1e-4, atol=1e-6, equal_nan=True)):
                raise NoFormula(f"its {method} does something else with real arrays")
        _trusted.add(key)


def _mapped(function: Callable[[Any], Any], cache: Any) -> Any:
    """The cache, with ``function`` of each symbol or shape in it."""
    if type(cache) in (tuple, list):
        return type(cache)(_mapped(function, item) for item in cache)
    if type(cache) is dict:
        return {key: _mapped(function, item) for key, item in cache.items()}
    if type(cache) is Symbol or cache is Symbol.shape:
        return function(cache)
    if isinstance(cache, (*SIMPLE, np.dtype)):
        return cache
    raise NoFormula(f"its cache holds a {type(cache).__name__}")


class Activation:
    """One call of an elementwise layer. ``backward`` reads a cached ``y``, and makes all else again from ``x``."""

    fixed_gradient: tuple[Formula, list[float]] | None = None

    def __init__(self, layer: Any):
        if has_own_methods(layer):
            raise NoFormula("a method has been replaced")
        self.layer, self.trace = layer, (trace := Trace(1))
        result = _called(layer, "forward", Symbol(trace, X))
        if type(result) is not tuple or len(result) != 2:
            raise NoFormula("it does not return (y, cache)")
        self.formula, self.cache, self.numbers = trace.results(result[:1]), result[1], trace.numbers[:]
        cached: list[Any] = []
        _mapped(cached.append, self.cache)
        self.steps = _reading_y(self.formula)
        self.keeps_x = X in formula(self.steps, tuple(trace.index(s) for s in cached if type(s) is Symbol)).inputs
        _verify(layer, "forward", self.formula, self._both_forward)

    def gradient(self) -> tuple[Formula, list[float]]:
        """The backward pass, as a formula of ``X``, ``Y`` and ``DY``, and its numbers."""
        trace = self.trace
        trace.steps, trace.numbers, trace.failure = list(self.steps), self.numbers[:], ""
        trace.fixed = 1 + (dy := trace.step("input", DY))
        traced = trace.results([_called(self.layer, "backward", Symbol(trace, dy), self.cache)])
        _verify(self.layer, "backward", traced, lambda: self._both_backward(traced))
        return traced, trace.numbers

    def backward(self, dy: Array, x: Callable[[], Array], y: Array) -> tuple[Formula, list[float], Array]:
        """``gradient``, and the ``dy`` for it. If the code has ceased to be a formula, it runs here, as written."""
        try:
            return *(self.fixed_gradient or self.gradient()), dy
        except NoFormula:
            return PASS_THROUGH, [], self.layer.backward(dy, self._real_cache(x(), y)).astype(FLOAT, copy=False)

    def _real_cache(self, x: Array, y: Array) -> Any:
        def real(item: Any) -> Any:
            if item is Symbol.shape:
                return y.shape
            (values,) = in_numpy(formula(self.steps, (item.index,)), [x, y], self.numbers)
            return (values + array_module(y).zeros_like(y)).astype(item.dtype)

        return _mapped(real, self.cache)

    def _both_forward(self) -> tuple[Any, Any]:
        return in_numpy(self.formula, _probes(1), self.numbers), _called(self.layer, "forward", *_probes(1))[:1]

    def _both_backward(self, traced: Formula) -> tuple[Any, Any]:
        (x, dy), (y,) = _probes(2), in_numpy(self.formula, _probes(1), self.numbers)
        y = np.broadcast_to(y, x.shape)
        found = in_numpy(traced, [x, y, dy], self.trace.numbers)
        return found, [_called(self.layer, "backward", dy, self._real_cache(x, y))]

    def is_silent_without_gradient(self) -> bool:
        """Whether ``dx`` is 0 wherever ``dy`` is, so that a pool's losers need not be looked at."""
        (x,), (traced, numbers) = _probes(1), self.gradient()
        return not np.any(in_numpy(traced, [x, *in_numpy(self.formula, [x], self.numbers), 0 * x], numbers))


def tracer(layer: Any) -> Callable[[], Activation]:
    """What a node calls for each batch. A built-in layer is traced just once, since a change to it ends the plan."""
    if not is_built_in(layer):
        return functools.partial(Activation, layer)
    activation = _traced_once(layer) if vars(layer) else _with_no_options(layer.__class__)
    return lambda: activation


def _traced_once(layer: Any) -> Activation:
    activation = Activation(layer)
    activation.fixed_gradient = activation.gradient()
    return activation


_with_no_options = functools.cache(lambda kind: _traced_once(kind()))


@functools.lru_cache(1024)
def _reading_y(forward: Formula) -> tuple[Any, ...]:
    return tuple(("input", Y) if index == forward.outputs[0] else step for index, step in enumerate(forward.steps))


def update_formula(optimizer: Any, lr: float, decay: float, slots: int) -> tuple[Formula, list[float]]:
    """From a value, its gradient and its state to their new values. The gradient's is 0."""

    def update(*arrays: Any) -> Sequence[Any]:
        _called(optimizer, "update", lr, decay, *arrays)
        return arrays

    def both() -> tuple[Any, Any]:
        found, expected = in_numpy(traced, _probes(2 + slots), trace.numbers), update(*_probes(2 + slots))
        return [found[0], *found[2:]], [expected[0], *expected[2:]]

    trace = Trace(2 + slots, writable=True)
    value, _, *state = update(*(Symbol(trace, i) for i in range(2 + slots)))
    traced = trace.results([value, Symbol(trace, trace.index(0)), *state])
    _verify(optimizer, "update", traced, both)
    return traced, trace.numbers


def traced(function: Callable[..., Sequence[Any]], inputs: int) -> tuple[Formula, list[float]]:
    """The formula of one of minidl's own functions."""
    trace = Trace(inputs)
    return trace.results(function(*(Symbol(trace, i) for i in range(inputs)))), trace.numbers
