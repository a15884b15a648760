"""Data sets, and readers for the files that they come in."""

from .augment import RandomAffine
from .dataset import Dataset
from .digits import looks_like_mnist, read_digit
from .images import conform, read_image, read_layers, read_mask
from .photos import read_photo, read_photos
from .sources import mnist, read_dataset

__all__ = [
    "Dataset",
    "RandomAffine",
    "conform",
    "looks_like_mnist",
    "mnist",
    "read_dataset",
    "read_digit",
    "read_image",
    "read_layers",
    "read_mask",
    "read_photo",
    "read_photos",
]
