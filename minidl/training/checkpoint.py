"""A model file that also holds everything else a run needs to go on bit for bit."""

import dataclasses
import json
import os
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..layers.base import Layer, matching_state
from ..optim import Optimizer
from ..randomness import rng
from ..storage import OPTIMIZER, model_header, model_state
from ..storage.files import PathLike, check_writable, reading, write
from .metrics import Record


class Checkpoint:
    """One run's file. A path that cannot be written is an error here, and not after the first epoch."""

    def __init__(self, path: PathLike, net: Layer, optimizer: Optimizer, train: Dataset):
        check_writable(path)
        self.path, self.net, self.optimizer = path, net, optimizer
        names = {tensor: name for name, tensor in net.tensors().items()}
        if any(parameter not in names for parameter in optimizer.params):
            raise ValueError("a checkpoint holds one net, but the optimizer also has parameters from outside it")
        settings = optimizer.settings() | {"parameters": [names[parameter] for parameter in optimizer.params]}
        header = model_header(net, train.classes, train.x.shape[1:]) | {"optimizer": settings}
        self.header = json.loads(json.dumps(header))  # as it will read back

    def write(self, records: list[Record]) -> None:
        extra = {OPTIMIZER + name: array for name, array in self.optimizer.state_dict().items()}
        progress = {"generator": rng().bit_generator.state, "records": [dataclasses.asdict(r) for r in records]}
        write(self.path, self.net.state_dict() | extra, self.header | progress)

    def resume(self, epochs: int) -> list[Record]:
        """Restore the net, the optimizer and the generator, or change nothing. No file means no epochs yet."""
        if not os.path.exists(self.path):
            return []
        with reading(self.path) as (tensors, header):
            if "records" not in header:
                raise ValueError("it is a model file, not a checkpoint: choose another path")
            for key, what in ("net", "network"), ("optimizer", "optimizer"), ("notes", "run"):
                if header[key] != self.header[key]:
                    detail = _difference(header[key], self.header[key], key)
                    raise ValueError(f"it is from a different {what} ({detail}): choose another path, or delete it")
            records = [Record(**record) for record in header["records"]]
            if len(records) > epochs:
                raise ValueError(f"it already holds {len(records)} epochs, more than the {epochs} asked for")
            state = matching_state(model_state(tensors), self.net.state_dict())
            np.random.PCG64().state = header["generator"]  # a bad one fails here, before anything has changed
            extra = {name.removeprefix(OPTIMIZER): a for name, a in tensors.items() if name.startswith(OPTIMIZER)}
            self.optimizer.load_state_dict(extra)
        self.net.load_state_dict(state)
        rng().bit_generator.state = header["generator"]
        return records


def _difference(then: Any, now: Any, name: str) -> str:
    """The first place where two pieces of JSON differ."""
    if isinstance(then, dict) and isinstance(now, dict):
        key = next(key for key in then | now if then.get(key, ...) != now.get(key, ...))
        return _difference(then.get(key), now.get(key), key)
    if isinstance(then, list) and isinstance(now, list):
        if len(then) != len(now):
            return f"{len(then)} {name} then, {len(now)} now"
        return _difference(*next(pair for pair in zip(then, now) if pair[0] != pair[1]), name)
    return f"{name} was {then!r}, now {now!r}"
