"""Train a deeper net on MNIST, with BatchNorm, augmentation, label smoothing and a cosine schedule."""

import functools
import math

import minidl as dl
from minidl import script


def deep_net():
    def norm(channels):  # its bias stands in for that of the layer before
        return dl.BatchNorm(channels), dl.ReLU()

    return dl.Sequential(
        dl.AutoConv(1, 32, 5, bias=False), dl.MaxPool(2), *norm(32),
        dl.AutoConv(32, 32, 3, padding=1, bias=False), *norm(32),
        dl.AutoConv(32, 64, 5, bias=False), *norm(64),
        dl.AutoConv(64, 64, 3, padding=1, bias=False), dl.MaxPool(2), *norm(64),
        dl.Flatten(), dl.Affine(1024, 128, bias=False), *norm(128), dl.Affine(128, 10),
    )  # fmt: skip


def main():
    parser = script.parser(__doc__, epochs=8)
    parser.add_argument("--validate", action="store_true", help="score on 10,000 held-out training images instead")
    args = parser.parse_args()
    device = dl.resolve_device(args.device)
    train, test = dl.data.mnist()
    if args.validate:  # the test set must have no say in the recipe
        train, test = train.split(1 / 6)
    train = train[: args.limit]

    dl.seed(args.seed)
    net = deep_net().to(device)
    print(f"{net.summary((1, 28, 28))}\ntraining on {device}")
    steps = args.epochs * math.ceil(len(train) / 64)
    dl.fit(
        net,
        dl.AdamW(net.parameters(), lr=dl.cosine_schedule(0.003, steps=steps, warmup=steps // 20)),
        train,
        epochs=args.epochs,
        loss=functools.partial(dl.softmax_loss, label_smoothing=0.1),
        augment=dl.data.RandomAffine(degrees=10, shift=2, scale=0.1),
    )
    print(f"{'validation' if args.validate else 'test'} accuracy: {dl.evaluate(net, test).accuracy:.2%}")


if __name__ == "__main__":
    script.run(main)
