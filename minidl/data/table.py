"""CSV files with one square grey image a row, as Kaggle, pandas and spreadsheets save them."""

import csv
import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Array
from .parts import Part, check_size, natural, unpacked

MOST_BYTES = 1 << 32
LABEL = re.compile(r"labels?|class(es)?|target|y|digit|category|character", re.I)
INDEX = re.compile(r"|unnamed: ?\d+|index|(image)?[ _]?id", re.I)
MISSING = re.compile(r"|n/?a|nan|null|none|[-?.]|#.*[!?a]", re.I)
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.I)


def read_csv(path: Path) -> Part:
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path}: over the limit of {MOST_BYTES:,} bytes for a CSV file")
    try:
        with unpacked(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as text:
            return _Table(path, text).read()
    except (UnicodeDecodeError, csv.Error) as error:
        raise ValueError(f"{path}: not a CSV file in UTF-8 ({error})") from error


class _Table:
    def __init__(self, path: Path, text: Iterator[str]):
        self.path, self.width, self.number, self.line = path, 0, 0, ""
        self.lines = self._filled_lines(text)
        for first in self.lines:
            self.delimiter = max(",;\t", key=lambda mark: (first.count(mark), mark != ","))
            if len(cells := self._cells(self._tidy(first))) >= 4 or NUMBER.fullmatch(cells[0]):
                break  # a short line of text above the table is a title
        else:
            raise ValueError(f"{path}: no rows of pixels, separated by commas, semicolons or tabs")
        self.width, self.first_number = len(cells), self.number
        self.padded = first.rstrip(" \r\n").endswith(self.delimiter)
        self.header = cells if self._is_header(cells) else None
        if self.header is None:
            self.lines = itertools.chain([first], self.lines)

    def _filled_lines(self, text: Iterator[str]) -> Iterator[str]:
        for self.number, self.line in enumerate(text, 1):
            if self.line.strip(' \t\r\n,;"\x1a'):
                yield self.line

    def _tidy(self, line: str) -> str:
        if self.delimiter != "," and "," in line:
            line = re.sub(r"(?<=\d),(?=\d)", ".", line)  # decimal commas
        # Delimiters at the end are a spreadsheet's padding, unless the row is one short: then its last cell is empty.
        filled = line.rstrip(" \r\n" + self.delimiter)
        last_is_empty = self.delimiter in line[len(filled) :] and filled.count(self.delimiter) == self.width - 2
        return filled + self.delimiter if last_is_empty else filled

    def _cells(self, line: str) -> list[str]:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=self.delimiter))]

    def _is_header(self, cells: list[str]) -> bool:
        words = [cell for cell in cells if not NUMBER.fullmatch(cell)]
        numbers = [cell for cell in cells if NUMBER.fullmatch(cell)]
        # pandas names columns 0, 1, 2..., and a label column that is joined on may be a second 0.
        runs = (numbers, numbers[1:], numbers[:-1]) if len(numbers) > 256 else (numbers,)
        counting = any(run == [str(i + start) for i in range(len(run))] for run in runs for start in (0, 1))
        if len(words) > len(numbers) or (counting and len(numbers) > 256):
            return True
        if counting and any(LABEL.fullmatch(word) or INDEX.fullmatch(word) for word in words):
            return True
        if counting and len(numbers) > 8:
            raise self._error("this row counts upwards, so it could be pixels or a header: name the columns")
        return False

    def read(self) -> Part:
        pixels, labels = self._columns()
        # Columns that may hold labels are read as codes for their text, which is left exactly as it was written.
        texts: dict[int, dict[str, int]] = {i: {} for i in range(self.width) if i not in pixels or i in labels}
        table = self._parse(texts)
        words = {i: np.array(list(codes))[table[:, i].astype(int)] for i, codes in texts.items()}
        if len(labels) == 2:
            labels = [self._likelier_label(words, *labels)]
            pixels.remove(labels[0])
            for i in words.keys() & pixels:
                table[:, i] = self._numbers(words[i], i)
        if not labels and not self.header and self.padded:
            self._refuse_a_lost_pixel(table)
        named = self.header and any(map(LABEL.fullmatch, self.header))
        if labels and not named and len(texts[labels[0]]) == len(table) > 10:
            raise ValueError(
                f'{self.path}: column {labels[0] + 1} differs in every row: in a header row, name it "id" or "label"'
            )
        side = math.isqrt(len(pixels))
        images = table.take(pixels, axis=1).reshape(len(table), 1, side, side)
        return Part(self.path, images, self._labels(words[labels[0]]) if labels else None)

    def _columns(self) -> tuple[list[int], list[int]]:
        """The pixels' columns, and the label's: none, one, or the two ends if only the values can tell."""
        columns, names = list(range(self.width)), self.header or ["0"] * self.width
        labels = [i for i in columns if LABEL.fullmatch(names[i])]
        if len(labels) > 1:
            raise ValueError(f"{self.path}: each of the columns {[names[i] for i in labels]} could be the label")
        pixels = [i for i in columns if i not in labels and not INDEX.fullmatch(names[i])]
        unnumbered = [i for i in pixels if not re.search(r"\d", names[i])]
        if not labels and len(unnumbered) == 1 and _is_square(len(pixels) - 1):
            labels = [pixels.pop(pixels.index(unnumbered[0]))]
        if len({re.sub(r"\d+", "#", names[i], count=1) for i in pixels}) == 1:
            pixels.sort(key=lambda i: natural(names[i]))  # in case pixel10 was sorted before pixel2
        if _is_square(len(pixels)):
            return pixels, labels
        if not labels and _is_square(len(pixels) - 1):
            return pixels, [min(pixels), max(pixels)]
        raise ValueError(
            f"{self.path}: {len(pixels)} columns do not make a square grey image; "
            'in a header row, name the label column "label" and an index column "id"'
        )

    def _parse(self, texts: dict[int, dict[str, int]]) -> Array:
        def coder(codes: dict[str, int]) -> Any:
            return lambda cell: codes.setdefault(cell.strip(), len(codes))

        def rows() -> Iterator[str]:
            for count, line in enumerate(self.lines, 1):
                check_size(self.path, (count, self.width))
                line = self._tidy(line)
                if line.count(self.delimiter) + 1 != self.width and (found := len(self._cells(line))) != self.width:
                    raise self._error(
                        f"expected {self.width} cells, got {found}; line {self.first_number} has {self.width}"
                    )
                yield line

        lines = rows()
        if (first := next(lines, None)) is None:
            raise ValueError(f"{self.path}: a header, but no rows")
        options = {"delimiter": self.delimiter, "quotechar": '"', "comments": None, "ndmin": 2}
        converters = {i: coder(codes) for i, codes in texts.items()}
        try:
            return np.loadtxt(itertools.chain([first], lines), np.float32, converters=converters, **options)  # type: ignore[call-overload]
        except ValueError as error:
            if str(error).startswith(str(self.path)) or isinstance(error, UnicodeError):
                raise
            for i, cell in enumerate(self._cells(self._tidy(self.line))):
                if i not in texts and not NUMBER.fullmatch(cell):
                    raise self._error(f"column {i + 1} holds {cell!r}, not a pixel value") from None
            raise self._error(str(error)) from None

    def _likelier_label(self, words: dict[int, Array], first: int, last: int) -> int:
        """Of two unnamed columns, one is the label and the other a corner pixel."""
        if _like_labels(words[first]) == _like_labels(words[last]):
            raise ValueError(
                f"{self.path}: cannot tell whether the label is the first or the last column: "
                'add a header row that names it "label"'
            )
        return max(first, last, key=lambda i: _like_labels(words[i]))

    def _refuse_a_lost_pixel(self, table: Array) -> None:
        """A label and an image whose last cell is empty have as many numbers as an image with no label."""
        if _like_labels(table[:, 0].astype(str)) > _like_labels(table[:, -1].astype(str)):
            raise ValueError(
                f"{self.path}: column 1 looks like labels, but then the last pixel, column {self.width + 1}, is empty: "
                "fill it in, or if there are no labels, add a header row"
            )

    def _numbers(self, column: Array, index: int) -> Array:
        for cell in np.unique(column):
            if not NUMBER.fullmatch(cell):
                sample = (column == cell).argmax() + 1
                raise ValueError(f"{self.path}: sample {sample}, column {index + 1} holds '{cell}', not a pixel value")
        return column.astype(np.float32)

    def _labels(self, column: Array) -> Array:
        """Numbers if every label is a plain number; otherwise text, so that "007" stays "007"."""
        if (column == "").all():
            return None
        distinct = np.unique(column)
        blanks = [cell for cell in distinct if MISSING.fullmatch(cell)]
        plain = all(NUMBER.fullmatch(cell) and not re.match(r"0\d", cell) for cell in distinct if cell not in blanks)
        if (missing := np.isin(column, blanks if plain else [""])).any():  # among words, "NA" may be a class
            raise ValueError(f"{self.path}: sample {missing.argmax() + 1} has no label, only '{column[missing][0]}'")
        return column.astype(float) if plain else column

    def _error(self, cause: str) -> ValueError:
        return ValueError(f"{self.path}, line {self.number}: {cause}")


def _like_labels(column: Array) -> int:
    """3 for text, 2 for a few small numbers that vary, 1 for other whole numbers, and 0 for what only pixels are."""
    filled = column[column != ""]
    values, counts = np.unique(filled if len(filled) else column, return_counts=True)
    if texts := sum(count for value, count in zip(values, counts) if not NUMBER.fullmatch(value)):
        return 3 if texts > counts.sum() / 10 else 0
    numbers = values.astype(float)
    if (numbers % 1).any() or not numbers.any():
        return 0
    return 2 if counts.max() <= 0.9 * counts.sum() and numbers.max() < 2 * len(values) + 10 else 1


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count
