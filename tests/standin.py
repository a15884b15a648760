"""A strict stand-in for CuPy, so that the GPU path can be tested where there is no GPU.

It computes with NumPy, but its arrays refuse to mix with host arrays or to convert implicitly, wrap bad indices, and
come back in C order. It counts transfers, synchronisations and operations, and logs each name and keyword used.
"""

import collections
import operator
import types

import numpy as np
import scipy.fft

counts = collections.Counter()
used = collections.defaultdict(set)  # "cupy.ndarray.sum" -> {"axis", ...}
GPUS = 2
free_bytes = 1 << 34
current = 0

VIEWS = {"reshape", "transpose", "swapaxes", "ravel", "as_strided", "broadcast_to", "asarray", "real", "imag", "T"}
ALLOCATIONS = {"empty", "empty_like"}
SYNCHRONISING = {"nonzero", "bincount", "unique", "sliding_window_view"}
SEQUENCES = {"concatenate", "stack"}
MISSING = {"errstate", "vecdot", "unstack", "insert", "block", "random"}


class Device:
    def __init__(self, index=None):
        used["cupy.cuda.Device"]
        self.id = current if index is None else index

    def use(self):
        global current
        used["cupy.cuda.Device.use"]
        current = self.id

    def __enter__(self):
        self.before = Device()
        self.use()

    def __exit__(self, *error):
        self.before.use()

    def synchronize(self):
        used["cupy.cuda.Device.synchronize"]
        counts["synchronisations"] += 1

    @property
    def mem_info(self):
        used["cupy.cuda.Device.mem_info"]
        return free_bytes, free_bytes


class ndarray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, data, device=None):
        self._data, self.device = np.asarray(data), device or Device()

    def __array__(self, *args, **kwargs):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __deepcopy__(self, memo):
        return ndarray(self._data.copy(), self.device)

    def __len__(self):
        return len(self._data)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __repr__(self):
        return str(self._read())

    def _read(self):
        counts["synchronisations"] += 1
        counts["transfers"] += 1
        return self._data.copy()

    def get(self):
        used["cupy.ndarray.get"]
        return self._read()

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        member = getattr(self._data, name)
        used[f"cupy.ndarray.{name}"]
        if callable(member):
            return lambda *args, **kwargs: _call(
                f"cupy.ndarray.{name}", getattr(np.ndarray, name), self, *args, **kwargs
            )
        return ndarray(member, self.device) if isinstance(member, np.ndarray) else member

    def _index(self, index):
        parts = []
        for axis, part in enumerate(index if isinstance(index, tuple) else (index,)):
            part = _unwrap(part)
            if isinstance(part, np.ndarray) and part.dtype == bool:
                counts["synchronisations"] += 1
            elif isinstance(part, np.ndarray):
                counts["operations"] += 1
                part = part % max(self._data.shape[axis], 1)
            parts.append(part)
        return tuple(parts)

    def __getitem__(self, index):
        return ndarray(self._data[self._index(index)], self.device)

    def __setitem__(self, index, value):
        counts["operations"] += 1
        self._data[self._index(index)] = _unwrap(value)


def _unwrap(value, in_sequence=False):
    if isinstance(value, ndarray):
        return value._data
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    return [_unwrap(member) for member in value] if in_sequence else value


def _call(path, function, *args, **kwargs):
    name = path.rpartition(".")[2]
    used[path].update(kwargs)
    if kwargs.keys() & {"where", "initial", "mode", "writeable", "workers"} or ("fft" in path and "out" in kwargs):
        raise TypeError(f"{path} does not take all of {list(kwargs)}")
    arrays = [value for value in (*args, *kwargs.values()) if isinstance(value, ndarray)]
    if name not in VIEWS and any(array.device.id != current for array in arrays):
        raise ValueError(f"{path} on an array that is not on the current device")
    if isinstance(function, np.ufunc) and any(isinstance(value, list | tuple) for value in args):
        raise TypeError("Unsupported type <class 'list'>")
    counts["synchronisations"] += name in SYNCHRONISING
    if name == "take":
        kwargs["mode"] = "wrap"
    with np.errstate(all="ignore"):  # a GPU raises no warnings
        result = function(*(_unwrap(a, name in SEQUENCES) for a in args), **{k: _unwrap(v) for k, v in kwargs.items()})
    aliases = [array for array in arrays if array._data is result]
    counts["operations"] += name not in VIEWS | ALLOCATIONS and not (
        aliases and name in ("astype", "ascontiguousarray")
    )
    if aliases:
        return aliases[0]
    if isinstance(result, tuple):
        return tuple(map(ndarray, result))
    if name in VIEWS and arrays:
        return ndarray(result, arrays[0].device)
    return None if result is None else ndarray(np.asarray(result, order="C"))


def _add_operators():
    def forward(name):
        function = getattr(operator, name)
        return lambda *operands: _call(f"cupy.ndarray.{name}", function, *operands)

    def reflected(name):
        function = getattr(operator, name)
        return lambda a, b: _call(f"cupy.ndarray.{name}", function, b, a)

    binary = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "rshift"]
    for name in binary:
        setattr(ndarray, f"__r{name}__", reflected(f"__{name}__"))
    for name in [*binary, *(f"i{name}" for name in binary), "lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
        setattr(ndarray, f"__{name}__", forward(f"__{name}__"))
    for kind in (float, int, bool):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, kind=kind: kind(self._read()))


class _Namespace(types.ModuleType):
    def __init__(self, name, twin, **members):
        super().__init__(name)
        vars(self).update(members, _twin=twin)

    def __getattr__(self, name):
        if name.startswith("_") or name in MISSING:
            raise AttributeError(name)
        member, path = getattr(self._twin, name), f"{self.__name__}.{name}"
        if isinstance(member, types.ModuleType):
            return _Namespace(path, member)
        return lambda *args, **kwargs: _call(path, member, *args, **kwargs)


def _asarray(value):
    used["cupy.asarray"]
    if isinstance(value, ndarray):
        return value
    counts["transfers"] += 1
    return ndarray(np.array(value))


def _logged(path, result):
    def function(*args):
        used[path]
        return result

    return function


_add_operators()
_runtime = types.SimpleNamespace(getDeviceCount=_logged("cupy.cuda.runtime.getDeviceCount", GPUS))
cuda = types.SimpleNamespace(Device=Device, runtime=_runtime, is_available=_logged("cupy.cuda.is_available", True))
_plans = types.SimpleNamespace(
    get_size=_logged("cupy.fft._cache.PlanCache.get_size", 16),
    set_size=_logged("cupy.fft._cache.PlanCache.set_size", None),
)
_fft = types.SimpleNamespace(
    config=types.SimpleNamespace(get_plan_cache=_logged("cupy.fft.config.get_plan_cache", _plans))
)
MODULES = {
    "cupy": _Namespace("cupy", np, ndarray=ndarray, asarray=_asarray, cuda=cuda, fft=_fft),
    "cupyx.scipy.fft": _Namespace("cupyx.scipy.fft", scipy.fft),
}
