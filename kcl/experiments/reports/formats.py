"""Tables and figures in the formats of files. Names that users chose stay plain text in each."""

import io
import re
from collections.abc import Callable
from typing import Any

from tabulate import tabulate

from kcl.display.csv_text import csv_line, no_formula
from kcl.display.pages import html_table
from kcl.experiments.reports.tables import Cell, Difference, Mean, Table


def text(cell: Cell) -> str:
    if isinstance(cell, str):
        return " ".join(cell.split())
    if isinstance(cell, Difference):
        interval = "" if cell.low is None else f" ({cell.low:+.2f} to {cell.high:+.2f})"
        return "" if cell.value is None else f"{cell.value:+.2f}{interval}"
    return " ± ".join(f"{number:.2f}" for number in cell if number is not None)


def text_rows(table: Table) -> list[list[str]]:
    return [[text(cell) for cell in row] for row in table.rows]


def _tabulate(table: Table, style: str, quote: Callable[[str], str] = str) -> str:
    rows = [[quote(text(cell)) for cell in row] for row in table.rows]
    headings = [quote(text(heading)) for heading in table.headings]
    return tabulate(rows, headings, style, disable_numparse=True)


def plain_markdown(words: str) -> str:
    # An underscore within a word is no emphasis, and method names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", words)


def plain(table: Table) -> str:
    return _tabulate(table, "simple")


def markdown(table: Table) -> str:
    return _tabulate(table, "github", plain_markdown)


def html(table: Table) -> str:
    return str(html_table(table.headings, text_rows(table)))


def comma_separated(table: Table) -> str:
    """A standard deviation, and each end of an interval, gets a column of its own."""
    endings = {Mean: ["", ", sd"], Difference: ["", ", low", ", high"]}

    def fields(cell: Cell) -> list[str]:
        if not isinstance(cell, str):
            return ["" if number is None else f"{number:.4f}" for number in cell]
        return [no_formula(text(cell))]

    headings: list[Cell] = [
        heading + ending
        for heading, cell in zip(table.headings, table.rows[0], strict=True)
        for ending in endings.get(type(cell), [""])
    ]
    rows = [[field for cell in row for field in fields(cell)] for row in [headings, *table.rows]]
    return "".join(map(csv_line, rows))


def png(figure: Any) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=130)
    return file.getvalue()
