"""Classify images, or the rows of a CSV file, with a model that train_mnist.py --out or finetune.py saved."""

import argparse
import csv
import re
from pathlib import Path

import command_line
import numpy as np

import minidl as dl
from minidl.data import photos
from minidl.data.sources import TABLES


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model file or a checkpoint")
    parser.add_argument("inputs", type=Path, nargs="+", metavar="input", help="images, folders of them, or CSV files")
    parser.add_argument("--picture", metavar="PNG", help="draw the images as the net saw them")
    parser.add_argument("--out", type=Path, metavar="CSV", help="for a CSV's labels (default NAME-predictions.csv)")
    parser.add_argument(
        "--digits",
        action=argparse.BooleanOptionalAction,
        help="clean images up as MNIST's were (default: if the model's training images were like that)",
    )
    command_line.add_reading_options(parser)
    args = parser.parse_args()
    tables = [path for path in args.inputs if path.name.lower().endswith(TABLES)]
    others = (path for path in args.inputs if path not in tables)
    images = [image for path in others for image in (photos.images_in(path) if path.is_dir() else [path])]
    if args.picture and not images:
        parser.error("--picture needs image files")
    if args.out and len(tables) != 1:
        parser.error("--out needs exactly one CSV input")
    if len({table.stem for table in tables}) < len(tables):
        parser.error("two CSV files of one name would share an output: give one at a time, with --out")
    if args.picture and any(Path(args.picture).resolve() == path.resolve() for path in images + tables):
        parser.error("--picture would overwrite an input")
    if args.picture and Path(args.picture).is_file() and b"matplotlib" not in Path(args.picture).read_bytes():
        parser.error(f"{args.picture} exists and is not an earlier plot: give --picture the name of a new PNG file")
    net = dl.load(args.model)
    if net.input_shape is None:
        raise ValueError(f"{args.model} does not say what images it takes: save it with input_shape=(C, H, W)")

    white = args.white or (net.notes or {}).get("white")  # by default, as in training
    for table in tables:
        label_table(net, table, args.out or Path(f"{table.stem}-predictions.csv"), args.label, white)
    if images:
        label_images(net, images, args.digits, args.picture, white)


def prepared(net, image):
    """Stretched to the net's size; or cropped, if its training photos were."""
    return dl.data.conform(image, net.input_shape, crop=(net.notes or {}).get("crop"))


def classify(net, logits):
    """Each sample's class name, or number if it has no name, and probability."""
    probabilities, names = dl.softmax(logits), dict(enumerate(net.classes or []))
    return [names.get(i, str(i)) for i in probabilities.argmax(axis=1)], probabilities.max(axis=1)


def label_images(net, paths, digits, picture, white):
    if digits is None:
        digits = (net.notes or {}).get("digits")
    if digits is None and net.input_shape == (1, 28, 28):
        raise ValueError(
            "the model does not say whether it was trained on digits like MNIST's: add --digits or --no-digits"
        )
    crop = (net.notes or {}).get("crop")

    def read(path):
        if digits:
            return prepared(net, dl.data.read_digit(path))
        if crop and net.input_shape[0] == 3:  # which is the same for a small photo, and far quicker for a large one
            return dl.data.read_photo(path, net.input_shape[1:], crop=crop, white=white)
        return prepared(net, dl.data.read_image(path, white=white))

    seen = []

    def scores(x):
        seen.extend(x[: dl.plots.MOST_PICTURES - len(seen)] if picture else ())
        return dl.predict(net, x)

    logits, faults = photos.read_each(paths, read, scores)
    paths = [path for i, path in enumerate(paths) if i not in faults]
    answers = [f"{name} ({confidence:.1%})" for name, confidence in zip(*classify(net, logits))] if paths else []
    for path, answer in zip(paths, answers):
        print(f"{path}: {answer}")
    if seen:
        dl.plots.images(seen, [f"{path.name}\n{answer}" for path, answer, _ in zip(paths, answers, seen)], picture)
    if faults:
        raise ValueError("\n  ".join([f"{len(faults)} file(s) cannot be read:", *faults.values()]))


def label_table(net, path, out, label, white):
    """Write Kaggle's submission format: ImageId counts the rows from 1."""
    if out.exists() and not out.read_bytes().startswith(b"ImageId,Label"):
        raise ValueError(f"{out} exists and is not a file of predictions: choose another with --out")
    trained_white = (net.notes or {}).get("table white")
    rows, _ = dl.data.read_dataset(path, label=label, white=white or trained_white)
    if not white and trained_white and trained_white > 1 and _are_fractions(rows.x * trained_white):
        raise ValueError(
            f"{path} holds fractions up to 1, but white was {trained_white:g} in training: say which with --white"
        )
    names, _ = classify(net, dl.predict(net, np.stack([prepared(net, image) for image in rows.x])))
    with out.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([("ImageId", "Label"), *enumerate(map(as_text, names), 1)])
    print(f"wrote {len(names):,} predictions to {out}")


def _are_fractions(pixels):
    return pixels.max() <= 1.001 and not np.allclose(pixels, pixels.round(), atol=1e-5)


def as_text(name):
    """A spreadsheet would run a name such as =1+1, unless an apostrophe comes first. A plain number stays bare."""
    is_formula = name.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-\d+(\.\d+)?", name)
    return f"'{name}" if is_formula else name


if __name__ == "__main__":
    command_line.run(main)
