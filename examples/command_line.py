"""What the examples share: their options, their files, and ending with a message instead of a traceback."""

import argparse
import atexit
import importlib.util
import io
import math
import sys
import time
import warnings
import zlib
from pathlib import Path

import numpy as np

import minidl as dl
from minidl.data.sources import read_with_white

CONVS = {"auto": dl.AutoConv, "im2col": dl.Conv, "fft": dl.FFTConv}


def run(main):
    """Call ``main``, and end with a message, not a traceback, on Ctrl-C or on bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class or a file may have a name that the console cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_: f"warning: {message}\n"
    try:
        main()
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)
    except (ValueError, OSError, RuntimeError, ImportError, FloatingPointError, MemoryError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))
    finally:
        mpi = sys.modules.get("mpi4py.MPI")
        if sys.exception() and mpi and mpi.COMM_WORLD.size > 1:  # so that the other ranks end too, and do not wait
            importlib.import_module("mpi4py.run").set_abort_status(1)
            atexit.register(time.sleep, 1)  # or that abort could make mpiexec drop the message


def world():
    """MPI's communicator of all ranks. From here on, only rank 0 prints."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second is for no MPI library
        raise ImportError(
            f'--mpi needs mpi4py and an MPI: in the minidl folder run pip install ".[mpi]" mpich ({error})'
        ) from error
    if MPI.COMM_WORLD.rank:
        sys.stdout = io.StringIO()
    return MPI.COMM_WORLD


def count(text):
    """An argparse type: a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def seed(text):
    """An argparse type: a whole number from 0."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def rate(text):
    """An argparse type: a number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return float(text)


def add_reading_options(options):
    """The options that settle what a file leaves unclear."""
    options.add_argument("--label", metavar="COLUMN", help="a CSV's label column: its name, first, last or none")
    options.add_argument("--white", type=rate, metavar="VALUE", help="the pixel value that stands for white")


def add_running_options(options):
    options.add_argument("--device", default="auto", help="cpu, cuda, cuda:N, or auto (the default)")
    options.add_argument("--seed", type=seed, default=0, help="for the weights and the batch order (default 0)")
    options.add_argument("--plain", action="store_true", help="run only the plain layers, without the engine")


def training_parser(description, *, epochs):
    """A parser with the options that every MNIST example has."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--epochs", type=count, default=epochs, help=f"passes over the data (default {epochs})")
    options.add_argument("--limit", type=count, metavar="N", help="train on only N samples, for a quick try")
    add_running_options(options)
    return options


def mnist_options(description):
    """The command line of train_mnist.py."""
    parser = training_parser(description, epochs=5)
    parser.add_argument("--conv", choices=CONVS, default="auto", help="how to convolve (default auto)")
    parser.add_argument("--batch-size", type=count, default=64, help="default 64")
    parser.add_argument("--lr", type=rate, default=0.001, help="Adam's learning rate (default 0.001)")
    parser.add_argument("--data", metavar="PATH", help="IDX files, an .npz, a CSV or class folders, instead of MNIST")
    parser.add_argument("--size", type=count, metavar="N", help="stretch the images of --data to NxN")
    add_reading_options(parser)
    parser.add_argument("--out", type=Path, metavar="DIR", help="write model.safetensors and curves.png here")
    parser.add_argument("--onnx", action="store_true", help="with --out, also write model.onnx")
    parser.add_argument(
        "--checkpoint", nargs="?", const=True, metavar="FILE", help="save each epoch, and resume (default: in --out)"
    )
    parser.add_argument("--mpi", action="store_true", help="share each batch among the ranks that mpiexec has started")
    args = parser.parse_args()
    if (args.size or args.label or args.white) and not args.data:
        parser.error("--size, --label and --white need --data")
    if args.onnx and not (args.out and importlib.util.find_spec("onnx")):
        parser.error('--onnx needs --out, and the onnx package: in the minidl folder run pip install ".[onnx]"')
    if args.checkpoint is True:
        args.checkpoint = (args.out or Path()) / "checkpoint.safetensors"
    args.comm = world() if args.mpi else None
    if args.comm and args.comm.rank:
        args.out = None  # rank 0 writes the results
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        for name in "model.safetensors", "curves.png", *["model.onnx"] * args.onnx:
            dl.storage.check_writable(args.out / name)
    args.conv, args.device = CONVS[args.conv], dl.resolve_device(args.device, args.comm)
    return args


def read_data(args):
    read = read_with_white(args.data, args.size, args.label, args.white) if args.data else (dl.data.mnist(), None)
    (train, test), args.table_white = read
    if train is None or train.y is None or len(train.classes) < 2:
        raise ValueError(f"{args.data} has no training images with labels of two classes or more")
    if test is None or test.y is None:
        train, test = train.split(0.1)
        print(f"{args.data} has no labelled test part, so {len(test):,} training images are held out as one")
    if args.limit:  # a random choice, since files are often sorted by class
        train = train[np.random.default_rng(0).permutation(len(train))[: args.limit]]
    if min(train.x.shape[2:]) < 4:
        raise ValueError(f"the net needs images of at least 4x4 pixels, got {train.x.shape[2]}x{train.x.shape[3]}")
    return train, test


def notes(args, train):
    """They are saved with the net, for predict.py. A checkpoint whose notes differ is refused."""
    notes = {name: getattr(args, name) for name in ("batch_size", "seed", "limit")}
    notes["digits"] = dl.data.looks_like_mnist(train.x)
    notes["data checksum"] = zlib.crc32(train.y, zlib.crc32(train.x))
    scales = {"white": args.white, "table white": args.table_white}
    return notes | {name: value for name, value in scales.items() if value}


def write_results(args, net, train, records):
    folder = args.out
    dl.save(net, folder / "model.safetensors", input_shape=train.x.shape[1:])
    print(f"wrote {folder / 'model.safetensors'}")
    if args.onnx:
        dl.export_onnx(net, folder / "model.onnx", input_shape=train.x.shape[1:])
        print(f"wrote {folder / 'model.onnx'}")
    else:
        _mention_older(folder / "model.onnx")
    try:
        dl.plots.curves(records, folder / "curves.png")
        print(f"wrote {folder / 'curves.png'}")
    except ImportError as error:
        print(f"no curves: {error}")
        _mention_older(folder / "curves.png")


def _mention_older(path):
    if path.exists():
        print(f"kept {path}, which is older and not from this run")
