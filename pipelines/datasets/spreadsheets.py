"""A table of paths and labels, as spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

import webencodings

from kcl.errors import InputError
from kcl.pipelines.datasets.names import normalize
from kcl.pipelines.limits import check_limit

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = ("path", "label")


def read_table(table: Path) -> tuple[list[str], list[str]]:
    """The paths and their labels. A file that is listed twice counts once."""
    labels: dict[str, str] = {}
    for line, path, label in _entries(table):
        where = f"{table}, line {line}"
        if not (path and label):
            raise InputError(f"{where} has no {'label' if path else 'path'}. Fill in or remove it.")
        if re.search("[\r\n]", path + label):
            raise InputError(f"{where} has a cell that runs over several lines. Close its quotes.")
        file = str(table.parent / Path(path.replace("\\", "/")).expanduser())
        label = normalize(label)
        if labels.setdefault(file, label) != label:
            raise InputError(
                f"{where} labels {path} as {label!r}, and an earlier line as {labels[file]!r}. "
                "Keep one."
            )
        check_limit("images", len(labels))
    if not labels:
        raise InputError(f"{table} lists no images. Give a path and a label in each row.")
    return list(labels), list(labels.values())


def _entries(table: Path) -> Iterator[tuple[int, str, str]]:
    try:
        text, _ = webencodings.decode(table.read_bytes(), "utf-8", errors="strict")
    except UnicodeDecodeError:
        raise InputError(f'{table} is not in UTF-8. Save it as "CSV UTF-8".') from None
    text = re.sub(r"\Asep=.", "", text)  # Excel's hint
    for delimiter in ",;\t":
        rows = _rows(table, text, delimiter)
        header = [cell.lower() for cell in next(rows, (0, []))[1]]
        if all(header.count(column) == 1 for column in _COLUMNS):
            break
    else:
        raise InputError(
            f"{table} must begin with a row that names the columns path and label, each once."
        )
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{table}, line {line} has more cells than the header. Put a name that holds "
                f"{delimiter!r} in double quotes."
            )
        named = dict(zip(header, cells, strict=False))
        yield line, named.get("path", ""), named.get("label", "")


def _rows(table: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the number of its first line."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{table}, line {line} cannot be read ({error}).") from error
