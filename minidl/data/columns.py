"""Which columns of a table are pixels, and which is the label. Where that is not clear, the user is asked."""

import re
import statistics

import numpy as np

from ..backend import Array
from .parts import NOT_IMAGES, is_square, natural

NUMBER = re.compile(r"\s*[-+]?(\d+(?:[.,]\d*)?|[.,]\d+)(e[-+]?\d+)?\s*", re.I)
LABEL = re.compile(r"labels?|class(es)?|target|y|digit|category|character|letter|species", re.I)
INDEX = re.compile(r"|unnamed: ?\d+|index|(image)?[ _]?id|(file|image)[ _]?(name|path)|file|path", re.I)
ASK = "say which with label= or --label"


def is_header(cells: list[str]) -> bool:
    numbers = [cell.strip() for cell in cells if NUMBER.fullmatch(cell)]
    words = [cell.strip() for cell in cells if cell.strip() and not NUMBER.fullmatch(cell)]
    # pandas names columns 0, 1, 2..., and a label column that is joined on may be a second 0.
    runs = (numbers, numbers[1:], numbers[:-1]) if len(numbers) > 256 else (numbers,)
    counting = any(_counts(run, start) for run in runs for start in (0, 1))
    named = not cells[0].strip() or any(LABEL.fullmatch(word) or INDEX.fullmatch(word) for word in words)
    if counting and 8 < len(numbers) <= 256 and not named:
        raise ValueError("its first row counts upwards, so it could be pixels or a header: name the columns")
    labelled = "label" in map(str.lower, words)  # unlike y or digit, that is no class's name
    return labelled or len(words) > len(numbers) or (counting and (named or len(numbers) > 256))


def _counts(cells: list[str], start: int) -> bool:
    """In the order of numbers, or as sorted text."""
    expected = list(map(str, range(start, start + len(cells))))
    return cells in (expected, sorted(expected))


def find_columns(names: list[str], label: str | None) -> tuple[list[int], list[int]]:
    """The pixels' columns in order, and the label's: none, one, or the pixels' two ends if only the values can tell."""
    columns = [i for i, name in enumerate(names) if name == label or not INDEX.fullmatch(name)]
    labels = [i for i in columns if names[i] == label] or [i for i in columns if LABEL.fullmatch(names[i])]
    pixels = _pixel_columns(names, [i for i in columns if i not in labels])
    others = sorted({*columns} - {*pixels})
    if len(others) == 1 and any(map(LABEL.fullmatch, re.split(r"[ _]", names[others[0]]))):  # such as class_id
        labels = others
    if label in ("first", "last") and (others or not is_square(len(pixels))):
        labels = [columns[0 if label == "first" else -1]]
        pixels = [i for i in pixels if i not in labels]
    elif label == "none":
        labels = []
    elif others and (len(labels) != 1 or label not in (None, names[labels[0]])):
        raise ValueError(
            f"cannot tell which column is the label: {ASK}: {', '.join(repr(names[i]) for i in others[:8])}, or none"
        )
    if len({re.sub(r"[\d.]+", "#", names[i]) for i in pixels}) == 1:
        pixels = _in_order(names, pixels)
    one_family = len({re.sub(r"\d.*", "", names[i]) for i in pixels}) == 1
    if not (label or labels) and one_family and is_square(len(pixels) - 1):
        return pixels, [min(pixels), max(pixels)]
    if not is_square(len(pixels)):
        raise ValueError(
            f"{len(pixels)} columns do not make a square grey image: pass label= or --label as first or last; or "
            'in a header row, name the label column "label" and any column to leave out "id"'
        )
    return pixels, labels


def _in_order(names: list[str], pixels: list[int]) -> list[int]:
    """By their numbers, in case pixel10 was sorted before pixel2. Of two numbers, the row's is first unless it is y."""
    orders = [sorted(pixels, key=lambda i: natural(names[i])[::step]) for step in (1, -1)]
    return pixels if pixels in orders else orders[bool(re.fullmatch(r"x\d+_?y\d+", names[pixels[0]], re.I))]


def _pixel_columns(names: list[str], columns: list[int]) -> list[int]:
    """Those whose names differ only from their first digit on. Without such a family, all of them, if they are many."""
    stems = {i: re.sub(r"\d.*", "#", names[i]) for i in columns}
    usual = statistics.mode([*stems.values(), ""])
    family = [i for i in columns if stems[i] == usual and "#" in usual]
    if len(columns) - len(family) <= min(len(family), 8) and not (is_square(len(columns)) and len(columns) > 9):
        return family
    if len(columns) < 64 and sum("#" not in stem for stem in stems.values()) > 1:
        raise ValueError(f"its columns are {names[:8]}, {NOT_IMAGES}")
    return columns


def label_end(first: list[str], last: list[str], between: Array) -> int:
    """0 if the first column is the label, and 1 if the last is. The other is a pixel, and looks like its neighbour."""
    odd = []
    for cells, neighbour in (first, between[:, 0]), (last, between[:, -1]):
        numbers = np.array([float(cell.replace(",", ".")) for cell in cells if NUMBER.fullmatch(cell)])
        texts = len(numbers) < 0.9 * sum(map(bool, cells)) or not any(cells)
        counts = len(set(cells)) > 10 and (
            len(set(cells)) == len(cells) or np.mean(np.diff(numbers, prepend=0) == 1) > 0.4
        )
        if counts and (texts or oddness(numbers, neighbour) >= 0.4):
            raise ValueError(
                f"a column at one end counts or differs in every row, as an index does: {ASK}: first or last"
            )
        odd.append(2 if texts else oddness(numbers, neighbour))
    if max(odd) < 0.4 or 2 * min(odd) > max(odd):
        raise ValueError(f"the label could be the first or the last column: {ASK}: first or last")
    return odd.index(max(odd))


def oddness(column: Array, neighbour: Array) -> float:
    """From 0 to 1, how far a column is like class numbers, and unlike the pixels beside it."""
    values = np.unique(column)
    if (values % 1).any() or not values.any():
        return 0
    if not neighbour.any():
        return 1
    if values[-1] >= 2 * len(values) + 10:  # class numbers leave few gaps
        return 0
    ranks = [np.searchsorted(np.sort(a), np.union1d(values, neighbour), "right") / len(a) for a in (column, neighbour)]
    return float(np.abs(ranks[0] - ranks[1]).max())  # the widest gap between their distributions
