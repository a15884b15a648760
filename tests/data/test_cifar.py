import numpy as np
import pytest

import minidl as dl

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 3, 32, 32), np.uint8)
LABELS = np.array([3, 0, 9, 1] * 3, np.uint8)
NAMES = ["plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def write(path, rows, *labels):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(bytes(each[i] for each in labels) + PIXELS[i].tobytes() for i in rows))


@pytest.fixture
def ten(tmp_path):
    for i, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        write(tmp_path / "bin" / f"{name}.bin", (2 * i, 2 * i + 1), LABELS)
    return tmp_path / "bin"


@pytest.mark.parametrize("names", [None, "\n".join(NAMES) + "\n\n", "\ufeff" + "\r\n".join(NAMES)])
def test_cifar10(ten, names):
    if names:
        (ten / "batches.meta.txt").write_bytes(names.encode())
    (ten.parent / "data_batch_1").write_bytes(b"a pickled copy beside it")
    for path in ten, ten.parent, ten / "data_batch_2.bin":
        train, test = dl.data.read_dataset(path)
        assert np.array_equal(np.concatenate([train.x, test.x]), PIXELS / np.float32(255)) and len(test) == 2
        assert [*train.y, *test.y] == LABELS.tolist() and train.classes == (NAMES if names else list("0123456789"))


def test_cifar100_has_its_fine_labels(tmp_path):
    write(tmp_path / "train.bin", range(10), LABELS, LABELS + 90)
    write(tmp_path / "test.bin", (10, 11), LABELS, LABELS + 90)
    (tmp_path / "fine_label_names.txt").write_text("\n".join(f"thing {i}" for i in range(100)))
    train, test = dl.data.read_dataset(tmp_path)
    assert train.classes[train.y[0]] == "thing 93" and np.array_equal(test.x, PIXELS[10:] / np.float32(255))


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("data_batch_3.bin", bytes(3072), "data_batch_3.bin: cut off"),
        ("test_batch.bin", bytes([10]) * 3073, "has the label 10"),
        ("batches.meta.txt", b"cat\ndog", "expected 10 different names"),
        ("train.bin", bytes(3074), "several data sets"),
    ],
    ids=range(4),
)
def test_damage(ten, name, content, message):
    (ten / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        dl.data.read_dataset(ten)


def test_a_missing_file_is_mentioned(ten):
    (ten / "data_batch_4.bin").unlink()
    with pytest.warns(UserWarning, match="only 4 of CIFAR's 5"):
        assert len(dl.data.read_dataset(ten)[0]) == 8


@pytest.mark.parametrize("names", [["data_batch_1", "batches.meta"], ["train", "test", "meta"]])
def test_the_pickled_version_is_refused(tmp_path, names):
    for name in names:
        (tmp_path / name).write_bytes(b"\x80\x02}q\x01")
    for path in tmp_path, tmp_path / names[0]:
        with pytest.raises(ValueError, match=r"pickled.*binary version"):
            dl.data.read_dataset(path)


def test_the_example(ten, run):
    lines = run(f"train_cifar.py {ten.name} --epochs 2 --width 64 --out model.safetensors --plain")
    net = dl.load("model.safetensors")
    assert lines[-1].startswith("test accuracy: ") and net(PIXELS / 255).shape == (12, 10)
    x = dl.data.read_dataset(ten)[0].x
    in_eval_mode, in_training = net(x), net.forward(x)[0]
    assert abs(in_eval_mode - in_training).max() < 0.05 * abs(in_training).max()  # its BatchNorms have settled
    with pytest.raises(SystemExit):
        run(f"train_cifar.py {ten} --out {ten / 'test_batch.bin'}")
