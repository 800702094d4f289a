"""A table as Markdown, LaTeX, HTML and CSV. Names that users chose stay plain text in each."""

import csv
import io
import re
from collections.abc import Callable

from tabulate import tabulate

from kcl.reporting.tables import Cell, Mean, Table


def text(cell: Cell) -> str:
    if not isinstance(cell, Mean):
        return " ".join(cell.split())
    return " ± ".join(f"{number:.2f}" for number in cell if number is not None)


def _tabulate(table: Table, style: str, escape: Callable[[str], str] = str) -> str:
    rows = [[escape(text(cell)) for cell in row] for row in table.rows]
    headings = [escape(text(heading)) for heading in table.headings]
    return tabulate(rows, headings, style, disable_numparse=True)


def plain_markdown(words: str) -> str:
    # An underscore within a word is no emphasis, and method names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", words)


def markdown(table: Table) -> str:
    return _tabulate(table, "github", plain_markdown)


def latex(table: Table) -> str:
    return _tabulate(table, "latex_booktabs").replace("±", r"$\pm$")


def html(table: Table) -> str:
    return _tabulate(table, "html")


def comma_separated(table: Table) -> str:
    """A mean and its standard deviation get a column each."""

    def fields(cell: Cell) -> list[str]:
        if isinstance(cell, Mean):
            return ["" if number is None else f"{number:.4f}" for number in cell]
        return [re.sub(r"^(?=[=+@-])", "'", text(cell))]  # or a spreadsheet would compute it

    headings: list[Cell] = [
        name
        for heading, cell in zip(table.headings, table.rows[0], strict=True)
        for name in ([heading, f"{heading}, sd"] if isinstance(cell, Mean) else [heading])
    ]
    rows = [[field for cell in row for field in fields(cell)] for row in [headings, *table.rows]]
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(rows)
    return output.getvalue()
