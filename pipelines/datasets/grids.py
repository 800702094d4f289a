"""A reader for each kind of table. Each gives lines of cells as text, and knows no column."""

import csv
import io
import json
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import webencodings

from kcl.errors import InputError, first_line

Line = tuple[int, list[str]]  # its number, and its cells
Grid = Callable[[], Iterator[Line]]  # it can be read again, and leaves out empty lines

_DELIMITERS = ",;\t|"
_LONGEST_CELL = 2**31 - 1


def of_file(table: Path) -> list[Grid]:
    """The ways to read it: one for each delimiter, or for each sheet."""
    return _READERS[table.suffix.lower()](table)


def of_columns(columns: Any) -> Grid:
    """A pandas DataFrame, or any mapping from names to columns. The header counts as line 1."""
    names = list(columns.keys())
    values = [columns[name] for name in names]
    sized = all(hasattr(each, "__len__") and not isinstance(each, str) for each in values)
    if not sized or len({len(each) for each in values}) != 1:
        raise InputError("Expected a mapping from names to columns of one length.")
    return lambda: _lines([names, *zip(*values, strict=True)])


def _as_text(value: Any) -> str:
    return "" if value is None else str(value.item() if isinstance(value, np.generic) else value)


def _lines(rows: Iterable[Iterable[Any]], numbers: Iterable[int] | None = None) -> Iterator[Line]:
    numbered = enumerate(rows, 1) if numbers is None else zip(numbers, rows, strict=True)
    for number, row in numbered:
        cells = [_as_text(value).strip() for value in row]
        if any(cells):
            yield number, cells


def _text_of(table: Path) -> str:
    try:
        return str(webencodings.decode(table.read_bytes(), "utf-8", errors="strict")[0])
    except UnicodeDecodeError:
        raise InputError(f'{table} is not in UTF-8. Save it as "CSV UTF-8".') from None


def _delimited(table: Path) -> list[Grid]:
    text = re.sub(r"\Asep=.", "", _text_of(table))  # Excel's hint

    def grid(delimiter: str) -> Iterator[Line]:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        number = 1
        while True:
            limit = csv.field_size_limit(_LONGEST_CELL)  # it is global, so the host gets it back
            try:
                row = next(reader, None)
            except csv.Error as error:
                raise InputError(f"{table}, line {number} cannot be read ({error}).") from error
            finally:
                csv.field_size_limit(limit)
            if row is None:
                return
            yield from _lines([row], [number])
            number = reader.line_num + 1

    def spaced() -> Iterator[Line]:
        """A path and then a label, either of which may hold spaces."""
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            match = re.fullmatch(r'\s*"?(.*?\.[A-Za-z][A-Za-z\d]{1,4})"?\s+(.*?)\s*', line)
            cells = match.groups() if match else line.split()
            if not line.lstrip().startswith("#"):
                yield from _lines([cells], [number])

    return [*(lambda each=each: grid(each) for each in _DELIMITERS), spaced]


def _json_lines(table: Path) -> list[Grid]:
    records = {}
    for number, line in enumerate(io.StringIO(_text_of(table), newline=None), 1):
        if not line.strip():
            continue
        try:
            records[number] = dict(json.loads(line).items())
        except (ValueError, AttributeError, RecursionError) as error:
            raise InputError(f"{table}, line {number} is not one JSON object.") from error
    names = list(dict.fromkeys(name for record in records.values() for name in record))
    rows = [names, *([record.get(name) for name in names] for record in records.values())]
    return [lambda: _lines(rows, [0, *records])]


def _workbook(table: Path) -> list[Grid]:
    import openpyxl  # slow to load

    sheets = []
    try:
        with table.open("rb") as file, warnings.catch_warnings(action="ignore"):  # of its styles
            for sheet in openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                sheets.append(list(_lines(sheet.values)))
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError(
            f"{table} is no whole workbook ({first_line(error)}). Save it again as .xlsx or CSV."
        ) from error
    return [sheet.__iter__ for sheet in sheets]


_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    ".xlsx": _workbook,
}
TABLE_SUFFIXES = tuple(_READERS)
