"""A reader for each kind of table. Each gives lines of cells as text, and knows no column."""

import csv
import io
import json
import re
import warnings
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


def as_mapping(table: Any) -> dict[Any, Any]:
    """Returns the columns of an Arrow table, a DataFrame or a mapping."""
    columns = table.to_pydict() if hasattr(table, "to_pydict") else table
    if not hasattr(columns, "keys"):
        raise InputError(
            f"Expected a DataFrame or a mapping of columns, not {type(table).__name__}."
        )
    found = {name: columns[name] for name in columns.keys()}  # noqa: SIM118
    sized = all(hasattr(each, "__len__") and not isinstance(each, str) for each in found.values())
    if not sized or len({len(each) for each in found.values()}) != 1:
        raise InputError("Expected a mapping from names to columns of one length.")
    return found


def of_columns(table: Any) -> Grid:
    """The header counts as line 1."""
    columns = as_mapping(table)
    return lambda: _lines([list(columns), *zip(*columns.values(), strict=True)])


def read_arrow(table: Path) -> dict[str, Any]:
    """Reads a Parquet or Arrow file. Labels get the names that Hugging Face notes in it."""
    import pyarrow.ipc  # slow to load
    import pyarrow.parquet

    try:
        with table.open("rb") as file:
            kind = file.read(4)
            file.seek(0)
            if kind == b"PAR1":
                read = pyarrow.parquet.read_table(file)
            else:
                opening = pyarrow.ipc.open_file if kind == b"ARRO" else pyarrow.ipc.open_stream
                read = opening(file).read_all()
        noted = json.loads((read.schema.metadata or {}).get(b"huggingface", "{}"))
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(
            f"{table} is no whole Parquet or Arrow file ({first_line(error)})."
        ) from error
    columns = dict(read.to_pydict())
    for name, feature in noted.get("info", {}).get("features", {}).items():
        if name in columns and isinstance(feature, dict) and "names" in feature:
            columns[name] = [*map(dict(enumerate(feature["names"])).get, columns[name])]
    return columns


def _as_text(value: Any) -> str:
    if isinstance(value, dict) and "path" in value:  # an image, as Hugging Face lists one
        value = value["path"]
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
            if reader.line_num > number and _has_swallowed_rows(row, delimiter):
                raise InputError(
                    f"{table}, line {number} opens a quote that swallows later rows. Close it."
                )
            yield from _lines([row], [number])
            number = reader.line_num + 1

    def spaced() -> Iterator[Line]:
        """A path and then a label, either of which may hold spaces."""
        for number, line in enumerate(io.StringIO(text, newline=None), 1):
            match = re.fullmatch(r'"?(.*?\.[A-Za-z][A-Za-z\d]{1,4})"?\s+(.*)', line.strip())
            cells = match.groups() if match else line.split()
            if not line.lstrip().startswith("#"):
                yield from _lines([cells], [number])

    return [*(lambda each=each: grid(each) for each in _DELIMITERS), spaced]


def _has_swallowed_rows(row: list[str], delimiter: str) -> bool:
    """Tells whether each later line of some cell has as many cells as a row."""
    for cell in row if len(row) > 1 else ():
        later = [line for line in cell.splitlines()[1:] if line.strip()]
        if later and all(line.count(delimiter) >= len(row) - 1 for line in later):
            return True
    return False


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
    except Exception as error:  # damage and odd styles show as many kinds
        raise InputError(
            f"{table} is no whole workbook ({first_line(error)}). Save it again as .xlsx or CSV."
        ) from error
    return [sheet.__iter__ for sheet in sheets]


ARROW_SUFFIXES = (".parquet", ".arrow", ".feather")
_READERS = {
    **dict.fromkeys(ARROW_SUFFIXES, lambda table: [of_columns(read_arrow(table))]),
    **dict.fromkeys((".csv", ".tsv", ".txt"), _delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    ".xlsx": _workbook,
}
TABLE_SUFFIXES = tuple(_READERS)
