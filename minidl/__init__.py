"""minidl: a small deep-learning framework with hand-written backward passes, and convolution by im2col and by FFT."""

from . import data, engine, models, plots
from .backend import array_module, resolve_device, synchronize, to_device, to_numpy
from .checking import GradientError, gradcheck
from .data import Dataset
from .engine import AutoConv, compile
from .functions import conv2d
from .layers.activations import Dropout, LeakyReLU, ReLU, Sigmoid, Tanh
from .layers.affine import Affine
from .layers.base import Layer
from .layers.containers import Frozen, Residual, Sequential
from .layers.convolution import Conv, col2im, im2col
from .layers.fourier import FFTConv
from .layers.mode import eval_mode, is_training
from .layers.normalisation import BatchNorm
from .layers.pooling import AvgPool, GlobalAvgPool, MaxPool, Upsample
from .layers.shapes import Flatten, Reshape
from .layers.spectral import SpectralConv, SpectralPool, ToSpectrum
from .layers.tensors import Buffer, Parameter
from .losses import mse_loss, softmax, softmax_loss
from .matching import Match, align, find_matches, match_template
from .optim import SGD, Adam, AdamW, cosine_schedule
from .randomness import rng, seed
from .storage import load, save
from .training.inference import evaluate, predict
from .training.loop import fit

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "Affine",
    "AutoConv",
    "AvgPool",
    "BatchNorm",
    "Buffer",
    "Conv",
    "Dataset",
    "Dropout",
    "FFTConv",
    "Flatten",
    "Frozen",
    "GlobalAvgPool",
    "GradientError",
    "Layer",
    "LeakyReLU",
    "Match",
    "MaxPool",
    "Parameter",
    "ReLU",
    "Reshape",
    "Residual",
    "Sequential",
    "Sigmoid",
    "SpectralConv",
    "SpectralPool",
    "Tanh",
    "ToSpectrum",
    "Upsample",
    "align",
    "array_module",
    "col2im",
    "compile",
    "conv2d",
    "cosine_schedule",
    "data",
    "engine",
    "eval_mode",
    "evaluate",
    "find_matches",
    "fit",
    "gradcheck",
    "im2col",
    "is_training",
    "load",
    "match_template",
    "models",
    "mse_loss",
    "plots",
    "predict",
    "resolve_device",
    "rng",
    "save",
    "seed",
    "softmax",
    "softmax_loss",
    "synchronize",
    "to_device",
    "to_numpy",
]  # fmt: skip
