"""One case of each built-in layer, with the shape of an input."""

import minidl as dl

IMAGES, ROWS = (3, 4, 6, 7), (5, 4)


def signal_layers():
    first = dl.Pad([(2, 0)]), dl.Conv(4, 3, (3,)), dl.BatchNorm(3), dl.MaxPool((2,)), dl.Upsample(3)
    return *first, dl.ConvTranspose(3, 2, (2,), stride=2), dl.AvgPool((3,)), dl.GlobalAvgPool()


LAYERS = {
    "Conv": (lambda: dl.Conv(4, 2, (2, 3), stride=(1, 2), padding=1), IMAGES),
    "FFTConv": (lambda: dl.FFTConv(4, 2, 3, padding="same", dilation=2, groups=2), IMAGES),
    "AutoConv": (lambda: dl.AutoConv(4, 4, 3, groups=4, bias=False), IMAGES),
    "MaxPool": (lambda: dl.MaxPool(3, stride=2, padding=1), IMAGES),
    "AvgPool": (lambda: dl.AvgPool(2), IMAGES),
    "GlobalAvgPool": (dl.GlobalAvgPool, IMAGES),
    "Upsample": (lambda: dl.Upsample(2), IMAGES),
    "Affine": (lambda: dl.Affine(4, 3), ROWS),
    "ReLU": (dl.ReLU, IMAGES),
    "LeakyReLU": (lambda: dl.LeakyReLU(0.2), IMAGES),
    "Sigmoid": (dl.Sigmoid, IMAGES),
    "Tanh": (dl.Tanh, IMAGES),
    "Dropout": (lambda: dl.Dropout(0.25), IMAGES),
    "BatchNorm": (lambda: dl.BatchNorm(4), IMAGES),
    "Flatten": (dl.Flatten, IMAGES),
    "Reshape": (lambda: dl.Reshape(2, -1), IMAGES),
    "ToSpectrum": (dl.ToSpectrum, IMAGES),
    "SpectralPool": (lambda: dl.SpectralPool((3, 2)), IMAGES),
    "SpectralConv": (lambda: dl.SpectralConv(2, 3, (6, 7)), IMAGES),
    "Sequential": (lambda: dl.Sequential(dl.Affine(4, 3), dl.BatchNorm(3), dl.Tanh()), ROWS),
    "Residual": (lambda: dl.Residual(dl.Conv(4, 2, 3, padding=1), shortcut=dl.Conv(4, 2, 1)), IMAGES),
    "Sequential of images": (lambda: dl.Sequential(dl.Conv(4, 18, 3), dl.MaxPool((2, 1)), dl.ReLU()), IMAGES),
    "Pad": (lambda: dl.Pad([(2, 0), (1, 3)], "reflect"), IMAGES),
    "ConvTranspose": (lambda: dl.ConvTranspose(4, 6, (3, 2), stride=2, padding=1, output_padding=1, groups=2), IMAGES),
    "Concat": (lambda: dl.Concat(dl.Sequential(), dl.Conv(4, 2, 1), dl.GELU()), IMAGES),
    "LayerNorm": (lambda: dl.LayerNorm(4, axis=1, eps=1e-3), IMAGES),
    "GELU": (dl.GELU, IMAGES),
    "FromSpectrum": (lambda: dl.FromSpectrum((7, 12)), IMAGES),
    "Affine of sequences": (lambda: dl.Affine(7, 3), IMAGES),
    "Sequential with names": (lambda: dl.Sequential(dl.Tanh(), fc=dl.Affine(4, 3), bn=dl.BatchNorm(3, eps=0.1)), ROWS),
    "Sequential of signals": (lambda: dl.Sequential(*signal_layers()), (3, 4, 11)),
    "ResNetBlock": (lambda: dl.ResNetBlock(dl.Sequential(conv1=dl.Conv(4, 2, 1)), dl.Conv(4, 2, 1)), IMAGES),
    "Scale": (lambda: dl.Scale(4, start=0.5), IMAGES),
    "Normalize": (lambda: dl.Normalize((1, 0.5, 0, -2), (0.2, 1, 2, 3)), IMAGES),
    "SiLU": (dl.SiLU, IMAGES),
    "Product": (lambda: dl.Product(dl.Sequential(), dl.Sequential(dl.GlobalAvgPool(), dl.Reshape(-1, 1, 1))), IMAGES),
    "GroupNorm": (lambda: dl.GroupNorm(2, 4, eps=1e-3), IMAGES),
    "Permute": (lambda: dl.Permute(0, 2, 3, 1), IMAGES),
    "Upsample in linear mode": (lambda: dl.Upsample((2, 3), mode="linear"), IMAGES),
    "Frozen": (lambda: dl.Frozen(dl.BatchNorm(4)), IMAGES),
}
