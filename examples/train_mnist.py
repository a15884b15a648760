"""Train the Fourier CNN paper's network on MNIST, or on your own images."""

import zlib
from pathlib import Path

import numpy as np

import minidl as dl
from minidl import script

CONVS = {"auto": dl.AutoConv, "im2col": dl.Conv, "fft": dl.FFTConv}


def main():
    args = parse_options()
    device = dl.resolve_device(args.device)
    train, test = read_data(args)
    shape = train.x.shape[1:]
    print(f"{len(train):,} training and {len(test):,} test images of {len(train.classes)} classes, on {device}")

    dl.seed(args.seed)
    net = dl.models.mnist_cnn(CONVS[args.conv], len(train.classes), input_shape=shape).to(device)
    optimizer = dl.Adam(net.parameters(), lr=args.lr)
    print(net.summary(shape, batch_size=args.batch_size))

    # Notes are saved with the net, for predict.py. A checkpoint whose notes differ is refused.
    net.notes = {name: getattr(args, name) for name in ("batch_size", "seed", "limit")}
    net.notes["digits"] = dl.data.looks_like_mnist(train.x)
    net.notes["data checksum"] = zlib.crc32(train.y, zlib.crc32(train.x))
    if args.white:
        net.notes["white"] = args.white

    records = dl.fit(
        net, optimizer, train, test, epochs=args.epochs, batch_size=args.batch_size, checkpoint=args.checkpoint
    )
    if args.out:
        write_results(args.out, net, train, records)
    print(f"test accuracy: {dl.evaluate(net, test).accuracy:.2%}")


def parse_options():
    parser = script.parser(__doc__, epochs=5)
    parser.add_argument("--conv", choices=CONVS, default="auto", help="how to convolve (default auto)")
    parser.add_argument("--batch-size", type=script.count, default=64, help="default 64")
    parser.add_argument("--lr", type=script.rate, default=0.001, help="Adam's learning rate (default 0.001)")
    parser.add_argument("--data", metavar="PATH", help="IDX files, an .npz, a CSV or class folders, instead of MNIST")
    parser.add_argument("--size", type=script.count, metavar="N", help="stretch the images of --data to NxN")
    script.add_reading_options(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="write model.safetensors and curves.png here")
    parser.add_argument(
        "--checkpoint", nargs="?", const=True, metavar="FILE", help="save each epoch, and resume (default: in --out)"
    )
    args = parser.parse_args()
    if (args.size or args.label or args.white) and not args.data:
        parser.error("--size, --label and --white need --data")
    if args.checkpoint is True:
        args.checkpoint = (args.out or Path()) / "checkpoint.safetensors"
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        for name in "model.safetensors", "curves.png":
            dl.storage.check_writable(args.out / name)
    return args


def read_data(args):
    options = {"size": args.size, "label": args.label, "white": args.white}
    train, test = dl.data.read_dataset(args.data, **options) if args.data else dl.data.mnist()
    if train is None or train.y is None or len(train.classes) < 2:
        raise ValueError(f"{args.data} has no training images with labels of two classes or more")
    if test is None or test.y is None:
        train, test = train.split(0.1)
        print(f"{args.data} has no labelled test part, so {len(test):,} training images are held out as one")
    if args.limit:  # a random choice, since files are often sorted by class
        train = train[np.random.default_rng(0).permutation(len(train))[: args.limit]]
    return train, test


def write_results(folder, net, train, records):
    dl.save(net, folder / "model.safetensors", input_shape=train.x.shape[1:])
    print(f"wrote {folder / 'model.safetensors'}")
    (folder / "curves.png").unlink(missing_ok=True)  # an earlier run's must not pass for this one's
    try:
        dl.plots.curves(records, folder / "curves.png")
        print(f"wrote {folder / 'curves.png'}")
    except ImportError as error:
        print(f"no curves: {error}")


if __name__ == "__main__":
    script.run(main)
