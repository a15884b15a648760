"""``Layer``: the contract that every layer keeps, and what each gets for free."""

import inspect
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..backend import Array, device_of, move, on_its_device, resolve_device, to_numpy, using
from ..validation import as_numbers, require_int
from .assignment import check_assignment
from .description import constructor_call, table
from .mode import evaluating
from .tensors import Buffer, Parameter, Shape
from .tracing import Visit, duplicate, trace

PYTORCH_COUNTER = "num_batches_tracked"  # its BatchNorm saves one, and ours has no use for it


class Layer:
    """Subclass it and write ``forward`` and ``backward``. Parameters and child layers are found in its attributes."""

    # What a model file says about a whole net. ``save`` writes them and ``load`` sets them.
    classes: Sequence[str] | None = None
    input_shape: Shape | None = None
    notes: dict[str, Any] | None = None

    _trainable = True  # whether parameters() looks inside
    _unnamed = ""  # an attribute that is left out of names: "0.weight", not "layers.0.weight"

    def forward(self, x: Array) -> tuple[Array, Any]:
        """``(y, cache)``. The cache holds whatever ``backward`` will need."""
        raise NotImplementedError(f"{type(self).__name__} needs forward(self, x), returning (y, cache)")

    def backward(self, dy: Array, cache: Any) -> Array:
        """Add to each parameter's ``grad``, and return ``dx``; or ``None`` if the input has no gradient."""
        raise NotImplementedError(f"{type(self).__name__} needs backward(self, dy, cache), returning dx")

    def backward_params(self, dy: Array, cache: Any) -> None:
        """``backward`` for a caller that has no use for ``dx``."""
        self.backward(dy, cache)

    @on_its_device
    def __call__(self, x: Array) -> Array:
        """Inference: ``forward`` in eval mode, without the cache."""
        return evaluating.call(checked_forward, self, x)[0]

    def __init_subclass__(cls) -> None:
        for name in "forward", "backward", "backward_params":  # with several GPUs, each works on that of its array
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, on_its_device(method))
        # A backward_params that was written for a parent's backward must not bypass a new one.
        nearest = next(vars(base) for base in cls.__mro__ if {"backward", "backward_params"} & vars(base).keys())
        if "backward_params" not in nearest:
            cls.backward_params = Layer.backward_params  # type: ignore[method-assign]

    # What a layer holds

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, Buffer)
        super().__setattr__(name, value)

    def walk(self, *, trainable: bool = False) -> Iterator[tuple[str, "Layer | Buffer"]]:
        """Every layer, parameter and buffer inside this one, by name, in order of definition and with repeats."""
        return _walk(self, (), (), trainable)

    def _members(self) -> dict[str, Any]:
        return {"" if name == self._unnamed else name: value for name, value in vars(self).items()}

    def sublayers(self) -> list[tuple[str, "Layer"]]:
        """Every layer inside this one, by name."""
        return [(name, item) for name, item in self.walk() if isinstance(item, Layer)]

    def tensors(self) -> dict[str, Buffer]:
        """Every parameter and buffer by name."""
        return {name: item for name, item in self.walk() if isinstance(item, Buffer)}

    def parameters(self) -> list[Parameter]:
        """The parameters to train, each of them once."""
        return list(dict.fromkeys(item for _, item in self.walk(trainable=True) if isinstance(item, Parameter)))

    def state_dict(self) -> dict[str, Array]:
        """Host copies of all parameters and buffers."""
        return {name: to_numpy(tensor.value).copy() for name, tensor in self.tensors().items()}

    def load_state_dict(self, state: Mapping[str, Array]) -> None:
        """Copy in exactly the names and shapes that ``state_dict`` gives, or change nothing."""
        tensors = self.tensors()
        state = {name: a for name, a in state.items() if name in tensors or not name.endswith(PYTORCH_COUNTER)}
        values = matching_state(state, {name: tensor.value for name, tensor in tensors.items()})
        first: dict[Buffer, str] = {}
        for name, tensor in tensors.items():
            twin = first.setdefault(tensor, name)
            if twin != name and to_numpy(values[twin]).tobytes() != to_numpy(values[name]).tobytes():
                raise ValueError(f"the state does not fit: {twin} and {name} differ, but are one tensor in this net")
        for name, tensor in tensors.items():
            tensor.value = values[name]

    def to(self, device: str) -> Self:
        """Move parameters, gradients and buffers to ``device``, in place."""
        device = resolve_device(device)
        for tensor in self.tensors().values():
            tensor.value = move(tensor.value, device)
            if isinstance(tensor, Parameter):
                tensor.grad = move(tensor.grad, device)
        return self

    def astype(self, dtype: Any) -> Self:
        """Cast parameters, gradients and float buffers to float32 or float64, in place."""
        if np.dtype(dtype) not in (np.float32, np.float64):
            raise TypeError(f"dtype must be float32 or float64, got {np.dtype(dtype)}")
        for tensor in self.tensors().values():
            with using(device_of(tensor.value)):
                if tensor.value.dtype.kind == "f":
                    tensor.value = as_numbers(tensor.value).astype(dtype, copy=False)
                if isinstance(tensor, Parameter):
                    tensor.grad = tensor.grad.astype(dtype, copy=False)
        return self

    # How a layer describes itself

    def summary(self, input_shape: Sequence[int], *, batch_size: int = 64) -> str:
        """A table of the layers for one sample's shape, with AutoConv's choices at ``batch_size``."""
        net, visits = self.trace_sample(input_shape)
        return table(net, visits, lambda visit: visit.layer.method_for(visit.x, batch_size))

    def trace_sample(self, input_shape: Sequence[int]) -> tuple["Layer", list[Visit]]:
        """A copy of this layer, and the way that one blank sample takes through it."""
        if isinstance(input_shape, int):
            raise TypeError(f"input_shape must be one sample's shape, such as ({input_shape},), got {input_shape}")
        shape = (1, *(require_int("each size in input_shape", size) for size in input_shape))

        def attempt(x: Array) -> tuple[Layer, list[Visit]]:
            net = duplicate(self)
            x = move(x, placement(net, x)[0])
            return net, trace([("", net), *net.sublayers()], lambda: evaluating.call(checked_forward, net, x))

        try:
            return attempt(np.zeros(shape, np.float32))
        except (TypeError, IndexError):  # the net may look its input up
            return attempt(np.zeros(shape, np.int64))

    def method_for(self, x: Array, batch_size: int) -> str:
        """For a summary: the method that this layer would pick for samples like ``x``, if it has a choice."""
        return ""

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return constructor_call(self)


def checked_forward(layer: Layer, x: Array) -> tuple[Array, Any]:
    """``layer.forward(x)``. A bare array would otherwise unpack, in silence, into its first two samples."""
    result = layer.forward(x)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise TypeError(f"{type(layer).__name__}.forward must return (y, cache), got {type(result).__name__}")
    return result


def placement(layer: Layer, x: Array) -> tuple[str, Any]:
    """The device and float type of a layer's tensors, or of ``x`` if it has none."""
    values = (item.value for _, item in layer.walk() if isinstance(item, Buffer))
    like = next((value for value in values if value.dtype.kind == "f"), x)
    return device_of(like), like.dtype


def matching_state(state: Mapping[str, Array], current: Mapping[str, Array]) -> dict[str, Array]:
    """Copies of ``state``'s arrays in the types and on the devices of ``current``, if all names and shapes match."""
    given = {name: as_numbers(to_numpy(value), name) for name, value in state.items()}
    shapes = {name: value.shape for name, value in given.items() if name in current}
    problems = {
        "missing": [name for name in current if name not in given],
        "not expected": [name for name in given if name not in current],
        "of another shape": [
            f"{name} is {shape}, expected {current[name].shape}"
            for name, shape in shapes.items()
            if shape != current[name].shape
        ],
    }
    lines = [
        f"\n  {len(names)} {problem}: {', '.join(names[:4])}{', ...' * (len(names) > 4)}"
        for problem, names in problems.items()
        if names
    ]
    if lines:
        raise ValueError(
            f"the state does not fit. Of its {len(given)} tensors and the {len(current)} needed:{''.join(lines)}"
        )
    return {name: move(given[name].astype(like.dtype, order="C"), device_of(like)) for name, like in current.items()}


def _walk(item: Any, path: tuple[str, ...], above: tuple[int, ...], trainable: bool) -> Iterator[tuple[str, Any]]:
    if id(item) in above:  # a child that refers back to its parent
        return
    if above and isinstance(item, Layer | Buffer):
        yield ".".join(filter(None, path)), item
    members: Any = ()
    if isinstance(item, Layer) and (item._trainable or not trainable):
        members = item._members().items()
    elif isinstance(item, dict | list | tuple):
        members = item.items() if isinstance(item, dict) else enumerate(item)
    for name, member in members:
        if isinstance(member, Layer | Buffer | dict | list | tuple):
            yield from _walk(member, (*path, str(name)), (*above, id(item)), trainable)
