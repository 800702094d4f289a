"""The docs' figures are those of the runs under benchmarks/results."""

import re

import pytest

from benchmarks import tables


@pytest.mark.parametrize("page", tables.PAGES, ids=lambda path: path.name)
def test_a_pages_tables_equal_the_kept_results(page):
    text = page.read_text("utf-8")
    assert re.search(r"<!-- results: .*\n\n.*\n.*\n\| `", text)
    assert tables.rewritten(text) == text, "Run make results."


def test_every_kept_run_is_reported_and_names_no_path():
    page = tables.PAGES[1].read_text("utf-8")
    for path in tables.RESULTS.rglob("results.json"):
        assert f"| `{path.parents[1].name}` |" in page
        assert '"/' not in path.read_text()
