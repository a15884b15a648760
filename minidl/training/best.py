"""Early stopping: remember the best epoch's weights, and say when the wait for a better one is over."""

import math
from collections.abc import Callable

from ..backend import Array
from ..layers.base import Layer
from ..validation import require_int
from .metrics import Record


def held_out_loss(record: Record) -> float | None:
    return record.val_loss


class Best:
    """The epoch for which ``watch(record)`` is lowest. The first wins a tie, and NaN is the worst."""

    def __init__(self, net: Layer, patience: int, watch: Callable[[Record], float | None]):
        self.net, self.patience, self.watch = net, require_int("patience", patience), watch
        self.state: dict[str, Array] | None = None

    def note(self, records: list[Record]) -> None:
        if self._epochs_since(records) == 0:
            self.state = self.net.state_dict()

    def is_out_of_patience(self, records: list[Record]) -> bool:
        return bool(records) and self._epochs_since(records) >= self.patience

    def restore(self) -> None:
        if self.state is not None:
            self.net.load_state_dict(self.state)

    def _epochs_since(self, records: list[Record]) -> int:
        values = self.values(records)
        return len(values) - 1 - values.index(min(values))

    def values(self, records: list[Record]) -> list[float]:
        given = [self.watch(record) for record in records]
        values = [math.inf if math.isnan(value) else float(value) for value in given if value is not None]
        if len(values) < len(given):
            raise ValueError(f"watch must give a number for each record, but gave None for {records[-1]}")
        return values
