"""Reads CSV and TSV files of numbers, as loggers and spreadsheets write them.

Titles, a header, empty rows, and a column of words at either edge are left out. Anything else that
is not a number is an error that names its row, since a guess would change the data in silence.
"""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinsmith.data.series import as_inputs, row_shape
from tinsmith.data.text import narrowed, read_text
from tinsmith.errors import InputError
from tinsmith.ir import Array
from tinsmith.ir.structure import Port

_NUMBER = re.compile(r"[-+−]?(([0-9]+([.,][0-9]*)?|[.,][0-9]+)(e[-+]?[0-9]+)?|inf)", re.IGNORECASE)  # noqa: RUF001
_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_HOLES = {"", "nan", "-nan", "na", "n/a", "#n/a", "null", "none"}
_SEPARATORS = "\t;|, "


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def has_numbers(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))

    @property
    def is_holes(self) -> bool:
        return all(cell.lower() in _HOLES for cell in self.cells)


def read(path: Path, ports: Sequence[Port]) -> Array | tuple[Array, ...]:
    """Returns an array of rows for each port or, if there are no ports, the table as it is."""
    text = read_text(path)
    try:
        separator = _separator(text)
        header, rows = _header_and_data(_rows(text, separator))
        if separator == "," and _is_one_column(header, rows, ports):
            rows = [_Row(row.line, [",".join(row.cells)]) for row in rows]
        header, rows = _without_spacers(header, rows)
        columns = _number_columns(header, rows)
        matrix = _numbers(rows, columns, separator)
        names = header[columns] if len(header) >= columns.stop else []
        return as_inputs(matrix, names, ports) if ports else narrowed(matrix)
    except (InputError, csv.Error) as error:
        raise InputError(f"{path}: {error}") from None


def _separator(text: str) -> str:
    """Picks the separator that the last lines have. Unlike a title, those surely are data."""
    unquoted = (re.sub(r'"[^"]*"', "", line).strip(" ") for line in text.splitlines())
    lines = [line for line in unquoted if line][-16:]
    votes = Counter(next((s for s in _SEPARATORS if s in line), ",") for line in lines[::-1])
    return max(votes, key=votes.__getitem__, default=",")


def _rows(text: str, separator: str) -> list[_Row]:
    """Splits the text into cells, and drops empty rows and those that start with `#`."""
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells) and not re.match(r"#( |$)", row.cells[0])]


def _header_and_data(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """Finds where the data starts, and returns the row of names before it, if there is one."""
    if not any(row.has_numbers for row in rows):
        raise InputError("it holds no numbers")
    width = Counter(_filled(row) for row in reversed(rows) if row.has_numbers).most_common(1)[0][0]

    def is_data(row: _Row) -> bool:
        """A title may hold a number, as in `Rate,100`, but it starts with a word and is short."""
        is_title = _filled(row) < width and not _NUMBER.fullmatch(row.cells[0]) and row.cells[0]
        return row.is_holes or (row.has_numbers and not is_title)

    start = next(index for index, row in enumerate(rows) if is_data(row))
    # Settings such as `Rate,100` may be as wide as the data, but then a header follows them.
    for index, row in enumerate(rows[start:], start):
        if _NUMBER.fullmatch(row.cells[0]):
            break
        if not row.has_numbers and not row.is_holes and _filled(row) >= width and rows[index + 1 :]:
            start = index + 1
            break
    start += _numbers_the_columns(rows[start], rows[start + 1 :])
    return rows[start - 1].cells if start else [], rows[start:]


def _filled(row: _Row) -> int:
    """Counts the cells up to the last one that holds something."""
    return max(index for index, cell in enumerate(row.cells) if cell) + 1


def _numbers_the_columns(row: _Row, later: Sequence[_Row]) -> bool:
    """Tells whether this is the header `0,1,2` that pandas gives to columns with no names."""
    counting = [str(index) for index in range(len(row.cells))]
    if not later or len(row.cells) < 2:
        return False
    if row.cells == ["", *counting[:-1]]:
        return True
    cells = (cell for other in later for cell in other.cells)
    return row.cells == counting and not any(map(_WHOLE.fullmatch, cells))


def _is_one_column(header: Sequence[str], rows: Sequence[_Row], ports: Sequence[Port]) -> bool:
    """Tells whether the commas of rows such as `0,25` are decimal marks, and not separators."""
    is_possible = all(
        len(row.cells) <= 2
        and _WHOLE.fullmatch(row.cells[0])
        and row.cells[-1].lstrip("-").isdigit()
        for row in rows
    )
    pairs = [row for row in rows if len(row.cells) == 2]
    if not is_possible or not pairs or len(header) > 1 or any("-" in r.cells[1] for r in pairs):
        return False
    if len(ports) != 1 or 2 in row_shape(ports[0]):
        return False
    if header or any(re.fullmatch(r"-0,.*|.*,0[0-9]+", ",".join(row.cells)) for row in pairs):
        return True
    raise InputError(
        f"row {pairs[0].line} has {','.join(pairs[0].cells)}, which may be one number with a"
        " decimal comma, or two numbers.\n  Put a header above it, with a name for each column."
    )


def _without_spacers(header: list[str], rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """Drops the columns that are empty from the header down. One row alone cannot show that."""
    lines = [header, *(row.cells for row in rows)]
    used = sorted({index for cells in lines for index, cell in enumerate(cells) if cell})
    if len(used) == used[-1] + 1 or not (header or rows[1:]):
        return header, rows
    header, *kept = ([cells[index] for index in used if index < len(cells)] for cells in lines)
    return header, [_Row(row.line, cells) for row, cells in zip(rows, kept, strict=True)]


def _number_columns(header: Sequence[str], rows: Sequence[_Row]) -> slice:
    """Leaves out the columns at the edges that hold no number at all, such as dates and labels."""
    width = Counter(map(_filled, rows)).most_common(1)[0][0]
    if len(header) > width and header[width] and any(len(row.cells) > width for row in rows):
        width = _filled(_Row(0, list(header)))
    start, stop = 0, max(width, _filled(rows[0]))

    def is_words(column: int) -> bool:
        cells = [row.cells[column] if column < len(row.cells) else "" for row in rows]
        is_named = len(rows) > 1 or column < len(header)
        has_words = any(cell.lower() not in _HOLES and not _is_misspelt(cell) for cell in cells)
        return is_named and has_words and not any(map(_NUMBER.fullmatch, cells))

    while start < stop - 1 and is_words(start):
        start += 1
    while start < stop - 1 and is_words(stop - 1):
        stop -= 1
    for row in rows:
        if _filled(row) > max(width, _filled(rows[0])):
            raise InputError(f"row {row.line} has {_filled(row)} cells, and others have {width}")
    return slice(start, stop)


def _is_misspelt(cell: str) -> bool:
    """Tells whether a cell is a number with separators of thousands, or with a unit after it."""
    return bool(re.fullmatch(r"[-+]?[0-9][0-9.,' \xa0]*[^0-9]{0,5}", cell))


def _numbers(rows: Sequence[_Row], columns: slice, separator: str) -> Array:
    """Returns the cells as int64 if all are written as whole numbers, and otherwise as float64."""
    width = columns.stop - columns.start
    marks: dict[str, tuple[int, str]] = {}
    is_whole = may_be_thousands = True
    for row in rows:
        cells = row.cells[columns]
        for column, cell in enumerate(cells + [""] * (width - len(cells)), columns.start + 1):
            if not _NUMBER.fullmatch(cell) or (
                math.isinf(_float(cell)) and "n" not in cell.lower()
            ):
                found = f"{cell[:40]!r}, which is no number" if cell else "no value"
                raise InputError(f"row {row.line}, column {column} has {found}")
            is_whole = is_whole and bool(_WHOLE.fullmatch(cell))
            may_be_thousands &= "," not in cell or bool(_THOUSANDS.fullmatch(cell))
            marks.setdefault("," if "," in cell else "." if "." in cell else "", (row.line, cell))
    if "," in marks and ("." in marks or (may_be_thousands and separator != ";")):
        line, cell = marks[","]
        raise InputError(
            f"row {line} has {cell!r}, whose comma may be a decimal mark or may separate thousands."
            "\n  Save the numbers with one decimal mark throughout, and no separator of thousands."
        )
    parse = int if is_whole else _float
    return np.array([list(map(parse, row.cells[columns])) for row in rows])


def _float(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
