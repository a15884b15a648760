"""All that touches LLVM or Numba's insides: a vector type, atomic counters, and compiling with a cache.

A function marked ``@unrolled`` runs once, while Numba compiles its caller. Its arguments are ``Value`` objects, whose
operators write instructions. So its Python loops and lists cost nothing later, and its vectors stay in registers.
"""

import contextlib
import functools
import hashlib
import sys
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated, Any

import llvmlite.binding
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from ...interrupts import undisturbed
from ...policy import notice
from . import cache

FEATURES = numba.config.CPU_FEATURES
if FEATURES is None:
    FEATURES = llvmlite.binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in FEATURES else 8  # the float32 numbers in a vector
ARM = llvmlite.binding.get_process_triple().startswith(("aarch64", "arm64"))
X86 = llvmlite.binding.get_process_triple().startswith("x86_64")

_MACHINE = FEATURES, numba.config.CPU_NAME, sys.version_info[:2]
_OPTIONS = {"error_model": "numpy", "_nrt": False}

Floats = Annotated[Any, types.CPointer(types.float32)]  # the address of some numbers
Doubles = Annotated[Any, types.CPointer(types.float64)]
Table = Annotated[Any, types.CPointer(types.int64)]

_I32, _I64, _VECTOR = ir.IntType(32), ir.IntType(64), ir.VectorType(ir.FloatType(), LANES)
_BITS = ir.VectorType(_I32, LANES)
_builder: Any = None  # where instructions go. Numba compiles one function at a time, under a lock.


class _VectorType(types.Type):  # type: ignore[misc]
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any):
        super().__init__(manager, kind, _VECTOR)


class Value:
    """A whole number, an address or a vector that the kernel will have. ``kind`` is its Numba type."""

    def __init__(self, code: Any, kind: Any):
        self.code, self.kind = code, kind

    def __add__(self, other: Any) -> "Value":
        if isinstance(self.kind, types.CPointer):
            return Value(_builder.gep(self.code, [_whole(other)]), self.kind)
        return Value(_builder.add(self.code, _whole(other)), self.kind)

    def __mul__(self, other: Any) -> "Value":
        return Value(_builder.mul(self.code, _whole(other)), self.kind)

    def __gt__(self, other: Any) -> Any:
        return _builder.icmp_signed(">", self.code, _whole(other))

    def __getitem__(self, index: Any) -> "Value":
        return Value(_builder.load((self + index).code), self.kind.dtype)

    def at_most(self, limit: Any) -> "Value":
        return Value(_builder.select(self > limit, _whole(limit), self.code), self.kind)


def _arithmetic(instruction: str, swapped: bool = False) -> Callable[..., Any]:
    def apply(self: "Vector", other: Any) -> Any:
        if not isinstance(other, Vector | int | float):
            return NotImplemented  # which leaves it to NumPy, for an array of vectors
        if not isinstance(other, Vector) and other == 0:  # so that the zeros in a constant matrix cost nothing
            return {"fmul": 0, "fadd": self, "fsub": -self if swapped else self}[instruction]
        pair = (vector(other).code, self.code) if swapped else (self.code, vector(other).code)
        return Vector(getattr(_builder, instruction)(*pair, flags=["contract"]))

    return apply


class Vector:
    """``LANES`` numbers, with arithmetic on all at once. A product and a sum may fuse, and then round only once."""

    kind = _VectorType("Vector")

    def __init__(self, code: Any):
        self.code = code

    __add__ = __radd__ = _arithmetic("fadd")
    __mul__ = __rmul__ = _arithmetic("fmul")
    __sub__, __rsub__ = _arithmetic("fsub"), _arithmetic("fsub", swapped=True)
    __truediv__ = _arithmetic("fdiv")

    def __neg__(self) -> "Vector":
        return Vector(_builder.fneg(self.code, flags=["contract"]))

    def __abs__(self) -> "Vector":
        return builtin("fabs", self)

    def sqrt(self) -> "Vector":
        return builtin("sqrt", self)

    def exact(self, instruction: str, other: "Vector") -> "Vector":
        """One that never fuses, and so rounds as NumPy's does. On Arm, a sum that may fuse does so with any product."""
        return Vector(getattr(_builder, instruction)(self.code, other.code))


def _bitwise(instruction: str) -> Callable[..., "Bits"]:
    def apply(self: "Bits", other: Any) -> "Bits":
        code = other.code if isinstance(other, Bits) else ir.Constant(_BITS, [int(other)] * _BITS.count)
        return Bits(getattr(_builder, instruction)(self.code, code))

    return apply


class Bits:
    """A vector's bits, as unsigned 32-bit numbers."""

    def __init__(self, source: Any):
        self.code = _builder.bitcast(source.code, _BITS) if isinstance(source, Vector) else source

    __add__, __sub__, __mul__, __and__, __or__, __xor__ = map(_bitwise, ("add", "sub", "mul", "and_", "or_", "xor"))
    __lshift__, __rshift__ = _bitwise("shl"), _bitwise("lshr")

    def astype(self, _: object) -> Vector:
        """The numbers, taken as signed, in float32."""
        return Vector(_builder.sitofp(self.code, _VECTOR))

    def view(self) -> Vector:
        return Vector(_builder.bitcast(self.code, _VECTOR))


def builtin(name: str, *operands: Any) -> Vector:
    """One of LLVM's own functions, such as ``"fma"``."""
    return Vector(_call(f"llvm.{name}", _VECTOR, *(vector(operand).code for operand in operands)))


def vector(value: Any) -> Vector:
    """A number in every lane."""
    if isinstance(value, Value):
        first = _builder.insert_element(ir.Constant(_VECTOR, None), value.code, _I32(0))
        return shuffle(Vector(first), Vector(first), [0] * _VECTOR.count)
    return value if isinstance(value, Vector) else Vector(ir.Constant(_VECTOR, [float(value)] * _VECTOR.count))


def where(a: Any, comparison: str, b: Any, yes: Any, no: Any) -> Vector:
    """Lane by lane. As in Python, only ``"!="`` holds for a NaN."""
    compare = _builder.fcmp_unordered if comparison == "!=" else _builder.fcmp_ordered
    holds = compare(comparison, vector(a).code, vector(b).code)
    return Vector(_builder.select(holds, vector(yes).code, vector(no).code))


def shuffle(a: Vector, b: Vector, lanes: Sequence[int]) -> Vector:
    """Those lanes of ``a`` and ``b`` laid end to end."""
    return Vector(_builder.shuffle_vector(a.code, b.code, ir.Constant(ir.VectorType(_I32, len(lanes)), list(lanes))))


def load(address: Value, lanes: Value | None = None) -> Vector:
    """Given ``lanes``, it reads only so many numbers, and the rest are 0."""
    pointer = _builder.bitcast(address.code, _VECTOR.as_pointer())
    if lanes is None:
        return Vector(_builder.load(pointer, typ=_VECTOR, align=1))
    cell = cgutils.alloca_once(_builder, _VECTOR)
    for whole in cases(lanes > LANES - 1) if ARM else [False]:  # NEON does a masked load one lane at a time
        masked = "llvm.masked.load", _VECTOR, pointer, _I32(1), _mask(lanes), vector(0).code
        _builder.store(load(address).code if whole else _call(*masked), cell)
    return Vector(_builder.load(cell))


def store(address: Value, value: Any, lanes: Value | None = None) -> None:
    """Given fewer ``lanes`` than all, it writes them in runs of 4, 2 and 1. Masked stores are slow on AMD's cores."""
    value = Vector(vector(value).code)
    if lanes is None:
        _builder.store(value.code, _builder.bitcast(address.code, _VECTOR.as_pointer()), align=1)
        return
    for run in (LANES >> level for level in range(1, LANES.bit_length())):
        count = Value(_builder.and_(lanes.code, _I64(run)), lanes.kind)
        with when(count > 0):
            first = shuffle(value, value, range(run)).code
            _builder.store(first, _builder.bitcast(address.code, first.type.as_pointer()), align=1)
        rest = shuffle(value, value, range(run, run + LANES))
        address, value = address + count, Vector(_builder.select(count > 0, rest.code, value.code))


@contextlib.contextmanager
def interleaved(count: int) -> Iterator[None]:
    """In this ``with`` block a ``Vector`` is so many. Their instructions take turns, so none waits for the last."""
    global _VECTOR, _BITS
    usual = _VECTOR, _BITS
    try:
        _VECTOR, _BITS = (ir.VectorType(kind.element, count * LANES) for kind in usual)
        yield
    finally:
        _VECTOR, _BITS = usual


def cases(condition: Any) -> Iterator[bool]:
    """A loop over this writes the code for ``True`` and for ``False``. The kernel will run one of them."""
    with _builder.if_else(condition) as branches:
        for case, branch in zip((True, False), branches):
            with branch:
                yield case


def when(condition: Any) -> contextlib.AbstractContextManager[Any]:
    """The kernel will run the code of this ``with`` block only if the condition holds."""
    return _builder.if_then(condition)


def repeat(count: Value, step: Callable[[Value, list[Vector]], list[Vector]], start: list[Vector]) -> list[Vector]:
    """A loop that the kernel runs: ``vectors = step(i, vectors)`` for each ``i`` below ``count``."""
    cells = [cgutils.alloca_once_value(_builder, each.code) for each in start]
    with cgutils.for_range(_builder, count.code) as loop:
        for cell, each in zip(cells, step(Value(loop.index, count.kind), [Vector(_builder.load(c)) for c in cells])):
            _builder.store(each.code, cell)
    return [Vector(_builder.load(cell)) for cell in cells]


def _mask(lanes: Value) -> Any:
    numbers = ir.Constant(ir.VectorType(_I32, LANES), list(range(LANES)))
    first = _builder.insert_element(numbers, _builder.trunc(lanes.code, _I32), _I32(0))
    return _builder.icmp_signed("<", numbers, _builder.shuffle_vector(first, first, ir.Constant(numbers.type, None)))


def _whole(value: Any) -> Any:
    return value.code if isinstance(value, Value) else _I64(value)


def _call(name: str, result: Any, *arguments: Any) -> Any:
    name += f".v{_VECTOR.count}f32" + (".p0" if "masked" in name else "")
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return _builder.call(cgutils.get_or_insert_function(_builder.module, signature, name), arguments)


# From Python to Numba


def unrolled(function: Callable[..., Any]) -> Any:
    """Numba code can call the result, with numbers, addresses, vectors and tuples of them."""

    def write(builder: Any, arguments: Any, kind: Any) -> tuple[Any, Any]:
        global _builder
        _builder = builder
        return _packed(function(*_unpacked(arguments, kind)))

    @functools.cache
    def result_of(kind: Any) -> Any:
        """The type that it returns, which only writing the code can tell."""
        notice("compiling kernels for this processor; later runs will reuse them")
        layout = numba.core.registry.cpu_target.target_context.get_value_type(kind)
        draft = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), [layout]), "draft")
        return write(ir.IRBuilder(draft.append_basic_block()), draft.args[0], kind)[1]

    def typer(context: Any, *kinds: Any) -> Any:
        kind = types.StarArgTuple.from_types([types.unliteral(each) for each in kinds])
        return result_of(kind)(kind), lambda context, builder, signature, values: write(builder, values[0], kind)[0]

    return _without_identity(intrinsic(typer))


def _unpacked(code: Any, kind: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        members = [_unpacked(_builder.extract_value(code, i), member) for i, member in enumerate(kind)]
        return kind.instance_class(*members) if isinstance(kind, types.BaseNamedTuple) else members
    return Vector(code) if kind == Vector.kind else Value(code, kind)


def _packed(result: Any) -> tuple[Any, Any]:
    if isinstance(result, list):  # of things of one kind
        codes, kinds = zip(*map(_packed, result))
        return cgutils.pack_array(_builder, codes), types.UniTuple(kinds[0], len(kinds))
    return (_I64(0), types.int64) if result is None else (result.code, result.kind)


def _without_identity(function: Any) -> Any:
    """The cache's key pickles a kernel's helpers, each with a random id that would make every look-up miss."""
    function.__reduce_ex__ = lambda protocol: (str, ())
    return function


def helper(function: Any, *variant: Any) -> Any:
    """A Numba function for kernels to call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    return _without_identity(numba.njit(**options)(_named(function, variant)))


def kernel(function: Any, arguments: Sequence[Any], *variant: Any) -> Any:
    """A C function. ``variant`` tells apart the kernels that are made from one Python function."""
    signature, function = types.void(*map(_numba_type, arguments)), _named(function, variant)

    def build() -> Any:
        with contextlib.suppress(RuntimeError, OSError):  # no folder can be written, or the disk is full
            return cache.checked(function, lambda: numba.cfunc(signature, cache=True, **_OPTIONS)(function))
        return numba.cfunc(signature, **_OPTIONS)(function)

    # Python maps and unmaps memory whenever a call crosses the end of a block of its stack. This makes one large block.
    build.__code__ = build.__code__.replace(co_stacksize=1 << 16)
    return undisturbed(build)


def _named(function: Any, variant: Any) -> Any:
    digest = hashlib.sha256(f"{_MACHINE}{variant}".encode()).hexdigest()[:16]
    function.__qualname__ = f"{function.__name__}_{cache.VERSION}_{digest}"
    return function


def _numba_type(hint: Any) -> Any:
    """``[kind]`` is the address of one of that kind."""
    if isinstance(hint, list):
        return types.CPointer(_numba_type(hint[0]))
    if isinstance(hint, tuple):
        return types.BaseTuple.from_types(list(map(_numba_type, hint)))
    if hasattr(hint, "_fields"):
        members = typing.get_type_hints(hint, include_extras=True).values()
        return types.BaseTuple.from_types(list(map(_numba_type, members)), hint)
    return types.int64 if hint is int else hint.__metadata__[0]


@unrolled
def at(address: Value, offset: Value) -> Value:
    return address + offset


# What threads need


@unrolled
def read_shared(table: Value, index: Value) -> Value:
    return Value(_builder.load_atomic((table + index).code, "seq_cst", 8, typ=_I64), types.int64)


@unrolled
def add_shared(table: Value, index: Value, amount: Value) -> None:
    _builder.atomic_rmw("add", (table + index).code, amount.code, "seq_cst")


@unrolled
def replace_shared(table: Value, index: Value, old: Value, new: Value) -> Value:
    """Whether it still held ``old``, and so now holds ``new``."""
    outcome = _builder.cmpxchg((table + index).code, old.code, new.code, "seq_cst")
    return Value(_builder.extract_value(outcome, 1), types.boolean)


@unrolled
def table_at(address: Value) -> Value:
    return Value(_builder.inttoptr(address.code, _I64.as_pointer()), _numba_type(Table))


@unrolled
def call_at(address: Value, *arguments: Value) -> None:
    """Call the C function that is there."""
    signature = ir.FunctionType(ir.VoidType(), [argument.code.type for argument in arguments])
    _builder.call(_builder.inttoptr(address.code, signature.as_pointer()), [argument.code for argument in arguments])


@unrolled
def local_table() -> Value:
    """Room on the stack for a kernel's arguments."""
    return Value(cgutils.alloca_once(_builder, _I64, MOST_WORDS), _numba_type(Table))


MOST_WORDS = 128


# A *subnormal* number, below 1e-38, costs some processors over 100 cycles. These bits make a thread take it for 0.
FLUSH_TO_ZERO = 1 << 24 if ARM else 1 << 15 | 1 << 6
llvmlite.binding.initialize_native_asmparser()


@unrolled
def float_setting() -> Value:
    """This thread's floating-point control register."""
    if ARM:
        return Value(_builder.asm(ir.FunctionType(_I64, []), "mrs $0, fpcr", "=r", [], True), types.int64)
    return Value(_builder.zext(_mxcsr("stmxcsr", _I32(0)), _I64), types.int64)


@unrolled
def set_float_setting(bits: Value) -> None:
    if ARM:
        _builder.asm(ir.FunctionType(ir.VoidType(), [_I64]), "msr fpcr, $0", "r,~{memory}", [bits.code], True)
    else:
        _mxcsr("ldmxcsr", _builder.trunc(bits.code, _I32))


def _mxcsr(instruction: str, value: Any) -> Any:
    """On x86, that register is read and written through memory."""
    cell = cgutils.alloca_once_value(_builder, value)
    if X86:
        _builder.asm(ir.FunctionType(ir.VoidType(), [cell.type]), f"{instruction} ($0)", "r,~{memory}", [cell], True)
    return _builder.load(cell)
