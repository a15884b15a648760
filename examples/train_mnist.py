"""Train the Fourier CNN paper's network on MNIST, or on your own images."""

import command_line
import numpy as np

import minidl as dl


def make_net(Conv, shape, classes):
    """``Conv`` is dl.Conv, dl.FFTConv or dl.AutoConv. They compute the same thing in different ways."""
    padding = 2 if min(shape[1:]) < 16 else 0  # or nothing would be left of a small image
    # Each 5x5 convolution looks for patterns, and each pool halves the maps. The shapes are those for one MNIST digit.
    features = dl.Sequential(
        Conv(shape[0], 32, 5, padding=padding),  # 1x28x28 to 32x24x24
        dl.MaxPool(2),  # to 32x12x12
        dl.ReLU(),
        Conv(32, 64, 5, padding=padding),  # to 64x8x8
        dl.MaxPool(2),  # to 64x4x4
        dl.ReLU(),
        dl.Flatten(),  # to 1024 numbers
    )
    count = features(np.zeros((1, *shape), np.float32)).shape[1]  # a call runs the plain code, here on a blank
    # Two affine layers turn those numbers into a score for each class.
    return dl.Sequential(*features, dl.Affine(count, 128), dl.ReLU(), dl.Affine(128, classes))


def train_and_test(args):
    # 1. The data. train.x holds the images, (N, C, H, W) from 0 to 1, and train.y holds their class numbers.
    train, test = command_line.read_data(args)
    shape, classes = train.x.shape[1:], len(train.classes)
    print(f"{len(train):,} training and {len(test):,} test images of {classes} classes, on {args.device}")

    # 2. The net. The seed fixes its first weights and the order of the batches, so that a run repeats.
    dl.seed(args.seed)
    net = make_net(args.conv, shape, classes).to(args.device)
    net.notes = command_line.notes(args, train)
    print(dl.compile(net).summary(shape, batch_size=args.batch_size))

    # 3. Training. For each batch, fit runs forward, the loss, backward and a step. explicit_loop.py spells that out.
    optimizer = dl.Adam(net.parameters(), lr=args.lr)
    options = {"batch_size": args.batch_size, "checkpoint": args.checkpoint, "comm": args.comm}
    records = dl.fit(net, optimizer, train, test, epochs=args.epochs, **options)

    # 4. The result, on images that the net has not learnt from.
    if args.out:
        command_line.write_results(args, net, train, records)
    print(f"test accuracy: {dl.evaluate(net, test).accuracy:.2%}")


def main():
    args = command_line.mnist_options(__doc__)
    with dl.engine.switched_off(args.plain):  # then the code in minidl/layers is the code that runs
        train_and_test(args)


if __name__ == "__main__":
    command_line.run(main)
