"""A report's files, and the page that holds them all."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib

from kcl.display.pages import render
from kcl.experiments.reports import formats
from kcl.experiments.reports.comparisons import Comparison
from kcl.experiments.reports.embeddings import embeddings_of
from kcl.experiments.reports.figures import figures_of
from kcl.experiments.reports.latex import latex
from kcl.experiments.reports.tables import Table, tables_of

Files = dict[str, bytes]

_WRITERS = {".md": formats.markdown, ".csv": formats.comma_separated, ".tex": latex}


@dataclass
class _Section:
    """One comparison's part of the page, and its files."""

    title: str
    tables: list[tuple[str, list[str], list[list[str]]]] = field(default_factory=list)
    charts: list[tuple[str, bytes]] = field(default_factory=list)
    files: Files = field(default_factory=dict)


def report_files(comparisons: Sequence[Comparison], score: str | None, failures: Table) -> Files:
    """By their paths within the report."""
    files: Files = {}
    sections = {}
    for index, comparison in enumerate(comparisons):
        words = [Path(comparison.dataset).name, comparison.stream, comparison.evaluated_on]
        folder = re.sub(r"\W", "_", "_".join(words))
        if folder in sections:
            folder += f"_{index}"
        sections[folder] = _section(comparison, score or comparison.accuracy)
        files |= {f"{folder}/{name}": content for name, content in sections[folder].files.items()}
    page = render("report.html", sections=sections.values(), failures=failures)
    return files | {"index.html": page.encode()}


def _section(comparison: Comparison, score: str) -> _Section:
    section = _Section(comparison.title)
    finished = any(group.finished for group in comparison.groups)
    for table in tables_of(comparison, score):
        if not table.rows:
            continue
        for suffix, write in _WRITERS.items():
            section.files[table.name + suffix] = (write(table).rstrip() + "\n").encode()
        if finished or table.name == "summary":
            section.tables.append((table.title, table.headings, formats.text_rows(table)))
    if finished:
        _add_charts(section, comparison, score)
    return section


def _add_charts(section: _Section, comparison: Comparison, score: str) -> None:
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about letters that the font lacks
        for picture in (*figures_of(comparison, score), *embeddings_of(comparison, score)):
            png = formats.png(picture.figure)
            section.files[f"{picture.name}.png"] = png
            section.charts.append((picture.title, png))
