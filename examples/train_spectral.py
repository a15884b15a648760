"""Train a net that stays in the frequency domain on MNIST, or one of two others by the same recipe."""

import functools
import math

import minidl as dl
from minidl import script


def dense_net():
    """About as many parameters as the spectral net, and no transform."""
    return dl.Sequential(
        dl.Flatten(), dl.Affine(784, 740), dl.ReLU(),
        dl.Affine(740, 256, bias=False), dl.BatchNorm(256), dl.ReLU(), dl.Affine(256, 10),
    )  # fmt: skip


NETS = {"spectral": dl.models.spectral_cnn, "dense": dense_net, "mnist_cnn": dl.models.mnist_cnn}


def main():
    parser = script.parser(__doc__, epochs=8)
    parser.add_argument("--net", choices=NETS, default="spectral", help="default spectral")
    parser.add_argument("--validate", action="store_true", help="score on 10,000 held-out training images instead")
    args = parser.parse_args()
    device = dl.resolve_device(args.device)
    train, test = dl.data.mnist()
    if args.validate:  # the test set must have no say in the recipe
        train, test = train.split(1 / 6)
    train = train[: args.limit]

    dl.seed(args.seed)
    net = NETS[args.net]().to(device)
    print(f"{net.summary((1, 28, 28))}\ntraining on {device}")
    steps = args.epochs * math.ceil(len(train) / 64)
    dl.fit(
        net,
        dl.Adam(net.parameters(), lr=dl.cosine_schedule(0.005, steps=steps, warmup=steps // 20)),
        train,
        epochs=args.epochs,
        loss=functools.partial(dl.softmax_loss, label_smoothing=0.1),
        augment=dl.data.RandomAffine(degrees=8, shift=1, scale=0.08),
    )
    print(f"{'validation' if args.validate else 'test'} accuracy: {dl.evaluate(net, test).accuracy:.2%}")


if __name__ == "__main__":
    script.run(main)
