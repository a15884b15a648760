import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import minidl as dl


def test_blocks_nest_and_count_only_while_they_are_entered():
    kept = dl.eval_mode()
    for _ in range(2):
        with dl.eval_mode(), dl.eval_mode():
            dl.ReLU()([1.0])
            assert not dl.is_training()
        assert dl.is_training()
        with kept:
            assert not dl.is_training()


def test_a_block_reaches_no_other_thread_or_task():
    async def evaluate():
        with dl.eval_mode():
            await asyncio.sleep(0)
            return dl.is_training(), pool.submit(dl.is_training).result()

    async def train():
        return dl.is_training()

    async def both():
        return await asyncio.gather(evaluate(), train())

    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        assert asyncio.run(both()) == [(False, True), True]


def test_mode_is_scoped_and_per_thread():
    seen = []
    with pytest.raises(KeyError), dl.eval_mode():
        thread = threading.Thread(target=lambda: seen.append(dl.is_training()))
        thread.start()
        thread.join()
        seen.append(dl.is_training())
        raise KeyError
    assert [*seen, dl.is_training()] == [True, False, True]
