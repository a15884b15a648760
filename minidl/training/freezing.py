"""Keep an optimizer from moving parameters that are not being trained, as its momentum and weight decay would."""

from collections.abc import Callable

from ..backend import array_module, device_for
from ..layers.base import Layer
from ..optim import Optimizer


class Idle:
    """Those frozen since the optimizer was made; and those outside the net, on a step that gives them no gradient."""

    def __init__(self, net: Layer, optimizer: Optimizer):
        self.optimizer, self.in_net = optimizer, set(net.tensors().values())
        learning = {item for _, item in net.walk(trainable=True)}
        self.places = [i for i, parameter in enumerate(optimizer.params) if parameter not in learning]

    def spared_by(self, step: Callable[[], None]) -> None:
        """Call ``step``, and put back their values and the optimizer's state for them."""
        before, kept = list(self.optimizer.arrays()) if self.places else [], []
        for i in self.places:
            value, grad, *state = before[i]
            with device_for(value):
                idle = ~grad.any() | (self.optimizer.params[i] in self.in_net)
                kept.append((idle, [array.copy() for array in (value, *state)]))
        try:
            step()
        finally:
            for i, (idle, copies) in zip(self.places, kept):
                for array, copy in zip((self.optimizer.params[i].value, *self.optimizer._state[i].values()), copies):
                    with device_for(array):
                        array[...] = array_module(array).where(idle, copy, array)
