"""Teach a pretrained ResNet-18 your own classes, from a folder of photos that has a subfolder for each."""

import argparse
import functools
import math
import warnings
from pathlib import Path

import command_line
import numpy as np

import minidl as dl
from minidl.data import photos

WEIGHTS = "timm/resnet18.a1_in1k"
BY_HAND = f"get https://huggingface.co/{WEIGHTS}/resolve/main/model.safetensors, and give it with --weights FILE"
HEAD_STEPS = 1000  # at least, however few the photos are


def fetch_weights():
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise ImportError(f'in the minidl folder run pip install ".[pretrained]"; or {BY_HAND}') from error
    try:
        return hf_hub_download(WEIGHTS, "model.safetensors")
    except Exception as error:  # its HTTP library has error classes of its own
        raise OSError(f"cannot download {WEIGHTS} ({type(error).__name__}). Check the network; or {BY_HAND}") from error


def pretrained(path):
    """All but the file's head, which scores ImageNet's classes."""
    try:
        return dl.load(path, into=dl.models.resnet18(), rename=lambda key: None if key.startswith("fc.") else key)
    except (ValueError, OSError) as error:
        raise ValueError(
            f"{error}\nThe weights must be a ResNet-18's, as timm or torchvision name them: {BY_HAND}"
        ) from error


def read_data(args, features):
    """For the train and the held-out part: its photos, which stay on the disk, and their features."""
    read, parts = functools.partial(dl.data.read_photo, white=args.white), []
    for files in photos.on_disk(args.folder, read):
        if files is not None and files.y is not None:
            x, faults = photos.read_each(files.x, read, features)
            for fault in faults.values():
                warnings.warn(f"left out {fault}", stacklevel=1)
            files = files[[i not in faults for i in range(len(files))]]
            parts.append((files, dl.Dataset(x, files.y, files.classes)))
    if not parts or len(np.unique((train := parts[0][0]).y)) < 2:
        raise ValueError(f"{args.folder} needs a subfolder of photos for each class, and two classes or more")
    least = 1 if len(parts) == 2 else 2
    if few := [name for i, name in enumerate(train.classes) if (train.y == i).sum() < least]:
        raise ValueError(f"each class needs a photo to learn from, beside any to hold out: add photos of {few}")
    if len(parts) == 1:  # a split depends only on the labels, so these two are alike
        parts = list(zip(*(each.split(0.2, stratify=True) for each in parts[0])))
    print(f"{len(parts[0][0]):,} photos to train on and {len(parts[1][0]):,} held out, of {len(train.classes)} classes")
    return parts


def train(net, data, epochs, batch_size, rate, **options):
    steps = epochs * math.ceil(len(data) / batch_size)
    optimizer = dl.AdamW(net.parameters(), dl.cosine_schedule(rate, steps=steps, warmup=steps // 10))
    dl.fit(net, optimizer, data, epochs=epochs, batch_size=batch_size, **options)


def finetune(args):
    # 1. The pretrained net, less its head, turns a photo into 512 features.
    dl.seed(args.seed)
    net = pretrained(args.weights or fetch_weights()).to(args.device)
    body = dl.models.for_photos(net[:-1])

    # 2. While the body is frozen, a photo's features never change. So each is computed once, as the photo is read.
    (data, examples), held_out = read_data(args, functools.partial(dl.predict, body, batch_size=16))

    # 3. A new head learns the classes from those features.
    net["fc"] = head = dl.Affine(512, len(data.classes)).to(args.device)
    train(head, examples, max(10, HEAD_STEPS // math.ceil(len(data) / 64)), 64, 0.01, progress=False)
    model = dl.models.for_photos(net)
    model.notes |= {"white": args.white} if args.white else {}

    # 4. On request, all layers then learn a little. A head that started at random would have spoilt them.
    if args.whole:
        with dl.eval_mode():  # BatchNorm keeps ImageNet's statistics: a batch's would change the features at a stroke
            train(model, data, args.epochs, 16, 1e-4, augment=dl.data.RandomAffine(shift=16))

    dl.save(model, args.out, classes=data.classes)
    print(f"wrote {args.out}")
    score = dl.evaluate(model, held_out[0], batch_size=16) if args.whole else dl.evaluate(head, held_out[1])
    print(f"held-out accuracy: {score.accuracy:.2%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders, or train/ and test/ folders of them")
    parser.add_argument("--weights", type=Path, metavar="FILE", help=f"a safetensors file (default: fetch {WEIGHTS})")
    parser.add_argument("--whole", action="store_true", help="after the head, train all layers too")
    parser.add_argument("--epochs", type=command_line.count, help="passes over the photos with --whole (default 3)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="the model (default FOLDER-model.safetensors, here)")
    parser.add_argument("--white", type=command_line.rate, help="the value that is white in 16-bit images")
    command_line.add_running_options(parser)
    args = parser.parse_args()
    if args.epochs and not args.whole:
        parser.error("--epochs needs --whole")
    if not args.folder.is_dir():
        parser.error(f"{args.folder} is not a folder")
    args.epochs, args.out = args.epochs or 3, args.out or Path(f"{args.folder.resolve().name}-model.safetensors")
    if args.out.suffix != ".safetensors" or (args.weights and args.out.resolve() == args.weights.resolve()):
        parser.error("--out must be a .safetensors file, and not the one of --weights")
    dl.storage.check_writable(args.out)
    with dl.engine.switched_off(args.plain):
        finetune(args)


if __name__ == "__main__":
    command_line.run(main)
