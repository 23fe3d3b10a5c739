"""Tables of numbers in CSV text, as scripts and spreadsheets write them."""

import csv
import io
import re
from itertools import takewhile

import numpy as np

from .types import Array

_NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?|nan)", re.IGNORECASE | re.ASCII)
_INTEGER = re.compile(r"[-+]?\d{1,18}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_LABEL_HEADINGS = ("y", "label")

Row = tuple[int, list[str]]
"""A line's number, and its cells."""


class SheetError(ValueError):
    """The message names the line and the cause."""


def read_sheet(text: str) -> tuple[Array, Array | None]:
    """The numbers, as integers if all are written so, and apart from them the column of labels, if one is headed so."""
    rows = _rows(text)
    above = list(takewhile(lambda row: not any(map(_NUMBER.fullmatch, row[1])), rows))
    rows = rows[len(above) :]
    if not rows:
        raise SheetError("it holds no numbers. Put a sample in each row.")
    headings = above[-1][1] if above else []
    if not above and _counts_columns(rows):
        headings, rows = rows[0][1], rows[1:]

    width = max(len(cells) for _, cells in rows)
    rows = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    columns = [column for column in range(width) if any(cells[column] for _, cells in rows)]
    headed = len(headings) == width
    # pandas and R number the rows, in a first column with no heading.
    if headed and not headings[columns[0]] and len(columns) > 1:
        del columns[0]
    labels = [column for column in columns if headed and headings[column].lower() in _LABEL_HEADINGS]
    if any(heading.lower() in ("x", "z") for heading in headings):
        labels = [column for column in labels if headings[column].lower() != "y"]  # It is an axis of a sensor.
    values = _numbers(rows, [column for column in columns if column not in labels[:1]])
    return values, _numbers(rows, labels[:1])[:, 0] if labels else None


def _rows(text: str) -> list[Row]:
    """Those that are not empty, without their trailing empty cells."""
    last_line = text.strip().rpartition("\n")[2].strip()
    delimiter = next((mark for mark in ";\t|," if mark in last_line), " ")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append((reader.line_num, cells))
    except csv.Error as error:
        raise SheetError(f"line {reader.line_num}: {error}. Save it as CSV again.") from error
    return rows


def _counts_columns(rows: list[Row]) -> bool:
    """Whether the first row is the heading 0, 1, 2, ... that pandas gives to columns with no names."""
    (line, first), *others = rows
    cells = first if first[0] else first[1:]
    if not others or len(cells) < 3 or cells != [str(column) for column in range(len(cells))]:
        return False
    if first[0] and all(_INTEGER.fullmatch(cell) for _, row in others for cell in row):
        raise SheetError(f"line {line} counts 0, 1, 2, so it may be a heading or a sample. Head it with words.")
    return True


def _numbers(rows: list[Row], columns: list[int]) -> Array:
    cells = [(line, column, row[column]) for line, row in rows for column in columns]
    has_points = any("." in cell for *_, cell in cells)
    commas = [cell for *_, cell in cells if "," in cell]
    unclear_commas = has_points or all(map(_GROUPED.fullmatch, commas))
    for line, column, cell in cells:
        where = f"line {line}, column {column + 1}"
        if not _NUMBER.fullmatch(cell):
            raise SheetError(f"{where} {f'holds {cell!r}' if cell else 'is empty'}. Put a plain number there.")
        if unclear_commas and "," in cell:
            raise SheetError(f"{where}: the comma in {cell!r} may mark decimals or thousands. Use decimal points only.")
    kind = int if all(_INTEGER.fullmatch(cell) for *_, cell in cells) else float
    return np.array([kind(cell.replace(",", ".")) for *_, cell in cells]).reshape(len(rows), len(columns))
