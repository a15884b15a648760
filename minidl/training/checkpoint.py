"""A model file that also holds everything else a run needs to go on bit for bit."""

import copy
import dataclasses
import math
import os
import types
import warnings
from typing import Any

import numpy as np

from ..backend import Array, to_numpy
from ..classes import name_outputs
from ..engine import is_built_in
from ..layers.base import Layer
from ..layers.state import matching_state
from ..layers.tensors import Parameter
from ..optim import Optimizer, Rate
from ..randomness import rng
from ..storage import OPTIMIZER, model_header, model_state, warn_of_bare_arrays
from ..storage.architecture import with_defaults
from ..storage.files import VERSION, PathLike, as_json, check_writable, reading, write
from .best import Best
from .identity import describe_optimizer, difference
from .metrics import Record
from .settings import settings_in

OPTIONAL = "patience", "watch", "metric"  # a file that does not mention them was made without them
SAVED = "params", "groups", "lr", "steps", "_state"  # of an optimizer's attributes
ELSEWHERE = "choose another path, or delete it. To go on from its weights, load(path, into=net) first"
LATEST = OPTIMIZER + "latest/"  # with early stopping the model is the best epoch's, and the latest weights go here


class Checkpoint:
    """The file of the ``run`` that ``identity.describe_run`` described."""

    def __init__(
        self,
        path: PathLike,
        net: Layer,
        optimizer: Optimizer,
        shape: tuple[int, ...],
        run: dict[str, Any],
        functions: dict[str, Any],
        best: Best | None,
    ):
        self.path, self.net, self.optimizer, self.best = path, net, optimizer, best
        warn_of_bare_arrays(net, path)
        names = {tensor: name for name, tensor in net.tensors().items()}
        if any(parameter not in names for parameter in optimizer.params):
            raise ValueError("a checkpoint holds one net, but the optimizer also has parameters from outside it")
        settings = describe_optimizer(optimizer) | {"parameters": [names[parameter] for parameter in optimizer.params]}
        self.header = as_json(model_header(net, None, shape) | {"optimizer": settings, "run": run})
        self.functions = functions
        self.settings = self._present_settings()

    def _present_settings(self) -> dict[str, Any]:
        holders = dict(self.functions)
        if not is_built_in(self.optimizer):
            own = {name: value for name, value in vars(self.optimizer).items() if name not in SAVED}
            holders |= {"the optimizer": types.SimpleNamespace(**own), "update": type(self.optimizer).update}
        return as_json(dict(pair for name, holder in holders.items() for pair in settings_in(holder, name)))

    def _steady_settings(self) -> dict[str, Any]:
        """A number that changes in the course of a run, as in a log or a counter, is no setting."""
        now = self._present_settings()
        changed = [key for key, x in self.settings.items() if difference(x, now.get(key), key)]
        for key in (key for key in changed if key.startswith("the optimizer")):
            warnings.warn(f"{key} changes, but a checkpoint holds only its slots, lr and steps", stacklevel=2)
        self.settings = {key: x for key, x in self.settings.items() if key not in changed}
        return self.settings

    def write(self, records: list[Record], stopped: bool = False) -> None:
        extra = {OPTIMIZER + name: array for name, array in self.optimizer.state_dict().items()}
        state, last = self.net.state_dict(), self.optimizer.steps - 1
        if self.best and self.best.state is not None:
            state, extra = self.best.state, extra | {LATEST + name: array for name, array in state.items()}
        progress = {
            "classes": self.net.classes,
            "generator": rng().bit_generator.state,
            "records": [dataclasses.asdict(record) for record in records],
            "settings": self._steady_settings(),
            "stopped": stopped,
            "watched": self.best and self.best.values(records),
            "lr": _known_by(self.optimizer.lr, last),
            "group_lrs": [_known_by(group.get("lr"), last) for group in self.optimizer.groups],
        }
        write(self.path, state | extra, self.header | progress)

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
                raise ValueError(f"it is from a different {mismatch}: {ELSEWHERE}")
            records = [Record(**record) for record in header["records"]]
            if self.best and (detail := difference(header.get("watched"), self.best.values(records), "watch")):
                raise ValueError(f"it is from a different run ({detail}): {ELSEWHERE}")
            if len(records) > epochs:
                raise ValueError(f"it already holds {len(records)} epochs, more than the {epochs} asked for")
            if len(records) < epochs:
                check_writable(self.path)
            state = matching_state(model_state(tensors), self.net.state_dict())
            np.random.PCG64().state = header["generator"]  # a bad one fails here, before anything has changed
            latest = _under(LATEST, tensors) and matching_state(_under(LATEST, tensors), state)
            extra = _under(OPTIMIZER, {name: a for name, a in tensors.items() if not name.startswith(LATEST)})
            self.optimizer.load_state_dict(extra)
        self.net.load_state_dict(latest or state)
        if self.best:
            self.best.state = state
        name_outputs(self.net, header["classes"])
        rng().bit_generator.state = header["generator"]
        if isinstance(header.get("lr"), float | int):
            self.optimizer.lr = header["lr"]
        for group, lr in zip(self.optimizer.groups, header.get("group_lrs", ())):
            group.update({"lr": lr} if isinstance(lr, float | int) else {})
        self.header["optimizer"], self.settings = header["optimizer"], header.get("settings", self.settings)
        return records, header.get("stopped", False)

    def _mismatch(self, header: dict[str, Any], tensors: dict[str, Array]) -> str | None:
        """What sets the run in a file apart from this one."""
        now, lr = self.header, self.optimizer.lr
        scheduled = isinstance(header.get("lr"), list)
        as_left = callable(lr) if scheduled else header.get("lr") == lr  # by on_epoch
        optimizer = copy.deepcopy(header["optimizer"]) | ({"lr": now["optimizer"]["lr"]} if as_left else {})
        for then, left, group in zip(optimizer.get("groups", ()), header.get("group_lrs", ()), self.optimizer.groups):
            then.update({"lr": left} if left is not None and left == group.get("lr") else {})
        run = header["run"] if "run" in header else self._first_format_run(header, tensors)
        run = {name: run.get(name, None if name in OPTIONAL else value) for name, value in now["run"].items()}
        notes = header["notes"]
        if notes and header["version"] < VERSION:  # a later release's examples may note more
            notes = (now["notes"] or {}) | notes
        for what, then, key in [
            ("network", with_defaults(header["net"]), "net"),
            ("optimizer", optimizer, "optimizer"),
            ("run", notes, "notes"),
            ("run", run, "run"),
            ("run", header["input_shape"], "input_shape"),
        ]:
            if detail := difference(then, now[key], key):
                return f"{what} ({detail})"
        for key, then in header.get("settings", {}).items():
            if detail := difference(then, self.settings.get(key), key):
                return f"run ({detail})"
        trained = set(self.optimizer.params)
        for name, tensor in self.net.tensors().items() if "run" in header else ():
            fixed = isinstance(tensor, Parameter) and tensor not in trained
            if fixed and not np.array_equal(tensors[name], to_numpy(tensor.value)):
                return f"network ({name} is not trained, and had other values)"
        rates = [lr, *(group.get("lr", lr) for group in self.optimizer.groups)]
        for given, lr in zip([header.get("lr"), *header.get("group_lrs", ())], rates):
            for step, rate in given if isinstance(given, list) else ():
                if not math.isclose(rate, present := lr(step) if callable(lr) else lr, rel_tol=1e-9):
                    return f"schedule (the rate at step {step} was {rate:.6g}, now {present:.6g})"
        return None

    def _first_format_run(self, header: dict[str, Any], tensors: dict[str, Array]) -> dict[str, Any]:
        """As much as a checkpoint of format version 1 tells about its run."""
        run = {"precision": str(next(a.dtype for name, a in tensors.items() if name.startswith(f"{OPTIMIZER}0.")))}
        return run | ({"classes": header["classes"]} if header["classes"] and self.header["run"]["classes"] else {})


def _known_by(lr: Rate | None, last: int) -> Any:
    """A schedule is known by some of the rates that it has given. A number may have been changed by ``on_epoch``."""
    return [[step, float(lr(step))] for step in (last * i // 16 for i in range(17))] if callable(lr) else lr


def _under(prefix: str, tensors: dict[str, Array]) -> dict[str, Array]:
    return {name.removeprefix(prefix): array for name, array in tensors.items() if name.startswith(prefix)}
