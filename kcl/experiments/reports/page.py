"""A report's files, and the page that holds them all."""

import html
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import matplotlib

from kcl.experiments.reports import formats
from kcl.experiments.reports.comparisons import Comparison
from kcl.experiments.reports.embeddings import embeddings_of
from kcl.experiments.reports.figures import figures_of
from kcl.experiments.reports.tables import tables_of

Files = dict[str, bytes]

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>kcl report</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 3rem; border-bottom: 2px solid #333; overflow-wrap: anywhere }
div { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #ddd; text-align: left }
th { vertical-align: bottom }
td { white-space: nowrap }
td:first-child { white-space: normal }
img { max-width: 100%; zoom: .85 }
</style>
<h1>kcl report</h1>
<p>Scores are in percent: the mean ± the standard deviation over finished seeds. Published figures
are those of the CCL-FP and NAPA-VQ supplements. Where a figure cannot hold every setting, it shows
those that score best.</p>
"""


def report_files(comparisons: Sequence[Comparison], score: str | None) -> Files:
    """By their paths within the report."""
    files: Files = {}
    titles = [html.escape(comparison.title) for comparison in comparisons]
    links = [f'<li><a href="#part{index}">{title}</a>' for index, title in enumerate(titles)]
    parts, names = [_HEAD, "<ul>", *links, "</ul>"], set()
    for index, (comparison, title) in enumerate(zip(comparisons, titles, strict=True)):
        words = Path(comparison.dataset).name, comparison.stream, comparison.evaluated_on
        name = re.sub(r"\W", "_", "_".join(words))
        name += f"_{index}" if name in names else ""
        names.add(name)
        parts.append(f'<h2 id="part{index}">{title}</h2>')
        of_section: Files = {}
        parts += _section(comparison, score or comparison.accuracy, of_section)
        files |= {f"{name}/{file}": content for file, content in of_section.items()}
    return files | {"index.html": "\n".join(parts).encode()}


def _section(comparison: Comparison, score: str, files: Files) -> Iterator[str]:
    """Yields HTML, and adds each table and figure to `files`."""
    summary, *others = _tables(comparison, score, files)
    yield summary
    if any(group.finished for group in comparison.groups):
        # The warnings are about letters that the font lacks.
        with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield from _pictures(comparison, score, files)
        yield from others


def _tables(comparison: Comparison, score: str, files: Files) -> Iterator[str]:
    writers = {".md": formats.markdown, ".csv": formats.comma_separated, ".tex": formats.latex}
    for table in tables_of(comparison, score):
        if table.rows:
            for suffix, write in writers.items():
                files[table.name + suffix] = (write(table).rstrip() + "\n").encode()
            yield f"<h3>{html.escape(table.title)}</h3>\n<div>{formats.html(table)}</div>"


def _pictures(comparison: Comparison, score: str, files: Files) -> Iterator[str]:
    for name, title, figure in (*figures_of(comparison, score), *embeddings_of(comparison, score)):
        files[f"{name}.png"] = png = formats.png(figure)
        yield f"<h3>{html.escape(title)}</h3>\n{formats.image(png, title)}"
