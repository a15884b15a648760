"""A model file that also holds everything else a run needs to go on bit for bit."""

import dataclasses
import math
import os
from typing import Any

import numpy as np

from ..backend import Array, to_numpy
from ..classes import name_outputs
from ..layers.base import Layer, matching_state
from ..layers.tensors import Parameter
from ..optim import Optimizer
from ..randomness import rng
from ..storage import OPTIMIZER, model_header, model_state
from ..storage.files import PathLike, as_json, check_writable, reading, write
from .identity import difference
from .metrics import Record


class Checkpoint:
    """The file of the ``run`` that ``identity.describe_run`` described."""

    def __init__(self, path: PathLike, net: Layer, optimizer: Optimizer, shape: tuple[int, ...], run: dict[str, Any]):
        self.path, self.net, self.optimizer = path, net, optimizer
        names = {tensor: name for name, tensor in net.tensors().items()}
        if any(parameter not in names for parameter in optimizer.params):
            raise ValueError("a checkpoint holds one net, but the optimizer also has parameters from outside it")
        settings = optimizer.settings() | {"parameters": [names[parameter] for parameter in optimizer.params]}
        self.header = as_json(model_header(net, None, shape) | {"optimizer": settings, "run": run})

    def write(self, records: list[Record], stopped: bool = False) -> None:
        extra = {OPTIMIZER + name: array for name, array in self.optimizer.state_dict().items()}
        lr, last = self.optimizer.lr, self.optimizer.steps - 1
        progress = {
            "classes": self.net.classes,
            "generator": rng().bit_generator.state,
            "records": [dataclasses.asdict(record) for record in records],
            "stopped": stopped,
            # A schedule is known by some of the rates that it has given. A number may have been changed by on_epoch.
            "lr": [[step, float(lr(step))] for step in (last * i // 16 for i in range(17))] if callable(lr) else lr,
        }
        write(self.path, self.net.state_dict() | extra, self.header | progress)

    def resume(self, epochs: int) -> tuple[list[Record], bool]:
        """Restore the net, the optimizer and the generator, or change nothing. No file means no epochs yet.

        Returns the records, and whether ``on_epoch`` stopped the run. A path that cannot be written is an error
        here, and not after the next epoch.
        """
        if not os.path.exists(self.path):
            check_writable(self.path)
            return [], False
        with reading(self.path) as (tensors, header):
            if "records" not in header:
                raise ValueError("it is a model file, not a checkpoint: choose another path")
            if mismatch := self._mismatch(header, tensors):
                raise ValueError(f"it is from a different {mismatch}: choose another path, or delete it")
            records = [Record(**record) for record in header["records"]]
            if len(records) > epochs:
                raise ValueError(f"it already holds {len(records)} epochs, more than the {epochs} asked for")
            if len(records) < epochs:
                check_writable(self.path)
            state = matching_state(model_state(tensors), self.net.state_dict())
            np.random.PCG64().state = header["generator"]  # a bad one fails here, before anything has changed
            extra = {name.removeprefix(OPTIMIZER): a for name, a in tensors.items() if name.startswith(OPTIMIZER)}
            self.optimizer.load_state_dict(extra)
        self.net.load_state_dict(state)
        name_outputs(self.net, header["classes"])
        rng().bit_generator.state = header["generator"]
        if isinstance(header.get("lr"), float | int):
            self.optimizer.lr = header["lr"]
        self.header["optimizer"] = header["optimizer"]
        return records, header.get("stopped", False)

    def _mismatch(self, header: dict[str, Any], tensors: dict[str, Array]) -> str | None:
        """What sets the run in a file apart from this one."""
        now, lr = self.header, self.optimizer.lr
        scheduled = isinstance(header.get("lr"), list)
        as_left = callable(lr) if scheduled else header.get("lr") == lr  # by on_epoch
        optimizer = header["optimizer"] | ({"lr": now["optimizer"]["lr"]} if as_left else {})
        run = header["run"] if "run" in header else self._first_format_run(header, tensors)
        for what, then, key in [
            ("network", header["net"], "net"),
            ("optimizer", optimizer, "optimizer"),
            ("run", header["notes"], "notes"),
            ("run", {name: run.get(name, value) for name, value in now["run"].items()}, "run"),
            ("run", header["input_shape"], "input_shape"),
        ]:
            if detail := difference(then, now[key], key):
                return f"{what} ({detail})"
        trained = set(self.optimizer.params)
        for name, tensor in self.net.tensors().items() if "run" in header else ():
            fixed = isinstance(tensor, Parameter) and tensor not in trained
            if fixed and not np.array_equal(tensors[name], to_numpy(tensor.value)):
                return f"network ({name} is not trained, and had other values)"
        for step, rate in header["lr"] if scheduled else ():
            if not math.isclose(rate, present := lr(step) if callable(lr) else lr, rel_tol=1e-9):
                return f"schedule (the rate at step {step} was {rate:.6g}, now {present:.6g})"
        return None

    def _first_format_run(self, header: dict[str, Any], tensors: dict[str, Array]) -> dict[str, Any]:
        """As much as a checkpoint of format version 1 tells about its run."""
        run = {"precision": str(next(a.dtype for name, a in tensors.items() if name.startswith(f"{OPTIMIZER}0.")))}
        return run | ({"classes": header["classes"]} if header["classes"] and self.header["run"]["classes"] else {})
