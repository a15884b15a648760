"""Find a template in an image. With no files, find a digit in a sheet made from MNIST."""

import argparse
from pathlib import Path

import command_line
import numpy as np
from scipy import ndimage

import minidl as dl


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path)
    parser.add_argument("template", nargs="?", type=Path)
    parser.add_argument("--threshold", type=float, default=0.9, help="the least score of a match (default 0.9)")
    parser.add_argument("--out", type=Path, default="matches.png", help="the picture (default matches.png)")
    args = parser.parse_args()
    if args.image and not args.template:
        parser.error("give both an image and a template, or neither")
    if args.image and args.out.resolve() in (args.image.resolve(), args.template.resolve()):
        parser.error(f"the picture would overwrite {args.out}: choose another with --out")

    image, template, opacity = read_files(args.image, args.template) if args.image else digit_sheet()
    scene, pattern, mask = what_to_compare(image, template, opacity)
    matches = dl.find_matches(scene, pattern, threshold=args.threshold, mask=mask)
    scores = dl.match_template(scene, pattern, mask=mask)
    if opacity is not None:  # for the picture
        template = template * opacity + np.median(image) * (1 - opacity)
    for match in matches:
        print(f"row {match.row}, column {match.col}: score {match.score:.3f}")
    if not matches:
        print(f"no match reaches {args.threshold}; the best score is {scores.max():.3f}")
    draw(image, template, scores, matches).savefig(args.out, dpi=110)
    print(f"wrote {args.out}")


def read_files(image_path, template_path):
    image, (template, opacity) = dl.data.read_image(image_path), dl.data.read_layers(template_path)
    if len(image) != len(template):  # one is grey, so compare both in grey
        image, template = (dl.data.conform(one, (1, *one.shape[1:])) for one in (image, template))
    return image, template, opacity


def what_to_compare(image, template, opacity):
    """The image, the template and the mask. Where a template is see-through, the scene may hold anything."""
    if opacity is None or opacity.min() == opacity.max():
        return image, template, None
    solid = opacity > 0.9 * opacity.max()
    if template[:, solid].std(axis=1).max() > 0.02:
        return image, template, solid
    # A mark of one colour has only its outline. Look for that colour inside it, and for any other just outside.
    likeness = -np.abs(image - template[:, solid].mean(axis=1)[:, None, None]).max(axis=0).clip(0, 0.2)
    return likeness, solid, solid | (ndimage.binary_dilation(opacity > 0, iterations=3) & (opacity < 0.02))


def digit_sheet():
    """A noisy sheet of 12x16 digits, in which one digit stands three times, in three strengths of ink."""
    digits = dl.data.mnist()[1].x[: 12 * 16, 0].copy()
    template = digits[18].copy()
    digits[[75, 166]] = 0.7 * template, 0.45 * template
    sheet = digits.reshape(12, 16, 28, 28).swapaxes(1, 2).reshape(12 * 28, 16 * 28)
    return (sheet + np.random.default_rng(0).normal(0, 0.03, sheet.shape))[None], template[None], None


def draw(image, template, scores, matches):
    figure = dl.plots.new_figure(12, 5)
    small, left, right = figure.subplots(1, 3, width_ratios=[1, 6, 6])
    step = max(max(image.shape) // 1500, 1)  # a screen shows no more, and matplotlib would copy it all many times
    for axes, picture, title in (small, template, "template"), (left, image, f"{len(matches)} match(es)"):
        shown = picture[:, ::step, ::step].transpose(1, 2, 0).clip(0, 1)
        axes.imshow(shown, cmap="gray", extent=(0, picture.shape[2], picture.shape[1], 0))
        axes.set_title(title)
    small.set_axis_off()
    _, height, width = template.shape
    for row, col, _ in matches[:1000]:
        left.plot(col + width * np.array([0, 1, 1, 0, 0]), row + height * np.array([0, 0, 1, 1, 0]), color="red")
    extent = (0, scores.shape[1], scores.shape[0], 0)
    figure.colorbar(right.imshow(scores[::step, ::step], cmap="RdBu_r", vmin=-1, vmax=1, extent=extent), shrink=0.7)
    right.set_title("score of each top-left corner")
    return figure


if __name__ == "__main__":
    command_line.run(main)
