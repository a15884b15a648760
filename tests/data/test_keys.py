"""``Dataset(read=)``. The oracle is the same data in memory."""

import pickle

import numpy as np
import pytest
from helpers import normal, peak_bytes, same_state, small_data, small_net

import minidl as dl

PIXELS = (40 * small_data(50).x + 100).clip(0, 255).astype(np.uint8)
LABELS = np.array(["top", "middle", "bottom"])[np.arange(50) % 3]


def scaled(pixels):
    return pixels / np.float32(255)


def from_files(paths):
    return scaled(np.stack([np.load(path) for path in paths]))


@pytest.fixture(params=["paths", "texts", "positions", "pixels", "mapped", "pairs"])
def lazy(request, tmp_path):
    np.save(tmp_path / "all.npy", PIXELS)
    paths, mapped = [tmp_path / f"{i}.npy" for i in range(50)], np.load(tmp_path / "all.npy", mmap_mode="r")
    for path, image in zip(paths, PIXELS):
        np.save(path, image)
    keys, read = {
        "paths": (paths, from_files),
        "texts": (list(map(str, paths)), from_files),
        "positions": (range(50), lambda i: scaled(mapped[i])),
        "pixels": (PIXELS, scaled),
        "mapped": (mapped, scaled),
        "pairs": (paths, lambda x, y: (from_files(x), y)),
    }[request.param]
    return dl.Dataset(keys, LABELS, sorted(set(LABELS)), read=read)


def run(data, epochs=2, device="cpu", **options):
    dl.seed(0)
    net, parts = small_net().to(device), data.split(0.2, stratify=True)
    options = {"batch_size": 16, "progress": False, "augment": dl.data.RandomAffine(shift=1)} | options
    records = dl.fit(net, dl.Adam(net.parameters()), *parts, epochs=epochs, **options)
    return net, [(record.loss, record.val_accuracy) for record in records]


def test_it_gives_the_same_run_and_resumes(lazy, tmp_path):
    net, records = run(whole := dl.Dataset(scaled(PIXELS), LABELS))
    run(lazy, 1, checkpoint=tmp_path / "run")
    twin, found = run(lazy, checkpoint=tmp_path / "run")
    assert found == records and same_state(twin.state_dict(), net.state_dict())
    assert np.array_equal(dl.predict(net, lazy[3:][::2], batch_size=7), dl.predict(net, whole.x[3::2], batch_size=7))
    assert dl.evaluate(net, lazy.numbered_as(["top", "bottom", "middle"])) == dl.evaluate(net, whole)


def test_on_a_device(device):
    lazy = dl.Dataset(PIXELS, LABELS, read=scaled)
    expected = run(dl.Dataset(scaled(PIXELS), LABELS), 1, device)[1]
    assert run(lazy, 1, device)[1] == run(pickle.loads(pickle.dumps(lazy.to(device))), 1, device)[1] == expected


def test_a_checkpoint_knows_the_keys_and_what_is_read(tmp_path):
    run(dl.Dataset(range(50), LABELS, read=lambda i: scaled(PIXELS[i])), 1, checkpoint=tmp_path / "run")
    for keys, gain in (range(50), 2), ([*range(20), 0, *range(21, 50)], 1):
        with pytest.raises(ValueError, match="data was"):
            run(dl.Dataset(keys, LABELS, read=lambda i, g=gain: g * scaled(PIXELS[i])), checkpoint=tmp_path / "run")


def test_targets_that_are_read_are_checked_and_moved():
    masks, net = (PIXELS[:, 0] > 100).astype(int), dl.Conv(1, 2, 1)
    options = {"epochs": 1, "progress": False, "augment": dl.data.RandomAffine(flip=True)}
    losses = []
    for data in (
        dl.Dataset(scaled(PIXELS), masks),
        dl.Dataset(range(50), read=lambda i, _: (scaled(PIXELS[i]), masks[i])),
    ):
        dl.seed(0)
        losses.append(dl.fit(net, dl.SGD(net.parameters(), 0), data, **options)[0].loss)
    assert losses[0] == losses[1]
    with pytest.raises(ValueError, match="from 0 to 1, got 7"):
        dl.evaluate(
            net,
            dl.Dataset(range(50), read=lambda i, _: (scaled(PIXELS[i]), masks[i] * (7 if i[0] else 1))),
            batch_size=9,
        )


@pytest.mark.parametrize("error", [OSError("gone"), StopIteration()])
def test_an_error_names_the_keys_and_harms_nothing(error, tmp_path):
    def read(names):
        if broken and "photo 17" in names:
            raise error
        return scaled(PIXELS[[int(name[6:]) for name in names]])

    data, broken = dl.Dataset([f"photo {i}" for i in range(50)], LABELS, read=read), []
    with pytest.raises((OSError, RuntimeError)):
        run(data, checkpoint=tmp_path / "run", on_epoch=broken.append)
    assert "'photo 17'" in error.__notes__[0]
    broken.clear()
    assert same_state(run(data, checkpoint=tmp_path / "run")[0].state_dict(), run(data)[0].state_dict())


def test_memory_is_that_of_a_few_batches(tmp_path):
    mapped = np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.uint8, (4000, 4096))  # 65 MB as floats
    data, net = dl.Dataset(mapped, np.arange(4000) % 2, read=scaled), dl.Affine(4096, 2)
    options = {"epochs": 1, "progress": False, "compile": False, "checkpoint": tmp_path / "run"}
    assert peak_bytes(lambda: dl.fit(net, dl.Adam(net.parameters()), *data.split(), **options)) < 6e6


def test_read_cannot_spoil_its_keys():
    data = dl.Dataset(np.ones((4, 2)), read=lambda x: np.multiply(x, 2, out=x))
    assert [x.tolist() for _ in range(2) for x, _ in data.batches(4)] == [[[2, 2]] * 4] * 2


@pytest.mark.parametrize(
    "read, message",
    [
        (lambda x: PIXELS[x], "divide by 255"),
        (lambda x: [*normal(3, 1, 8, 8), PIXELS[0]], "divide by 255"),
        (lambda x: x.sort(), "read-only"),
        (lambda x: normal(3, 2), "got 4 keys"),
        (lambda x: (normal(4, 2), x), "must return one array"),
        (lambda x, y: normal(4, 2), "a pair"),
        (lambda x, y: (normal(4, 2), list("abab")), "list of all their classes"),
    ],
)
def test_a_wrong_read(read, message):
    with pytest.raises((TypeError, ValueError), match=message):
        next(dl.Dataset(range(4), read=read).batches(4))


class Mirrored(dl.Dataset):
    def batches(self, size, *, shuffle=False):
        return ((x[:, :, ::-1], y) for x, y in super().batches(size, shuffle=shuffle))


def test_a_subclass_has_its_own_batches_used():
    data, results = small_data(), []
    for each in Mirrored(data.x, data.y), dl.Dataset(data.x[:, :, ::-1], data.y):
        dl.seed(0)
        (record,) = dl.fit(net := small_net(), dl.Adam(net.parameters()), each, each, epochs=1, progress=False)
        results.append([record.loss, record.val_loss, *dl.predict(net, each).ravel()])
    assert results[0] == pytest.approx(results[1], abs=1e-6)
    for change, message in (lambda pairs: pairs[:-1], "only 32 of 48"), (lambda pairs: pairs[::-1], "in another"):
        odd = dl.Dataset(data.x, np.arange(48) // 16)
        pairs = change(list(odd.batches(16)))
        odd.batches = lambda size, pairs=pairs: iter(pairs)
        with pytest.raises(ValueError, match=message):
            dl.predict(net, odd)
    with pytest.raises(TypeError, match="its own batches"):
        Mirrored(data.x, data.y).split()
    with pytest.raises(TypeError, match="read="):
        dl.evaluate(net, type("OneByOne", (dl.Dataset,), {"__getitem__": lambda self, i: 0})(data.x, data.y))
