"""Command-line manners for the examples."""

import argparse
import io
import math
import sys
from collections.abc import Callable


def run(main: Callable[[], None]) -> None:
    """Call ``main``, and end with a message, not a traceback, on Ctrl-C or on bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class or a file may have a name that the console cannot show
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    except KeyboardInterrupt:
        print("\ninterrupted", file=sys.stderr)
        sys.exit(130)
    except (ValueError, OSError, RuntimeError, ImportError, FloatingPointError, MemoryError) as error:
        sys.exit(f"error: {error}")


def count(text: str) -> int:
    """An argparse type: a whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def seed(text: str) -> int:
    """An argparse type: a whole number from 0."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 up, got {text!r}")
    return int(text)


def rate(text: str) -> float:
    """An argparse type: a number above 0."""
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return float(text)


def add_reading_options(options: argparse.ArgumentParser) -> None:
    """The options that settle what a file leaves unclear."""
    options.add_argument("--label", metavar="COLUMN", help="a CSV's label column: its name, first, last or none")
    options.add_argument("--white", type=rate, metavar="VALUE", help="the pixel value that stands for white")


def parser(description: str | None, *, epochs: int) -> argparse.ArgumentParser:
    """A parser with the options that every training example has."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--device", default="auto", help="cpu, cuda, cuda:N, or auto (the default)")
    options.add_argument("--epochs", type=count, default=epochs, help=f"passes over the data (default {epochs})")
    options.add_argument("--seed", type=seed, default=0, help="for the weights and the batch order (default 0)")
    options.add_argument("--limit", type=count, metavar="N", help="train on only N samples, for a quick try")
    return options
