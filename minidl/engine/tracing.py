"""The formulas of a layer or an optimizer that is marked ``elementwise``, and the checks on that promise.

A user's code is traced on each call, so its numbers are the latest. Whatever fails a check raises ``NoFormula``.
"""

import contextvars
import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..backend import Array
from ..layers.mode import evaluating
from ..randomness import substitute
from .formula import ARITHMETIC, FLOAT, Formula, NoFormula, Opaque, Symbol, Trace, formula, in_numpy
from .originals import has_own_methods, is_built_in, is_elementwise

Traced = tuple[Formula, list[float]]  # with its numbers

X, Y, DY = range(3)  # the inputs of a backward pass
PASS_THROUGH = formula((("input", DY),), (0,))
TIMES_SLOPE = formula((("input", DY), ("input", X), ("multiply", 0, 1)), (2,))  # which is kept in the place of x
SIMPLE = int, float, str, np.generic, np.dtype, type(None), type, np.ufunc, types.FunctionType, types.ModuleType
NO_GENERATOR = Opaque("it draws random numbers")

_trusted: set[Any] = set()


def _probes(count: int) -> list[Array]:
    values = np.array([0, 1, -1, 0.5, -0.25, 0.01, 2, -3, 7, -20, 100, 0.8, 1.3], FLOAT)
    return [np.roll(values, 5 * i)[None] for i in range(count)]


def _is_fixed(value: Any) -> bool:
    """Whether code that uses it cannot change it."""
    if isinstance(value, tuple):
        return all(map(_is_fixed, value))
    return isinstance(value, SIMPLE) or (is_built_in(value) and is_elementwise(value))


def _called(owner: Any, method: str, *arguments: Any) -> Any:
    """A user's method leaves no mark. If its object holds anything that it could change, it runs on a copy without."""
    if is_built_in(owner):
        return getattr(owner, method)(*arguments)
    before, context = dict(vars(owner)), contextvars.copy_context()
    if hidden := [name for name, value in before.items() if not _is_fixed(value)]:
        before |= {name: Opaque(f"it uses self.{name}, which is no number") for name in hidden}
        vars(owner := object.__new__(type(owner))).update(before)
    try:
        context.run(substitute.set, NO_GENERATOR)
        return context.run(getattr(owner, method), *arguments)
    except NoFormula:
        raise
    except Exception as error:
        raise NoFormula(f"tracing it raised {error!r}") from None
    finally:
        if (now := vars(owner)).keys() != before.keys() or not all(map(operator.is_, now.values(), before.values())):
            now.clear()
            now.update(before)
            raise NoFormula("it changes self")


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
    if isinstance(cache, SIMPLE):
        return cache
    raise NoFormula(f"its cache holds a {type(cache).__name__}")


class Activation:
    """One call of an elementwise layer. Its gradient reads a cached ``y``, and makes all else again from ``x``.

    If it is ``pooled``, only the winners of a MaxPool will be looked at, so ``dx`` must be 0 wherever ``dy`` is.
    """

    kept_gradient: Traced | None = None

    def __init__(self, layer: Any, pooled: bool = False):
        if has_own_methods(layer):
            raise NoFormula("a method has been replaced")
        self.layer, self.pooled, self.trace = layer, pooled, (trace := Trace(1))
        result, self.in_eval_mode = _called(layer, "forward", Symbol(trace, X)), evaluating.is_on()
        if type(result) is not tuple or len(result) != 2:
            raise NoFormula("it does not return (y, cache)")
        self.formula, self.cache, self.numbers = trace.results(result[:1]), result[1], trace.numbers[:]
        cached: list[Any] = []
        _mapped(cached.append, self.cache)
        self.steps = _reading_y(self.formula)
        self.keeps_x = X in formula(self.steps, tuple(trace.index(s) for s in cached if type(s) is Symbol)).inputs
        _verify(layer, "forward", self.formula, self._both_forward)

    def trace_gradient(self) -> Traced:
        """The backward pass, as a formula of ``X``, ``Y`` and ``DY``."""
        trace, cache = self.trace, _mapped(lambda item: item, self.cache)
        trace.steps, trace.numbers, trace.failure = list(self.steps), self.numbers[:], ""
        trace.fixed = 1 + (dy := trace.step("input", DY))
        traced = trace.results([_called(self.layer, "backward", Symbol(trace, dy), cache)])
        _verify(self.layer, "backward", traced, lambda: self._both_backward(traced))
        if self.pooled and not vanishes_with_dy(traced, trace.numbers):
            raise NoFormula("it has a gradient where dy is 0")
        return traced, trace.numbers

    def gradient(self) -> Traced:
        try:
            return self.kept_gradient or self.trace_gradient()
        except NoFormula as error:
            raise ValueError(f"{self.layer!r} has changed since its forward, and {error}: run forward again") from None

    def with_slope(self) -> Traced | None:
        """If a costly gradient is ``dy`` times a slope: a formula of ``y`` and that slope, which can be kept for it."""
        gradient, numbers = self.kept_gradient or (PASS_THROUGH, [])
        both = gradient.is_costly and _with_slope(self.formula, gradient)
        return (both, numbers) if both else None

    def signature(self) -> tuple[Any, ...]:
        """Its formulas, and its numbers' bits."""
        gradient, numbers = self.kept_gradient or (None, self.numbers)
        return self.formula, gradient, np.array(numbers).tobytes()

    def _both_forward(self) -> tuple[Any, Any]:
        return in_numpy(self.formula, _probes(1), self.numbers), _called(self.layer, "forward", *_probes(1))[:1]

    def _both_backward(self, traced: Formula) -> tuple[Any, Any]:
        x, dy = _probes(2)
        y, cache = _called(self.layer, "forward", x)
        return in_numpy(traced, [x, y, dy], self.trace.numbers), [_called(self.layer, "backward", dy, cache)]


def vanishes_with_dy(gradient: Formula, numbers: list[float]) -> bool:
    def is_zero(operation: str, *operands: bool) -> bool:
        if operation in ("multiply", "divide"):
            return operands[0] or (operands[1] and operation == "multiply")
        return all(operands[1:]) if operation == "where" else operation in ARITHMETIC and all(operands)

    return gradient.evaluate(is_zero, {X: False, Y: False, DY: True}, [number == 0 for number in numbers])[0]


def tracer(layer: Any, pooled: bool = False) -> Callable[[Any], Activation]:
    """What a node calls with each batch's context. A built-in layer is traced once, since a change ends the plan."""

    def trace(context: Any) -> Activation:
        activation = Activation(layer, pooled)
        if context.backward:
            gradient = activation.trace_gradient()  # now, while the plain layer can still take over
            activation.kept_gradient = gradient if context.backward_first else None
        if context.checks is not None:
            context.checks.append(functools.partial(is_same, activation, context._replace(checks=None, prepared=None)))
        return activation

    def is_same(old: Activation, context: Any) -> bool:
        try:
            new = evaluating.call(trace, context) if old.in_eval_mode else trace(context)
        except NoFormula:
            return False
        return new.signature() == old.signature()

    if not is_built_in(layer) or not _is_fixed(tuple(vars(layer).values())):
        return trace
    activation = _traced_once(layer) if vars(layer) else _with_no_options(layer.__class__)
    return lambda context: activation


def _traced_once(layer: Any) -> Activation:
    activation = Activation(layer)
    activation.kept_gradient = activation.trace_gradient()
    return activation


_with_no_options = functools.cache(lambda kind: _traced_once(kind()))


@functools.lru_cache(1024)
def _reading_y(forward: Formula) -> tuple[Any, ...]:
    return tuple(("input", Y) if index == forward.outputs[0] else step for index, step in enumerate(forward.steps))


@functools.lru_cache(1024)
def _with_slope(forward: Formula, gradient: Formula) -> Formula | None:
    operation, *operands = gradient.steps[gradient.outputs[0]]
    if operation != "multiply" or gradient.steps[operands[0]] != ("input", DY):
        return None
    both = formula(forward.steps + gradient.steps[len(forward.steps) :], (forward.outputs[0], operands[1]))
    return None if DY in both.inputs else both


def update_formula(optimizer: Any, lr: float, decay: float, slots: int) -> Traced:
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


def traced(function: Callable[..., Sequence[Any]], inputs: int) -> Traced:
    """The formula of one of minidl's own functions."""
    trace = Trace(inputs)
    return trace.results(function(*(Symbol(trace, i) for i in range(inputs)))), trace.numbers
