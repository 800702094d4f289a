"""usage: python -m kcl.report DIR... [--output DIR]

Make tables, figures and one HTML page from the runs in and under these folders. Runs are averaged
only if they differ in nothing but their seed.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kcl.backend.startup import import_tensorflow_quietly
from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.display.terminal import console, print_table
from kcl.errors import InputError
from kcl.experiments.reports.comparisons import compare, find_failures, find_runs
from kcl.experiments.reports.pairs import check_baseline
from kcl.options import flags
from kcl.options.fields import Options, fields_of, option
from kcl.pipelines.paths import local_path
from kcl.store.atomic import atomic_file

_MARK = ".kcl-report"


@dataclass(frozen=True)
class ReportOptions(Options):
    output: str = option("report", "A new or empty folder, or an earlier report to replace.")
    score: str | None = option(
        None,
        "Shown beside forgetting. Unset, average_incremental_accuracy where there is a base "
        "task, and otherwise average_accuracy.",
        choices=(
            *("average_accuracy", "final_accuracy"),
            *("average_incremental_accuracy", "backward_transfer"),
            *("anytime_accuracy", "worst_case_accuracy"),
        ),
    )
    baseline: str | None = option(
        None, "A method or a row's name. Adds each row's difference to it, over shared seeds."
    )


def _check_replaceable(folder: Path) -> None:
    occupied = folder.is_file() or (folder.is_dir() and any(folder.iterdir()))
    if occupied and not (folder / _MARK).exists():
        raise InputError(f"{folder} exists and is no report. Give another --output.")


def _remove_earlier_report(folder: Path) -> None:
    """Its own files alone, which the mark lists."""
    if (folder / _MARK).exists():
        listed = set((folder / _MARK).read_text("utf-8").splitlines())
        for path in folder.rglob("*.*"):
            if path.relative_to(folder).as_posix() in listed:
                path.unlink()


@command(lambda _: help_text(__doc__, {"Flags": fields_of(ReportOptions).values()}))
def main(arguments: Sequence[str]) -> None:
    values, folders = flags.parse_all(arguments, fields_of(ReportOptions))
    options = ReportOptions.pick(values)
    if not folders:
        raise InputError("Name at least one folder of runs, such as runs.")
    output = local_path(options.output, "--output")
    _check_replaceable(output)
    runs = find_runs(folders)
    import_tensorflow_quietly()  # for the methods' options
    comparisons = compare(runs, options.baseline)
    if options.baseline:
        check_baseline(comparisons, options.baseline)
    from kcl.experiments.reports import formats
    from kcl.experiments.reports.page import report_files
    from kcl.experiments.reports.tables import failures_table, headline_tables

    tables = []
    for comparison in comparisons:
        summary, *others = headline_tables(comparison, options.score or comparison.accuracy)
        tables += [summary._replace(title=comparison.title), *others]
    failures = failures_table(find_failures(folders))
    for table in (*tables, failures):
        if table.rows:
            console().print(f"\n{table.title}")
            print_table(table.headings, formats.text_rows(table))
    files = report_files(comparisons, options.score, failures)
    _remove_earlier_report(output)
    for name, content in ({_MARK: "\n".join(files).encode()} | files).items():
        with atomic_file(output / name) as file:
            file.write(content)
    print(f"\nReport: {output / 'index.html'}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
