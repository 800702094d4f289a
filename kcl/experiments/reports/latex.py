"""A table as a float for a paper. It needs the packages booktabs and graphicx."""

import itertools
import re

from tabulate import LATEX_ESCAPE_RULES, tabulate

from kcl.experiments.reports.formats import text
from kcl.experiments.reports.tables import Cell, Mean, Table
from kcl.options.methods import SCENARIO_TITLES

_BOOKKEEPING = ("Training seconds",)  # it depends on what else the machine did
_AT_MOST_A_LINE = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def latex(table: Table) -> str:
    kept = [column for column, name in enumerate(table.headings) if name not in _BOOKKEEPING]
    rows = [[row[column] for column in kept] for row in table.rows]
    numeric = [
        any(not isinstance(cell, str) for cell in cells) for cells in zip(*rows, strict=True)
    ]
    body = tabulate(
        [[*map(_cell, row)] for row in rows], tablefmt="latex_raw", disable_numparse=True
    )
    spread = any(
        isinstance(cell, Mean) and cell.deviation is not None for row in rows for cell in row
    )
    is_explained = not spread or "standard deviation" in table.title
    note = (
        "" if is_explained else r" Each figure is a mean $\pm$ its standard deviation over seeds."
    )
    lines = [
        r"\begin{table}[t]",
        r"\centering",
        rf"\caption{{{_escaped(table.title)}.{note}}}",
        rf"\label{{tab:{re.sub(r'[^A-Za-z0-9]+', '-', table.name)}}}",
        _AT_MOST_A_LINE,
        rf"\begin{{tabular}}{{{''.join('r' if number else 'l' for number in numeric)}}}",
        r"\toprule",
        *_header([text(table.headings[column]) for column in kept]),
        r"\midrule",
        *body.splitlines()[2:-2],
        r"\bottomrule",
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _escaped(words: str) -> str:
    """A bracket that begins a row would be read as an option of the line break before it."""
    rules = LATEX_ESCAPE_RULES | {"[": "{[}", "|": r"\textbar{}", "*": "{*}"}
    return "".join(rules.get(character, character) for character in words)


def _cell(cell: Cell) -> str:
    if isinstance(cell, str):
        return _escaped(text(cell))
    figures = text(cell).replace("±", r"\pm").replace(" to ", r",\ ").replace(" (", r"\ (")
    return f"${figures}$" if figures else ""


def _header(headings: list[str]) -> list[str]:
    """The columns of one scenario stand under its name."""
    split = [heading.partition(" ") for heading in headings]
    scenarios = [first if first in SCENARIO_TITLES.values() else "" for first, _, _ in split]
    names = [
        rest.capitalize() if scenario else heading
        for heading, scenario, (_, _, rest) in zip(headings, scenarios, split, strict=True)
    ]
    lower = " & ".join(map(_escaped, names)) + r" \\"
    if not any(scenarios):
        return [lower]
    upper = []
    rules = []
    start = 1
    for scenario, columns in itertools.groupby(scenarios):
        width = len(list(columns))
        upper.append(rf"\multicolumn{{{width}}}{{c}}{{{scenario}}}")
        if scenario:
            rules.append(rf"\cmidrule(lr){{{start}-{start + width - 1}}}")
        start += width
    return [" & ".join(upper) + r" \\", " ".join(rules), lower]
