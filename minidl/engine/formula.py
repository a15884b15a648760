"""A *formula* is what some NumPy code does to each element. It is found by running that code on symbols.

Its *steps* are an operation and the numbers of earlier steps. Python's numbers are kept apart from the steps, so that
they are a kernel's arguments. A bool is 0 or 1.
"""

import functools
import importlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ..backend import Array

Step = tuple[Any, ...]

FLOAT, BOOL = np.dtype(np.float32), np.dtype(bool)
MOST_STEPS = 1000
ARITHMETIC = "add", "subtract", "multiply", "divide", "negative", "positive", "absolute", "sign", "maximum", "minimum"
FUNCTIONS = "sqrt", "exp", "expm1", "log", "log1p", "tanh", "erfc", "power"
COMPARISONS = "greater", "greater_equal", "less", "less_equal", "equal", "not_equal"
OPERATIONS = {*ARITHMETIC, *FUNCTIONS, *COMPARISONS}  # NumPy's names. With "where", every backend has just these.
NARROWER = "Try math.sqrt for np.sqrt of a number, and astype(x.dtype) for a mask"
LOGIC = {"bitwise_and": "minimum", "bitwise_or": "maximum", "bitwise_xor": "not_equal", "add": "maximum"}


class NoFormula(Exception):
    """Its message says what the code did that a formula cannot."""


class Formula:
    """Make one with ``formula``, so that equal formulas are one object, which is quick to use as a key."""

    def __init__(self, steps: tuple[Step, ...], outputs: tuple[int, ...]):
        self.steps, self.outputs, needed = steps, outputs, set(outputs)
        for index in reversed(range(len(steps))):
            if index in needed and steps[index][0] not in ("input", "number"):
                needed.update(steps[index][1:])
        self.needed = sorted(needed)
        self.inputs = sorted({steps[index][1] for index in needed if steps[index][0] == "input"})  # that it reads
        self.is_costly = any(steps[index][0] in FUNCTIONS for index in needed)

    def __repr__(self) -> str:
        return repr(([(index, self.steps[index]) for index in self.needed], self.outputs))

    def evaluate(self, apply: Callable[..., Any], inputs: Mapping[int, Any] | Sequence[Any], numbers: Any) -> list[Any]:
        """The outputs, where ``apply(operation, *operands)`` does each step."""
        values: dict[int, Any] = {}
        for index in self.needed:
            operation, *operands = self.steps[index]
            if operation in ("input", "number"):
                values[index] = (inputs if operation == "input" else numbers)[operands[0]]
            else:
                values[index] = apply(operation, *map(values.get, operands))
        return [values[index] for index in self.outputs]


formula = functools.lru_cache(4096)(Formula)
IDENTITY = formula((("input", 0),), (0,))


@functools.lru_cache(1024)
def of_sum(function: Formula, add: bool, keep: bool) -> Formula:
    """``function(a + b)``, or of just ``a`` unless asked to ``add``. To ``keep`` is to give the sum as well."""
    head: list[Step] = [("input", 0), ("input", 1), ("add", 0, 1) if add else ("positive", 0), ("positive", 2)]
    rest = [
        step if step[0] in ("number", "input") else (step[0], *(i + 3 for i in step[1:])) for step in function.steps[1:]
    ]
    return formula((*head, *rest), (*(i + 3 for i in function.outputs), 2)[: 1 + keep])


def in_numpy(function: Formula, inputs: Sequence[Array], numbers: Sequence[float]) -> list[Array]:
    """Slowly, on NumPy's or CuPy's arrays."""

    def apply(operation: str, *operands: Array) -> Array:
        return _function(operation)(*operands).astype(FLOAT)

    with np.errstate(all="ignore"):
        return function.evaluate(apply, inputs, np.array(numbers, FLOAT))


class Trace:
    """The steps and numbers so far. Code may not write into a symbol whose step is below ``fixed``."""

    def __init__(self, inputs: int, writable: bool = False):
        self.steps: list[Step] = [("input", i) for i in range(inputs)]
        self.numbers: list[float] = []
        self.fixed, self.failure = 0 if writable else inputs, ""

    def end(self, reason: str) -> NoReturn:
        """The reason is kept as well, in case the code catches the error and goes on."""
        self.failure = self.failure or reason
        raise NoFormula(reason)

    def step(self, *step: Any) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def index(self, value: Any) -> int:
        """The step of a symbol, or a new one for a number."""
        if type(value) is Symbol:
            return value.index if value.trace is self else self.end("it uses an array from an earlier call")
        self.numbers.append(float(value))
        return self.step("number", len(self.numbers) - 1)

    def type_of(self, value: Any) -> Any:
        """As NumPy sees it: Python's own numbers take on the other operand's type."""
        if type(value) is Symbol:
            return value.dtype
        if type(value) in (float, int):
            return type(value)
        if type(value) is Opaque:
            self.end(value._reason)
        if isinstance(value, np.generic) or (type(value) is np.ndarray and not value.ndim):
            return value.dtype
        return BOOL if type(value) is bool else self.end(f"it computes with a {type(value).__name__}, not a number")

    def results(self, symbols: Iterable[Any]) -> Formula:
        outputs = []
        for symbol in symbols:
            if type(symbol) is not Symbol or symbol.dtype != FLOAT:
                self.end("its result is not a float32 array made from its input")
            outputs.append(self.index(symbol))
        if self.failure or len(self.steps) > MOST_STEPS:
            self.end(self.failure or f"it has over {MOST_STEPS} steps")
        return formula(tuple(self.steps), tuple(outputs))


class Opaque:
    """What traced code may hold and pass on, but not use."""

    def __init__(self, reason: str):
        self._reason = reason

    def __eq__(self, other: object) -> bool:
        return other is self or self._refuse()

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise NoFormula(self._reason)

    __getattr__ = __getitem__ = __setitem__ = __call__ = __bool__ = __float__ = __len__ = __repr__ = _refuse


def _ends(reason: str) -> Any:
    return lambda self, *_, **__: self.trace.end(reason)


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """It stands for a float32 or bool array, and records what is done with it."""

    __slots__ = "dtype", "index", "trace"
    shape, device = Opaque("it looks at a shape"), "cpu"  # a shape can be compared with another, and nothing more

    def __init__(self, trace: Trace, index: int, dtype: np.dtype[Any] = FLOAT):
        self.trace, self.index, self.dtype = trace, index, dtype

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, out: Any = None, **options: Any) -> "Symbol":
        trace = self.trace
        if method != "__call__" or options:
            trace.end(f"it calls {ufunc.__name__}" + (" with options" if method == "__call__" else f".{method}"))
        name, dtype, refusal = _operation(ufunc, *map(trace.type_of, operands))
        if refusal:
            trace.end(refusal)
        simple = name in OPERATIONS and name != "power"
        index = trace.step(name, *map(trace.index, operands)) if simple else self._lowered(name, operands)
        return Symbol(trace, index, dtype) if out is None else self._written(out[0], index, dtype)

    def _lowered(self, name: str, operands: Sequence[Any]) -> int:
        """The step for any other ufunc, made of ``OPERATIONS``."""
        trace = self.trace
        if name == "power" and type(operands[1]) is not Symbol and operands[1] in (0.5, -2, -1, 1, 2, 3, 4):
            return self._power(float(operands[1]))
        if name in ("square", "reciprocal"):
            return self._power(2 if name == "square" else -1)
        steps = [trace.index(operand) for operand in operands]
        if name in ("invert", "logical_not"):
            return trace.step("equal", steps[0], trace.index(0))
        if name.startswith("logical_"):
            steps = [trace.step("not_equal", step, trace.index(0)) for step in steps]
            name = LOGIC[name.replace("logical", "bitwise")]
        return trace.step(name, *steps) if name in OPERATIONS else trace.end(f"it calls {name}")

    def _power(self, exponent: float) -> int:
        if exponent == 0.5:
            return self.trace.step("sqrt", self.index)
        product = self.trace.step("positive", self.index)
        for _ in range(int(abs(exponent)) - 1):
            product = self.trace.step("multiply", product, self.index)
        return product if exponent > 0 else self.trace.step("divide", self.trace.index(1), product)

    def _written(self, target: Any, index: int, dtype: np.dtype[Any]) -> "Symbol":
        if type(target) is not Symbol or target.index < self.trace.fixed:
            self.trace.end("it writes into an array that it did not make")
        if target.dtype is BOOL is not dtype:
            self.trace.end("it writes numbers into an array of bools")
        target.index = index
        return target

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> "Symbol":
        if function is np.where and len(operands) == 3:
            dtype = np.result_type(*(x if type(x) in (float, int) else self.trace.type_of(x) for x in operands[1:]))
            self.trace.type_of(operands[0])
            return Symbol(self.trace, self.trace.step("where", *map(self.trace.index, operands))).astype(dtype)
        if function in (np.clip, np.copy) and operands and operands[0] is self:
            return getattr(self, function.__name__)(*operands[1:], **options)
        if function in (np.zeros_like, np.ones_like) and len(operands) == 1 and not options:
            return Symbol(self.trace, self.trace.index(function is np.ones_like), self.dtype)
        self.trace.end(f"it calls {function.__name__}")

    def clip(self, min: Any = None, max: Any = None) -> "Symbol":
        floored: Any = self.copy() if min is None else np.maximum(self, min)
        return floored if max is None else np.minimum(floored, max)

    def copy(self) -> "Symbol":
        return Symbol(self.trace, self.trace.step("positive", self.index), self.dtype)

    def astype(self, dtype: Any, copy: bool = True) -> "Symbol":
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self.copy() if copy else self
        if dtype not in (FLOAT, BOOL):
            self.trace.end(f"it makes an array of {dtype}, not float32. {NARROWER}")
        return self != 0 if dtype == BOOL else Symbol(self.trace, self.copy().index)

    def __setitem__(self, key: Any, value: Any) -> None:
        """All of it, or a number where a mask is true."""
        self.trace.type_of(value)
        step = self.trace.index(value)
        if type(key) is Symbol and key.dtype == BOOL and type(value) is not Symbol:
            step = self.trace.step("where", self.trace.index(key), step, self.index)
        elif key is not ... and not (type(key) is slice and key == slice(None)):
            self.trace.end("it picks out elements")
        self._written(self, self.trace.step("positive", step), FLOAT)

    def __getattr__(self, name: str) -> NoReturn:
        if hasattr(np.ndarray, name) and not name.startswith("__"):
            self.trace.end(f"it uses .{name}")
        raise AttributeError(name)

    __bool__ = __float__ = __int__ = _ends("it branches on a value, or makes a number of one")
    __len__ = __iter__ = __getitem__ = _ends("it indexes an array, or takes its length. Try np.where")
    __array__ = __repr__ = __reduce_ex__ = _ends("it converts, prints or keeps an array")


@functools.cache
def _operation(ufunc: Any, *types: Any) -> tuple[str, Any, str]:
    """A ufunc's name and the type of its result, for operands of those types; or why no formula can hold it."""
    if ufunc is not _function(name := ufunc.__name__) or ufunc.nout > 1:  # another library's could do anything
        return name, None, f"it calls {name}"
    *given, dtype = ufunc.resolve_dtypes((*types, None))
    if others := [each for each in (*given, dtype) if each not in (FLOAT, BOOL)]:
        return name, None, f"its {name} gives {others[0]}, not float32. {NARROWER}"
    return LOGIC.get(name, name) if given[0] == BOOL else name, FLOAT if dtype == FLOAT else BOOL, ""


def _function(name: str) -> Any:
    return getattr(importlib.import_module("scipy.special") if name == "erfc" else np, name, None)
