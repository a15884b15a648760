"""What a plan decides, that it is reused, and that it follows its net."""

import numpy as np
import pytest
from helpers import SiLU, both_passes, calls, close, normal, small_net

import minidl as dl
from minidl.engine import policy


def test_a_second_batch_decides_nothing(kernels):
    fast, x = dl.compile(dl.Sequential(small_net(), SiLU())), normal(4, 1, 8, 8)
    both_passes(dl.compile(fast), x)  # another plan, so that Python has made all that it makes on first use
    deciding = {"Plan._flatten", "Plan._chosen", "why_own_code"}
    first, second = ({name for _, name in calls(lambda: both_passes(fast, x))} for _ in range(2))
    assert deciding <= first and not deciding & second


CHANGES = [
    lambda net: setattr(net[0], "stride", 2),
    lambda net: setattr(net[2], "kernel_size", 3),
    lambda net: net.layers.insert(1, dl.Tanh()),
    lambda net: net.layers.pop(1),
    lambda net: net.__setitem__(1, dl.GELU()),
    lambda net: setattr(net[3], "shortcut", dl.Scale(9, start=3)),
    lambda net: net[3].body.layers.append(dl.Sigmoid()),
    lambda net: setattr(net[1], "__class__", dl.Tanh),
    lambda net: setattr(net[0], "bias", None),
    lambda net: net.astype(np.float64),
]


@pytest.mark.parametrize("change", CHANGES)
def test_it_follows_a_change_to_the_net(change, kernels):
    net = dl.Sequential(dl.Conv(2, 9, 3), dl.ReLU(), dl.MaxPool(2), dl.Residual(dl.Sequential(dl.Conv(9, 9, 1))))
    fast, x = dl.compile(net), normal(2, 2, 14, 14)
    both_passes(fast, x)
    change(net)
    for found, expected in zip(both_passes(fast, x), both_passes(net, x)):
        close(found, expected)


def test_an_output_that_two_branches_read_is_not_fused_away(kernels):
    net = dl.Sequential(dl.Conv(2, 9, 3), dl.Residual(dl.ReLU()), dl.Concat(dl.Tanh(), dl.Sequential()))
    for found, expected in zip(both_passes(dl.compile(net), x := normal(2, 2, 6, 6)), both_passes(net, x)):
        close(found, expected)


@pytest.mark.parametrize(
    "layer",
    [
        dl.Dropout(), dl.Pad(1), dl.Pad(2, "reflect"), dl.Concat(dl.Sequential(), dl.Tanh()), dl.Upsample(2), SiLU(),
        dl.ConvTranspose(8, 8, 2), dl.MaxPool(2), dl.AvgPool(2), dl.Normalize([0] * 8, [2] * 8), dl.Scale(8),
    ],
    ids=repr,
)  # fmt: skip
def test_the_channels_stay_last_in_memory(layer, kernels):
    x = np.moveaxis(normal(3, 6, 6, 8), -1, 1)
    y, cache = (fast := dl.compile(layer)).forward(x)
    assert y.strides[1] == fast.backward(y, cache).strides[1] == 4


def test_a_last_layer_may_need_no_dy(kernels):
    class Loss(dl.Layer):
        def forward(self, x):
            return (x * x).sum() / 2, x

        def backward(self, dy, x):
            return x

    net, x = dl.Sequential(dl.Affine(4, 4), Loss()), normal(3, 4)
    close(*(each.backward(None, each.forward(x)[1]) for each in (dl.compile(net), net)))


def text_net():
    head = dl.Affine(128, 256), dl.GELU(), dl.LayerNorm(256), dl.Flatten(), dl.Affine(256 * 200, 2)
    return dl.Sequential(dl.Embedding(5000, 128), *head)


def mobile_net():
    def unit(channels, filters):
        return dl.Conv(channels, channels, 3, stride=2, padding=1, groups=channels), dl.Conv(channels, filters, 1)

    return dl.Sequential(dl.Conv(3, 16, 3, stride=2), *unit(16, 32), *unit(32, 64), dl.GlobalAvgPool())


@pytest.mark.parametrize(
    "make, shape, worth_it",
    [
        (dl.models.mnist_cnn, (256, 1, 28, 28), True),
        (dl.models.mnist_cnn, (4, 1, 28, 28), False),
        (text_net, (16, 200), True),
        (mobile_net, (32, 3, 96, 96), True),
        (lambda: dl.Affine(4, 3), (150, 4), False),
    ],
)
def test_which_jobs_are_worth_compiling(make, shape, worth_it):
    assert dl.engine.as_one_job(make(), shape, lambda: policy.allows("cpu"), compile=True) == worth_it
