"""An update's report as one HTML page. Class and file names stay text in it."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from tabulate import tabulate

MOST_SHOWN = 60  # images of each kind

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>kcl update</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #ddd; text-align: left }
td:first-child, figure, h1 + p { overflow-wrap: anywhere }
section { display: grid; grid-template-columns: repeat(auto-fill, minmax(9rem, 1fr)); gap: 1rem }
figure { margin: 0; font-size: 13px }
img { display: block; height: 6rem; max-width: 100%; object-fit: contain }
small { display: block; color: #555 }
</style>
<h1>kcl update</h1>"""


def page(report: Any, verdict: str = "") -> str:
    """Of a `Report`. The verdict says why the update was not kept."""
    before, after, changes = report.before.per_class, report.after.per_class, report.class_changes
    classes = [
        [
            name,
            f"{before[name]:.1f}" if name in changes else "new",
            f"{after[name]:.1f}",
            f"{changes[name]:+.1f}" if name in changes else "",
            report.after.counts[name],
        ]
        for name in changes | after
    ]
    facts = [
        verdict,
        "The data had been learned before, so nothing changed." * report.already_learned,
        f"Training images: {report.images}.",
        f"New classes: {', '.join(report.new_classes) or 'none'}.",
        "" if classes else "Nothing was scored.",
    ]
    parts = [
        _HEAD,
        f"<p>{'<br>'.join(map(escape, filter(None, facts)))}</p>",
        _table("Accuracy in percent", ["Class", "Before", "After", "Change", "Images"], classes),
        _table("Most confused", ["Class", "Taken for", "Images"], report.confusions),
        _gallery("Right before, and now wrong", report.regressions),
        _gallery("Training images that look mislabelled", report.suspects),
        _table("Learned before under another label", ["Image", "Label"], report.relabelled.items()),
        _table("Left out", ["Unreadable file"], [[reason] for reason in report.skipped.values()]),
    ]
    return "\n".join(filter(None, parts)).encode(errors="backslashreplace").decode()


def _table(title: str, headings: Sequence[str], rows: Iterable[Sequence]) -> str:
    rows = list(rows)
    return (
        f"<h2>{title}</h2>{tabulate(rows, headings, 'html', disable_numparse=True)}" if rows else ""
    )


def _gallery(title: str, mistakes: Sequence[Any]) -> str:
    figures = []
    for each in mistakes[:MOST_SHOWN]:
        data = base64.b64encode(each.thumbnail or b"").decode()
        picture = f'<img alt="" src="data:image/jpeg;base64,{data}">' if data else ""
        figures.append(
            f"<figure>{picture}<figcaption><b>{escape(each.label)}</b>, taken for "
            f"<b>{escape(each.predicted)}</b><small>{escape(each.image)}</small></figcaption></figure>"
        )
    count = f"{len(figures)} of {len(mistakes)}" if mistakes[MOST_SHOWN:] else len(mistakes)
    return f"<h2>{title} ({count})</h2><section>{''.join(figures)}</section>" if figures else ""
