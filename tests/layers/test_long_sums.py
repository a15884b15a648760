"""A sum over many samples or pixels keeps five digits. Equal terms are the worst case, as all round one way."""

import numpy as np
import pytest
from helpers import both_passes, close

import minidl as dl

MANY = 200_000


def channels_last(shape):
    return np.moveaxis(np.full((shape[0], *shape[2:], shape[1]), 0.7, np.float32), -1, 1)


@pytest.mark.parametrize(
    "layer, shape",
    [
        (dl.GlobalAvgPool(), (1, 2, MANY)),
        (dl.GlobalAvgPool(), (1, 2, MANY, 1)),
        (dl.GlobalAvgPool(), (1, 2, 100, 20_000)),
    ],
)
def test_a_mean(layer, shape, prepare):
    close(prepare(layer)(channels_last(shape)).ravel(), [0.7, 0.7])


@pytest.mark.parametrize(
    "make, shape",
    [
        (lambda: dl.Affine(2, 2), (MANY, 2)),
        (lambda: dl.Conv(2, 2, (1,)), (1, 2, MANY)),
        (lambda: dl.Conv(2, 2, 1), (MANY, 2, 1, 1)),
        (lambda: dl.Conv(8, 8, (3,), groups=8, padding=1), (1, 8, MANY)),
        (lambda: dl.ConvTranspose(2, 2, 1), (MANY, 2, 1, 1)),
        (lambda: dl.BatchNorm(1), (1, 1, MANY)),
        (lambda: dl.LayerNorm(2), (MANY, 2)),
    ],
)
def test_the_gradient_of_a_bias(make, shape, prepare):
    both_passes(prepare(layer := make()), channels_last(shape), channels_last(shape))
    close(layer.bias.grad, [0.7 * MANY] * len(layer.bias.grad))


@pytest.mark.parametrize("layer", [dl.Upsample(MANY), dl.Pad([(MANY - 1, 0)], "replicate")])
def test_the_gradient_of_a_pixel_with_many_copies(layer):
    close(both_passes(layer, channels_last((1, 2, 1)), channels_last((1, 2, MANY)))[1].ravel(), [0.7 * MANY] * 2)


def test_a_long_window():
    close(dl.AvgPool((5000,))(channels_last((1, 2, 5000))).ravel(), [0.7, 0.7])


def test_the_gradient_of_a_common_token():
    layer = dl.Embedding(3, 1)
    layer.backward(channels_last((MANY, 1)), layer.forward(np.ones(MANY, int))[1])
    close(layer.weight.grad, [[0], [0.7 * MANY], [0]])


def test_layer_norm_along_a_long_signal(prepare):
    close(prepare(dl.LayerNorm(4 * MANY))(np.tile(np.float32([0.1, 0.7]), (1, 2 * MANY)))[0, :2], [-0.999944, 0.999944])
