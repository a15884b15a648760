"""Train a deeper net on MNIST, with BatchNorm, augmentation, label smoothing and a cosine schedule."""

import functools
import math

import minidl as dl
from minidl import script


def deep_net():
    def unit(channels, filters, pool=False):
        conv = dl.AutoConv(channels, filters, 3, padding=1, bias=False)  # BatchNorm would cancel a bias
        return conv, *[dl.MaxPool(2)] * pool, dl.BatchNorm(filters), dl.ReLU()

    return dl.Sequential(
        *unit(1, 32), *unit(32, 32, pool=True),
        *unit(32, 64), *unit(64, 64, pool=True),
        dl.Flatten(), dl.Affine(64 * 7 * 7, 128, bias=False), dl.BatchNorm(128), dl.ReLU(), dl.Affine(128, 10),
    )  # fmt: skip


def main():
    parser = script.parser(__doc__, epochs=5)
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
