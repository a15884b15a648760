"""Run the engine's programs on arrays that touch a forbidden page, so that a step outside one ends the process."""

import ctypes
import mmap
import sys

import numpy as np

from minidl.engine.cpu.runtime import memory, programs


def beside_a_guard(array, at_end):
    pages = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    room = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    for start in () if sys.platform == "win32" else (0, mmap.PAGESIZE + pages):
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(room.ctypes.data + start), mmap.PAGESIZE, 0)
    copy = np.ndarray(array.shape, array.dtype, room, mmap.PAGESIZE + (pages - array.nbytes) * at_end)
    copy[...] = array
    return copy


def guard(monkeypatch, at_end):
    """Fresh arrays and scratch also hold NaN, to show up any that is read before it is written.

    Returns a list that gets an item for each program that runs.
    """
    play, played = programs.Recording.play, []

    def poisoned(shape):
        return np.full(shape, np.nan, np.float32)

    def guarded_play(recording, arrays):
        moved = {id(array): None if array is None else beside_a_guard(array, at_end) for array in arrays}
        copies = [moved[id(array)] for array in arrays]  # an array that is given twice is still one array
        play(recording, copies)
        played.append(recording)
        for array, copy in zip(arrays, copies):
            if array is not None and array.tobytes() != copy.tobytes():
                array[...] = copy

    monkeypatch.setattr(programs.Recording, "play", guarded_play)
    monkeypatch.setattr(programs, "LEAST_PRIVATE", 0)
    monkeypatch.setattr(memory, "empty", poisoned)
    monkeypatch.setattr(memory, "borrow", lambda *sizes: [beside_a_guard(poisoned(n), at_end) for n in sizes])
    monkeypatch.setattr(memory, "give_back", lambda *arrays: None)
    return played
