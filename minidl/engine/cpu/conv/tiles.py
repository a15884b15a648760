"""A *tile* is the pixels that are transformed at a time. Tiles overlap by the kernel's size less one (overlap-save)."""

import math

from ....backend import Array
from ....layers.tensors import Shape
from ...geometry import Box, ConvPlan
from ..kernels.boxes import boxes
from ..runtime.programs import strided
from .epilogue import box_unit


class Tiles:
    def __init__(self, plan: ConvPlan):
        self.plan, self.grid = plan, plan.shape.grid
        self.outputs = tuple(axis.fit(size) for axis, size in zip(self.grid.axes, plan.tile))  # of one tile
        self.reach = tuple(
            axis.reach(outputs) for axis, outputs in zip(self.grid.axes, self.outputs)
        )  # its pixels in use
        _, strides, dilations, *_ = zip(*self.grid.axes)
        self.spacing = {"input": (1, 1), "kernel": dilations, "output": strides}  # of the values within a tile

    def boxes(self, each_tile: int, least: int) -> list[Box]:
        """Of whole tiles, each of which needs so many numbers."""

        def numbers(rows: int, cols: int) -> int:
            return rows // self.outputs[0] * (cols // self.outputs[1]) * each_tile

        return boxes(self.plan.shape.samples, self.grid, numbers, box_unit(self.plan, self.outputs), least)

    def count(self, box: Box) -> Shape:
        """Of its samples, and of its tiles down and across."""
        return box.shape[0], *(math.ceil(size / step) for size, step in zip(box.shape[1:], self.outputs))

    def whole(self, box: Box) -> Box:
        """The box grown to whole tiles."""
        sizes = map(math.prod, zip(self.count(box)[1:], self.outputs))
        return Box(box.samples, *(slice(run.start, run.start + size) for run, size in zip(box[1:], sizes)))

    def of_patch(self, patch: Array) -> Array:
        """A view, ``(N, down, across, height, width, C)``."""
        steps = [axis.stride * outputs for axis, outputs in zip(self.grid.axes, self.outputs)]
        counts = [(length - size) // step + 1 for length, size, step in zip(patch.shape[1:], self.reach, steps)]
        sample, down, across, channel = patch.strides
        strides = sample, down * steps[0], across * steps[1], down, across, channel
        return strided(patch, (len(patch), *counts, *self.reach, patch.shape[3]), strides)

    def of_maps(self, maps: Array) -> Array:
        """The same for the outputs."""
        (samples, rows, cols, filters), (height, width) = maps.shape, self.outputs
        return maps.reshape(samples, rows // height, height, cols // width, width, filters).swapaxes(2, 3)
