"""How a GPU watches its own steps, so that the host need not wait to look at them."""

import copy
from collections.abc import Sequence

import numpy as np

from ...backend import Array, array_module
from ...devices import device_of
from ..policy import is_off
from . import updates
from .kernels import is_gpu_float32

LARGEST = float(np.finfo(np.float32).max)


class FiniteCheck:
    """Counts the ``good`` steps before the first bad one, and keeps ``copies`` of the buffers as those left them.

    One kernel serves all the float32 arrays that it was given at the start. Any other costs a few launches.
    """

    def __init__(self, buffers: Sequence[Array], others: Sequence[Array]):
        xp = array_module(others[0])
        self.flags, self.good = xp.zeros(updates.FLAGS, bool), xp.zeros((), np.int64)
        self.steps, self.copies = 0, [copy.deepcopy(array) for array in buffers]
        self.in_table = {id(a): a for a in (*buffers, *others) if is_gpu_float32(a) and a.flags.c_contiguous}

    def look(self, arrays: Sequence[Array], power: int = 1) -> None:
        """This step is bad unless that power of each number is finite. A flag that is raised stays up."""
        if table := updates.table_of([array for array in arrays if id(array) in self.in_table]):
            updates.flag(*table, LARGEST ** (1 / power), self.flags)
        for array in arrays:
            if array.dtype.kind == "f" and not (table and id(array) in self.in_table):
                self.flags[:1] |= ~array_module(array).isfinite(array**power).all()

    def count(self, total_loss: Array) -> None:
        """After the looks of a step, and before its update."""
        if is_off():
            self.good += ~self.flags.any() & array_module(self.good).isfinite(total_loss)
        else:
            updates.count_good(self.flags, total_loss, self.good)
        self.steps += 1

    def keep(self, buffers: Sequence[Array]) -> None:
        """If this step was good."""
        pairs, step = list(zip(buffers, self.copies)), self.steps - 1
        if table := updates.table_of([each for pair in pairs if id(pair[0]) in self.in_table for each in pair], 2):
            updates.copy_if_good(table.rows, table.width, self.good, step, size=table.total)
        rest = [i for i, array in enumerate(buffers) if not (table and id(array) in self.in_table)]
        is_good = self.good > step if rest else None
        for i in rest:
            if _layout(buffers[i]) == _layout(self.copies[i]) and device_of(buffers[i]) == device_of(is_good):
                array_module(is_good).copyto(self.copies[i], buffers[i], where=is_good)
            else:  # a user's layer has made a buffer into something else
                self.copies[i] = copy.deepcopy(buffers[i])


def _layout(array: Array) -> tuple[object, ...]:
    return device_of(array), np.shape(array), getattr(array, "dtype", None)
