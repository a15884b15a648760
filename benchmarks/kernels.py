"""Large-kernel convolution and template matching, in minidl and in each peer."""

import numpy as np

import minidl as dl
from minidl.engine.cores import thread_count


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def opencv():
    import cv2

    cv2.setNumThreads(thread_count())
    return cv2


def torch_convolution(who):
    import torch

    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if who == "fft-conv-pytorch":
        from fft_conv_pytorch import fft_conv

        return torch, fft_conv
    return torch, torch.nn.functional.conv2d


def one_image(who, k, side=1024):
    """A valid correlation of one image with one kernel."""
    x, kernel = noise(side, side), noise(k, k, seed=1)
    if who == "minidl":
        return lambda: dl.conv2d(x[None, None], kernel[None, None])[0, 0]
    cv2 = opencv()
    if who == "matchTemplate":
        return lambda: cv2.matchTemplate(x, kernel, cv2.TM_CCORR)
    return lambda: cv2.filter2D(x, -1, kernel, anchor=(0, 0))[: 1 - k, : 1 - k]


def loops_or_im2col(method):
    x, weight = noise(8, 3, 32, 32), noise(10, 3, 3, 3, seed=1)
    return lambda: dl.conv2d(x, weight, padding=1, method=method)


def seven_layers(who, k, device="cpu", side=1024):
    """The paper's large-kernel net, forward. On a GPU, fetching a corner of the result waits for all of it."""
    x, weights = noise(1, 1, side, side), [noise(1, 1, k, k, seed=i) / k for i in range(1, 8)]
    if who == "minidl":
        net = dl.Sequential(*(layer for _ in weights for layer in (dl.FFTConv(1, 1, k, bias=False), dl.ReLU())))
        net.load_state_dict({f"{2 * i}.weight": weight for i, weight in enumerate(weights)})
        net, x = dl.compile(net).to(device), dl.to_device(x, device)
        return lambda: dl.to_numpy(net(x)[0, 0, :64, :64])
    if who == "scipy":
        from scipy import fft, signal

        def run():
            y = x[0, 0]
            with fft.set_workers(thread_count()):
                for weight in weights:
                    y = signal.fftconvolve(y, weight[0, 0, ::-1, ::-1], "valid").clip(0, np.inf)
            return y[:64, :64]

        return run
    torch, convolve = torch_convolution(who)
    x, *weights = (torch.from_numpy(array).to(device) for array in (x, *weights))

    def run():
        y = x
        with torch.inference_mode():
            for weight in weights:
                y = convolve(y, weight).relu_()
        return y[0, 0, :64, :64].cpu().numpy()

    return run


def both_passes(who, shape, filters, k, groups=1, padding=0):
    """One layer, forward and backward. Returns a sample of y, dx and dweight."""
    x, weight = noise(*shape), noise(filters, shape[1] // groups, k, k, seed=1) / k
    dy = noise(shape[0], filters, *(size + 2 * padding - k + 1 for size in shape[2:]), seed=2)

    def sample(y, dx, dweight):
        return np.concatenate([y[0, 0, 0], dx[0, 0, k // 2], dweight[0, 0, 0] / shape[2]])

    if who == "minidl":
        layer = dl.FFTConv(shape[1], filters, k, padding=padding, groups=groups, bias=False)
        layer.load_state_dict({"weight": weight})
        fast = dl.compile(layer)

        def run():
            y, cache = fast.forward(x)
            return sample(y, fast.backward(dy, cache), layer.weight.grad)

        return run
    torch, convolve = torch_convolution(who)
    order = torch.channels_last if who == "channels_last" else torch.contiguous_format
    x, weight, dy = (torch.from_numpy(array).to(memory_format=order) for array in (x, weight, dy))
    inputs = x.requires_grad_(), weight.requires_grad_()

    def run():
        y = convolve(x, weight, padding=padding, groups=groups)
        return sample(*(tensor.detach().numpy() for tensor in (y, *torch.autograd.grad(y, inputs, dy))))

    return run


def depthwise(who, samples, channels, side, k, backward=False):
    """One padded layer. Its input lies in memory as a layer before it would leave it."""
    x, weight = noise(samples, side, side, channels).transpose(0, 3, 1, 2), noise(channels, 1, k, k, seed=1) / k
    if who == "minidl":
        layer = dl.AutoConv(channels, channels, k, padding=k // 2, groups=channels, bias=False)
        layer.load_state_dict({"weight": weight})
        fast = dl.compile(layer)
        return (lambda: fast.backward(*fast.forward(x))[0, 0]) if backward else lambda: fast(x)[0, 0]
    torch, convolve = torch_convolution(who)
    order = torch.channels_last if who == "channels_last" else torch.contiguous_format
    x, weight = (torch.from_numpy(array).contiguous(memory_format=order) for array in (x, weight))
    inputs = x.requires_grad_(backward), weight.requires_grad_(backward)

    def run():
        y = convolve(x, weight, padding=k // 2, groups=channels)
        return (torch.autograd.grad(y, inputs, y.detach())[0] if backward else y).numpy()[0, 0]

    return run


def causal(who, taps):
    """Two causal layers of eight channels on eight signals of 16,384 samples, forward and backward."""
    x, weights = noise(8, 1, 16384), [noise(8, channels, taps, seed=1) / taps**0.5 for channels in (1, 8)]
    if who == "minidl":
        pad, (first, second) = dl.Pad([(taps - 1, 0)]), (dl.AutoConv(c, 8, (taps,), bias=False) for c in (1, 8))
        first.weight.value, second.weight.value = weights
        net = dl.compile(dl.Sequential(pad, first, dl.ReLU(), pad, second))
        return lambda: net.backward(*net.forward(x))[0, 0]
    import torch
    from torch.nn.functional import conv1d, pad

    inputs = x, first, second = [torch.from_numpy(array).requires_grad_() for array in (x, *weights)]

    def run():
        y = conv1d(pad(conv1d(pad(x, (taps - 1, 0)), first).relu_(), (taps - 1, 0)), second)
        return torch.autograd.grad(y, inputs, y.detach())[0][0, 0].numpy()

    return run


def picture(kind):
    """``(C, 1024, 1024)``. A photo has a nearly flat sky, and a screenshot has windows that are exactly flat."""
    from skimage import data

    colour, random = kind.startswith("colour"), np.random.default_rng(0)
    if kind.endswith("photo"):
        image = data.astronaut().transpose(2, 0, 1) if colour else data.camera()[None]
        return np.tile(image, (1, 2, 2)) / np.float32(255)
    image = np.ones((3 if colour else 1, 1024, 1024), np.float32)
    for top, left, height, width in random.integers(20, [900, 900, 200, 400], (25, 4)):
        image[:, top : top + height, left : left + width] = random.integers(256, size=(len(image), 1, 1)) / 255
    for top, left in (120, 200), (500, 100), (800, 600):
        image[:, top : top + 100, left : left + 300] = data.page()[20:120, 20:320] / 255
    return image


def matching(who, kind):
    """Returns the scores around the match: the peers lose accuracy in flat parts."""
    image = picture(kind)
    template, near = image[:, 130:180, 220:270].copy(), np.s_[120:140, 210:230]
    if who == "minidl":
        return lambda: dl.match_template(image, template)[near]
    image, template = (np.ascontiguousarray(array.transpose(1, 2, 0)) for array in (image, template))
    if who == "scikit-image":
        from skimage.feature import match_template

        return lambda: match_template(image[..., 0], template[..., 0])[near]
    cv2 = opencv()
    return lambda: cv2.matchTemplate(image, template, cv2.TM_CCOEFF_NORMED)[near]
