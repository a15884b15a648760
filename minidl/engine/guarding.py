"""How a GPU watches its own steps, so that the host need not wait to look at them."""

import copy
from collections.abc import Sequence

import numpy as np

from ..backend import Array, array_module, device_of
from .gpu import updates

LARGEST = float(np.finfo(np.float32).max)


class Lookout:
    """Counts the ``good`` steps before the first bad one, and keeps ``copies`` of some arrays as those left them."""

    def __init__(self, like: Array, arrays: Sequence[Array]):
        xp = array_module(like)
        self.flags, self.good = xp.zeros(updates.FLAGS, bool), xp.zeros((), np.int64)
        self.steps, self.copies = 0, [copy.deepcopy(array) for array in arrays]

    def look(self, arrays: Sequence[Array], power: int = 1) -> None:
        """This step is bad unless that power of each number is finite. A flag that is raised stays up."""
        if table := updates.table_of(arrays):
            updates.flag(*table, LARGEST ** (1 / power), self.flags)
            return
        for array in arrays:
            self.flags[:1] |= ~array_module(array).isfinite(array**power if power > 1 else array).all()

    def end_step(self, total_loss: Array, arrays: Sequence[Array]) -> None:
        xp = array_module(self.good)
        if table := updates.table_of([array for pair in zip(arrays, self.copies) for array in pair], 2):
            updates.count_good(self.flags, total_loss, self.good)
            updates.copy_if_good(*table[:2], self.good, self.steps, size=table[2])
        else:
            self.good += (good := ~self.flags.any() & xp.isfinite(total_loss))
            for i, (array, kept) in enumerate(zip(arrays, self.copies)):
                if _layout(array) == _layout(kept) and device_of(array) == device_of(good):
                    xp.copyto(kept, array, where=good)
                else:  # a user's layer has made a buffer into something else
                    self.copies[i] = copy.deepcopy(array)
        self.steps += 1


def _layout(array: Array) -> tuple[object, ...]:
    return device_of(array), np.shape(array), getattr(array, "dtype", None)
