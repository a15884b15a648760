"""Train a deeper net on MNIST, with BatchNorm, augmentation, label smoothing and a cosine schedule."""

import functools
import math

import command_line

import minidl as dl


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
    args = options(__doc__).parse_args()
    train_and_score(args, deep_net, dl.AdamW, 0.003, dl.data.RandomAffine(degrees=10, shift=2, scale=0.1))


def options(description):
    parser = command_line.training_parser(description, epochs=8)
    parser.add_argument("--validate", action="store_true", help="score on 10,000 held-out training images instead")
    return parser


def train_and_score(args, make_net, make_optimizer, peak_lr, augment):
    """The recipe, which train_spectral.py follows too."""
    device = dl.resolve_device(args.device)
    train, test = dl.data.mnist()
    if args.validate:  # the test set must have no say in the recipe
        train, test = train.split(1 / 6)
    train = train[: args.limit]

    dl.seed(args.seed)
    net = make_net().to(device)
    steps = args.epochs * math.ceil(len(train) / 64)
    optimizer = make_optimizer(net.parameters(), lr=dl.cosine_schedule(peak_lr, steps=steps, warmup=steps // 20))
    loss = functools.partial(dl.softmax_loss, label_smoothing=0.1)
    with dl.engine.switched_off(args.plain):
        print(f"{dl.compile(net).summary((1, 28, 28))}\ntraining on {device}")
        dl.fit(net, optimizer, train, epochs=args.epochs, loss=loss, augment=augment)
        print(f"{'validation' if args.validate else 'test'} accuracy: {dl.evaluate(net, test).accuracy:.2%}")


if __name__ == "__main__":
    command_line.run(main)
