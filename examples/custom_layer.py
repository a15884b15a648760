"""Write a layer, check it, see the checker explain a mistake, and train with it."""

import argparse

import command_line
import numpy as np

import minidl as dl


class Swish(dl.Layer):
    """``y = x * sigmoid(beta * x)``, with one learned ``beta`` for each feature."""

    def __init__(self, features):
        self.beta = dl.Parameter(np.ones(features, np.float32))

    def forward(self, x):
        xp = dl.array_module(x)  # NumPy or CuPy, so the layer runs on either
        gate = (1 + xp.tanh(self.beta.value * x / 2)) / 2
        return x * gate, (x, gate)  # the output, and whatever backward will need

    def backward(self, dy, cache):
        x, gate = cache
        dz = dy * x * gate * (1 - gate)  # where z = beta * x
        self.beta.grad += (dz * x).sum(axis=0)
        return dy * gate + dz * self.beta.value


class FaultySwish(Swish):
    def backward(self, dy, cache):
        x, gate = cache
        dz = dy * x * gate * (1 - gate)
        self.beta.grad += (dz * x).mean(axis=0)  # the mistake: the loss has already divided by the batch size
        return dy * gate + dz * self.beta.value


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    dl.seed(0)
    x = dl.rng().standard_normal((8, 4))
    print(dl.gradcheck(Swish(4), x))

    print("\nWith a mistake planted in backward:")
    try:
        dl.gradcheck(dl.Sequential(dl.Affine(4, 4), FaultySwish(4)), x)
    except dl.GradientError as error:
        print(error, end="\n\n")

    train, test = dl.data.mnist()
    net = dl.Sequential(dl.Flatten(), dl.Affine(784, 128), Swish(128), dl.Affine(128, 10))
    dl.fit(net, dl.Adam(net.parameters()), train, epochs=2)
    print(f"test accuracy: {dl.evaluate(net, test).accuracy:.2%}")


if __name__ == "__main__":
    command_line.run(main)
