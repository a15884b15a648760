"""The optimizers' updates in one pass over memory. They round as ``optim.py`` does, so only subnormals differ."""

from typing import Any

from ...backend import Array
from .elementwise import flat_pieces
from .llvm import Vector
from .programs import in_parallel, program
from .sweeps import Block, sweep


@sweep
def sgd(settings: Array, value: Vector, grad: Vector, velocity: Vector, *, decay: bool) -> tuple[Any, ...]:
    lr, momentum, weight_decay = settings[0]
    change = grad.exact("fadd", weight_decay * value) if decay else grad
    velocity = (velocity * momentum).exact("fadd", change)
    return value.exact("fsub", lr * velocity), 0, velocity


@sweep
def adam(settings: Array, value: Vector, grad: Vector, total: Vector, squares: Vector) -> tuple[Any, ...]:
    lr, shrink, beta1, beta2, weights1, weights2, eps = settings[0]
    total, squares = (total * beta1).exact("fadd", grad), (squares * beta2).exact("fadd", grad * grad)
    change = lr * (total / weights1) / ((squares / weights2).sqrt() + eps)
    return (value * shrink).exact("fsub", change), 0, total, squares


@program
def update(kind: str, settings: Array, *arrays: Array) -> None:
    """``arrays`` are each parameter's value, gradient and state in turn. The gradients become 0."""
    formula, options = (adam, {}) if kind == "adam" else (sgd, {"decay": kind == "sgd with decay"})
    count = 4 if kind == "adam" else 3
    pieces = [piece for i in range(0, len(arrays), count) for piece in flat_pieces(*arrays[i : i + count])]
    for piece in in_parallel(pieces):
        formula(Block(settings[None]), *piece, out=piece, **options)
