"""Lines of CSV in which text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any


def no_formula(words: str) -> str:
    """Puts an apostrophe before text that a spreadsheet would take for a formula."""
    return re.sub(r"^(?=[=+@\t\r-])", "'", words)


def csv_line(cells: Sequence[Any]) -> str:
    """The writer quotes a carriage return only if its own lines end in one."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + "\n"


def safe_csv_line(cells: Sequence[Any]) -> str:
    return csv_line([no_formula(cell) if isinstance(cell, str) else cell for cell in cells])
