"""Stand-ins for pretrained nets and their photos."""

import numpy as np
from PIL import Image

import minidl as dl


def two_layers(classes=3):
    return dl.Sequential(stem=dl.Affine(2, 4), fc=dl.Affine(4, classes))


def smooth_photo(path, height, width, tint=(1, 1, 1), seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).uniform(60, 200, (9, 9, 3)) * tint
    Image.fromarray(pixels.astype(np.uint8)).resize((width, height), Image.BILINEAR).save(path)
