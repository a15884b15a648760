"""CSV files with one square grey image a row, as Kaggle, pandas, R and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..backend import Array
from .columns import NUMBER, find_columns, is_header, label_end, oddness
from .parts import Part, as_emnist, check_size, squares, unpacked

MOST_LINES, MOST_LINE_LENGTH, MOST_CHARACTERS = 1 << 24, 1 << 22, 1 << 32
MISSING = re.compile(r"|n/?a|nan|null|none|[-?.]|#.*[!?a]", re.I)
FILE_NAME = re.compile(r".+\.(png|jpe?g|bmp|gif|tiff?|webp|p[bgp]m)", re.I)


def read_csv(path: Path, label: str | None) -> Part:
    try:
        with unpacked(path) as file, io.TextIOWrapper(file, encoding="utf-8-sig") as text:
            return _Table(text).read(path, label)
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: this is not UTF-8 text: save it as UTF-8, which Excel calls CSV UTF-8") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}: {str(error).removeprefix(f'{path}: ')}") from error


class _Table:
    def __init__(self, text: io.TextIOWrapper):
        lines = _filled_lines(text)
        head = list(itertools.islice(lines, 8))
        longest = re.sub(r'"[^"]*"', "", max((line for _, line in head), key=len, default=""))
        self.delimiter = next((mark for mark in ";\t, " if longest.count(mark) >= 3), ",")
        rows = [self._cells(line) for _, line in head]
        while rows and 2 * _filled(rows[0]) < max(map(_filled, rows)) and not NUMBER.fullmatch(rows[0][0]):
            del head[0], rows[0]  # a title
        self.header = [cell.strip() for cell in rows[0][: _filled(rows[0])]] if rows and is_header(rows[0]) else []
        if len(rows) <= bool(self.header):
            raise ValueError("no rows of pixels, separated by commas, semicolons, tabs or spaces")
        row_names = all(line.startswith(('"', f"{i}{self.delimiter}")) for i, (_, line) in enumerate(head[1:], 1))
        if self.header and row_names and all(len(row) == len(rows[0]) + 1 for row in rows[1:]):
            self.header.insert(0, "")  # R gives the column of its row names no name
        self.first_line, self.first_row = head[0][0], rows[bool(self.header)]
        self.width = len(self.header) or _filled(rows[0])
        self.lines = itertools.chain(head[bool(self.header) :], lines)

    def read(self, path: Path, label: str | None) -> Part:
        names = self.header or ["id" if FILE_NAME.fullmatch(cell) else "0" for cell in self.first_row[: self.width]]
        pixels, labels = find_columns(names, label)
        order = [i for i in pixels if i not in labels]
        table, texts = self._parse(order)
        if len(labels) == 2:  # the two ends: one is the label, and the other a corner pixel
            end = label_end(texts[labels[0]], texts[labels[1]], table)
            corner, labels = labels[1 - end], [labels[end]]
            place = [i for i in pixels if i not in labels].index(corner)
            for sample, cell in enumerate(texts[corner], 1):
                if not NUMBER.fullmatch(cell):
                    raise ValueError(f"sample {sample}, column {corner + 1} holds {cell!r}, not a pixel value")
            table = np.insert(table, place, [float(cell.replace(",", ".")) for cell in texts[corner]], axis=1)
        elif not (label or labels or self.header) and len(self.first_row) > self.width and oddness(*table.T[:2]) > 0.4:
            raise ValueError(
                f"column 1 looks like labels, but then the last pixel, column {self.width + 1}, is empty: "
                'fill it in, or if there are no labels, pass label="none" or --label none'
            )
        images = squares(path, table, said_so=bool(re.match("pi?x", names[pixels[0]], re.I) or "emnist" in path.name))
        return as_emnist(Part(path, images, self._labels(texts[labels[0]]) if labels else None))

    def _cells(self, line: str) -> list[str]:
        if '"' in line:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        return line.split(None if self.delimiter == " " else self.delimiter)

    def _parse(self, pixels: list[int]) -> tuple[Array, dict[int, list[str]]]:
        """Those columns as numbers, and the others exactly as they were written."""
        texts: dict[int, list[str]] = {i: [] for i in set(range(self.width)) - set(pixels)}
        number, cells = 0, self.first_row

        def rows() -> Iterator[str]:
            nonlocal number, cells
            for count, (number, line) in enumerate(self.lines, 1):
                check_size("its table", (count, self.width))
                cells = self._cells(line)
                if len(cells) < self.width or _filled(cells) > self.width:
                    raise ValueError(
                        f"line {number}: expected {self.width} cells, got {_filled(cells)}; "
                        f"line {self.first_line} has {self.width}"
                    )
                for i, column in texts.items():
                    column.append(cells[i].strip())
                yield "|".join([cells[i] for i in pixels]).replace(",", ".")  # decimal commas

        try:
            return np.loadtxt(rows(), np.float32, delimiter="|", comments=None, ndmin=2), texts
        except ValueError:
            for i in sorted(pixels) if len(cells) >= self.width else ():
                if not NUMBER.fullmatch(cells[i]):
                    raise ValueError(f"line {number}: column {i + 1} holds {cells[i]!r}, not a pixel value") from None
            raise

    def _labels(self, column: list[str]) -> Array:
        """Numbers if every label is a plain number; otherwise text, so that "007" stays "007"."""
        if not any(column):
            return None
        blanks = set(filter(MISSING.fullmatch, set(column)))
        plain = all(NUMBER.fullmatch(cell) and not re.match(r"0\d|.*,0*[1-9]", cell) for cell in set(column) - blanks)
        for sample, cell in enumerate(column, 1):
            if not cell or (plain and cell in blanks):  # among words, "NA" may be a class
                raise ValueError(f"sample {sample} has no label, only {cell!r}")
        return np.array([float(cell.replace(",", ".")) for cell in column]) if plain else np.array(column, object)


def _filled_lines(text: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    characters = 0
    for number, line in enumerate(iter(lambda: text.readline(MOST_LINE_LENGTH + 1), ""), 1):
        if len(line) > MOST_LINE_LENGTH:
            raise ValueError(f"line {number} is over the limit of {MOST_LINE_LENGTH:,} characters")
        if (characters := characters + len(line)) > MOST_CHARACTERS or number > MOST_LINES:
            raise ValueError(f"it is over the limit of {MOST_LINES:,} lines and {MOST_CHARACTERS:,} characters")
        if "\0" in line:
            raise ValueError("this is not UTF-8 text: save it as UTF-8")
        if line.strip(' \t\r\n,;"\x1a'):
            yield number, line.strip(" \r\n")


def _filled(cells: list[str]) -> int:
    """How many cells there are, without those that a spreadsheet pads the row with."""
    return next((i + 1 for i in reversed(range(len(cells))) if cells[i].strip()), 0)
