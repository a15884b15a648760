"""minidl: a small deep-learning framework with hand-written backward passes, and convolution by im2col and by FFT."""

import contextlib
import importlib.metadata

from . import data, engine, layers, models, plots
from .backend import array_module, to_numpy
from .checking import GradientError, gradcheck
from .data import Dataset
from .devices import resolve_device, synchronize, to_device
from .elementwise_losses import l1_loss, mse_loss, sigmoid_loss
from .engine import AutoConv, compile
from .functions import col2im, conv2d, im2col
from .layers import *
from .layers.mode import eval_mode, is_training
from .layers.tensors import Buffer, Parameter
from .losses import softmax, softmax_loss
from .matching import Match, align, find_matches, match_template
from .optim import SGD, Adam, AdamW, Optimizer
from .randomness import rng, seed
from .schedules import cosine_schedule
from .storage import load, save
from .storage.exporting import export_onnx
from .training.inference import evaluate, predict
from .training.loop import fit

__all__ = [
    "SGD", "Adam", "AdamW", "AutoConv", "Buffer", "Dataset", "GradientError", "Match", "Optimizer", "Parameter",
    "align", "array_module", "col2im", "compile", "conv2d", "cosine_schedule", "data", "engine", "eval_mode",
    "evaluate", "export_onnx", "find_matches", "fit", "gradcheck", "im2col", "is_training", "l1_loss", "load",
    "match_template", "models", "mse_loss", "plots", "predict", "resolve_device", "rng", "save", "seed",
    "sigmoid_loss", "softmax", "softmax_loss", "synchronize", "to_device", "to_numpy",
]  # fmt: skip
__all__ += layers.__all__

__version__ = "unknown"  # in a clone that has not been installed
with contextlib.suppress(importlib.metadata.PackageNotFoundError):
    __version__ = importlib.metadata.version("minidl")
