"""Small data sets, and ways to write them as files."""

import struct

import numpy as np
from helpers import close
from PIL import Image
from scipy import ndimage

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 4, 4), np.uint8)


PIXELS[:, 0, 0] = PIXELS[:, -1, -1] = 0


LABELS = np.array([2, 0, 1, 1, 0, 2], np.uint8)


def check(dataset, labels=LABELS):
    assert dataset.x.dtype == np.float32
    close(dataset.x, PIXELS[:, None] / 255)
    assert dataset.y is None if labels is None else (dataset.y.dtype == np.int64 and list(dataset.y) == list(labels))


def put(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            Image.fromarray(content).save(path, "PNG")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def idx(array, code=8):
    return bytes([0, 0, code, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


# CSV


def table(position=0, header=True, labels=LABELS, names=None):
    rows = [names or [f"pixel{i}" for i in range(16)], *([str(v) for v in row.ravel()] for row in PIXELS)]
    for row, label in zip(rows, ["label", *labels] if position is not None else []):
        row.insert(position, str(label))
    return "".join(",".join(row) + "\n" for row in rows[0 if header else 1 :])


RANDOM = np.random.default_rng(0)


PHOTOS = ndimage.gaussian_filter(RANDOM.normal(128, 200, (400, 8, 8)), (0, 1, 1)).clip(0, 255).round().reshape(400, 64)


NAMES = [f"pixel{i}" for i in range(64)]


def csv(folder, *columns, header=None, name="data.csv"):
    np.savetxt(folder / name, np.column_stack(columns), "%s", ",", header=",".join(header or ()), comments="")
    return folder / name
