"""Threads that share out a stage's tasks, in compiled code that never takes the interpreter's lock.

A *task* is a list of calls, ended by a 0. Each is a kernel's address, a count, and that many *words* of arguments. The
top bits of a word are a *slot*, which says in what array it is an address; a plain number has slot 0.
"""

import collections
import contextlib
import ctypes
import functools
import os
import queue
import sys
import threading
from collections.abc import Sequence

import numpy as np

from ...cores import core_sharers, thread_count
from .llvm import (
    FLUSH_TO_ZERO,
    Table,
    add_shared,
    call_at,
    float_setting,
    helper,
    kernel,
    local_table,
    read_shared,
    replace_shared,
    set_float_setting,
    table_at,
)

SLOT_SHIFT = 52
PRIVATE = 1  # the slot of scratch memory, of which each thread has its own
DATA = object.__basicsize__  # where NumPy's C interface puts the address of an array's data
PATIENCE = 4000  # how often an idle helper looks for work before it sleeps. Waking takes as long as a small stage.

# The board, which all threads watch.
TAKEN, WAITING, UNFINISHED, AWAKE, TASKS, ARRAYS, PAUSE = range(7)
_pause = ctypes.CDLL("kernel32").SwitchToThread if sys.platform == "win32" else ctypes.CDLL(None).sched_yield


@helper
def _do(task: Table, arrays: Table, thread: int) -> None:
    """``arrays[slot]`` is the ``id`` of that slot's array, and ``arrays[0]`` the bytes of one thread's scratch."""
    arguments, at, setting = local_table(), 0, float_setting()
    set_float_setting(setting | FLUSH_TO_ZERO)
    while task[at]:
        for i in range(task[at + 1]):
            word = task[at + 2 + i]
            slot = (word + (1 << SLOT_SHIFT - 1)) >> SLOT_SHIFT
            if slot:
                word += table_at(arrays[slot] + DATA)[0] - (slot << SLOT_SHIFT)
            arguments[i] = word + thread * arrays[0] if slot == PRIVATE else word
        call_at(task[at], arguments)
        at += 2 + task[at + 1]
    set_float_setting(setting)


@helper
def _take_one(board: Table, thread: int) -> bool:
    """The stage is read only once a task is ours, since until then it could give way to the next."""
    waiting = read_shared(board, WAITING)
    if waiting and replace_shared(board, WAITING, waiting, waiting - 1):
        _do(table_at(table_at(board[TASKS])[-waiting]), table_at(board[ARRAYS]), thread)
        add_shared(board, UNFINISHED, -1)
    return waiting > 0


def _lead(board: Table, tasks_end: int, count: int, arrays: int) -> None:
    """The whole stage is this one call, so a Ctrl-C cannot leave the board half written."""
    if count == 1 or not replace_shared(board, TAKEN, 0, 1):  # another of the user's threads has the helpers
        for i in range(-count, 0):
            _do(table_at(table_at(tasks_end)[i]), table_at(arrays), 0)
        return
    board[TASKS], board[ARRAYS], board[UNFINISHED] = tasks_end, arrays, count
    add_shared(board, WAITING, count)
    while read_shared(board, UNFINISHED):
        if not _take_one(board, 0):
            call_at(board[PAUSE])
    add_shared(board, TAKEN, -1)


def _help(board: Table, thread: int) -> None:
    add_shared(board, AWAKE, 1)
    idle = 0
    while idle < PATIENCE:
        if _take_one(board, thread):
            idle = 0
        else:
            idle += 1
            call_at(board[PAUSE])
    add_shared(board, AWAKE, -1)


_KERNELS = kernel(_lead, [Table, int, int, int]), kernel(_help, [Table, int])
_word = ctypes.c_int64
lead = ctypes.CFUNCTYPE(None, _word, _word, _word, ctypes.c_char_p)(_KERNELS[0].address)
help_out = ctypes.CFUNCTYPE(None, _word, _word)(_KERNELS[1].address)


class Team:
    """The calling thread and ``size - 1`` helpers, which start when they are first needed."""

    def __init__(self, size: int):
        self.size, self.unstarted = size, collections.deque(range(1, size))
        self.alarms: queue.SimpleQueue[None] = queue.SimpleQueue()
        self.board = np.zeros(16, np.int64)
        self.board[PAUSE] = ctypes.cast(_pause, ctypes.c_void_p).value or 0
        self.address = self.board.ctypes.data
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.board))  # a helper may still look at it while Python exits

    def run(self, stages: Sequence[tuple[int, int]], arrays: bytes) -> None:
        """Each stage is the end of a table of tasks' addresses, and their count."""
        for tasks_end, count in stages:
            if count > 1 and self.board[AWAKE] < self.size - 1:
                self._wake()
            lead(self.address, tasks_end, count, arrays)

    def _wake(self) -> None:
        with contextlib.suppress(IndexError):  # a pop is atomic, so no two helpers get one number, and one scratch
            while self.unstarted:
                threading.Thread(target=self._serve, args=[self.unstarted.pop()], name="minidl", daemon=True).start()
        for _ in range(self.size - 1 - self.board[AWAKE] - self.alarms.qsize()):
            self.alarms.put(None)

    def _serve(self, thread: int) -> None:
        while True:
            self.alarms.get()
            help_out(self.address, thread)


def in_use() -> Team:
    return current if (sharers := core_sharers.get()) == 1 else _smaller_team(sharers)


@functools.cache
def _smaller_team(sharers: int) -> Team:
    return Team(thread_count(sharers))


def _new_team() -> None:
    global current
    current = Team(thread_count())
    _smaller_team.cache_clear()


current: Team
_new_team()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_new_team)  # a child has none of its parent's threads
