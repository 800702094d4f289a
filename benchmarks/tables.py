"""Keeps the results of runs, and writes the docs' tables from them.

    python -m benchmarks.tables                       rewrite every table
    python -m benchmarks.tables TABLE/ROW RUN_DIR...  first keep these runs as that row

A table stands between `<!-- results: FOLDER,...; COLUMN,... -->` and `<!-- end -->`. Each folder
under benchmarks/results that holds seeds is a row, and is named by its folder. The column "CPU"
comes from the nearest cpu.txt at or above that folder.
"""

import json
import re
import shutil
import statistics
import sys
from pathlib import Path

from kcl.backend.startup import import_tensorflow_quietly
from kcl.experiments.reports import formats
from kcl.experiments.reports.comparisons import Group, compare, find_runs
from kcl.experiments.reports.published import published
from kcl.experiments.reports.tables import Mean
from kcl.options.fields import as_text

ROOT = Path(__file__).parents[1]
RESULTS, PAGES = ROOT / "benchmarks/results", (ROOT / "README.md", ROOT / "docs/results.md")
SCORES = {
    "accuracy": ("class_il", "average_accuracy"),
    "final accuracy": ("class_il", "final_accuracy"),
    "average incremental accuracy": ("class_il", "average_incremental_accuracy"),
    "forgetting": ("class_il", "forgetting"),
    "anytime accuracy": ("class_il", "anytime_accuracy"),
    "worst case": ("class_il", "worst_case_accuracy"),
    "task-IL accuracy": ("task_il", "average_accuracy"),
    "domain-IL accuracy": ("domain_il", "average_accuracy"),
    "domain-IL forgetting": ("domain_il", "forgetting"),
    "task-IL forgetting": ("task_il", "forgetting"),
}


def keep(row: str, run_dirs: list[str]) -> None:
    """They replace the row's earlier runs. Of a path in their settings, the last name is kept."""
    runs = find_runs(run_dirs)
    shutil.rmtree(RESULTS / row, ignore_errors=True)
    for run in filter(lambda run: run.finished, runs):
        settings = run.record["settings"]
        for name, value in settings.items():
            if isinstance(value, str) and Path(value).is_absolute():
                settings[name] = Path(value).name
        (folder := RESULTS / row / f"seed{settings['seed']}").mkdir(parents=True)
        (folder / "results.json").write_text(json.dumps(run.record) + "\n")


def cell(group: Group, column: str) -> str:
    if column == "CPU":
        notes = (folder / "cpu.txt" for folder in group.runs[0].path.parents)
        return next(filter(Path.exists, notes)).read_text().strip()
    if column == "seeds":
        return str(len(group.runs))
    if column == "stored MB":
        return f"{max(group.values('cost', 'stored_bytes')) / 1e6:.1f}"
    if column == "new classes":
        later_tasks = (scores[1:] for scores in group.values("class_il", "new_task_accuracy"))
        return formats.text(Mean.of([statistics.mean(scores) for scores in later_tasks]))
    if column.startswith("published "):
        # A set-up is chosen by its validation scores, beside the published test scores.
        tested = Group(group.settings | {"validation_fraction": as_text(0.0)})
        return " or ".join(published(tested, *SCORES[column.removeprefix("published ")]))
    return formats.text(Mean.of(group.values(*SCORES[column])))


def table(folders: list[str], columns: list[str]) -> str:
    rows = [["Setting", *(name[0].upper() + name[1:] for name in columns)]]
    for folder in folders:
        for row in sorted({path.parents[1] for path in (RESULTS / folder).rglob("results.json")}):
            [comparison] = compare(find_runs([str(row)]))
            [group] = comparison.groups
            rows.append([f"`{row.name}`", *(cell(group, column) for column in columns)])
    header, *lines = (f"| {' | '.join(row)} |\n" for row in rows)
    return "".join([header, "|---" * len(rows[0]) + "|\n", *lines])


def rewritten(page: str) -> str:
    def filled(match: re.Match) -> str:
        return f"{match[1]}\n\n{table(match[2].split(', '), match[3].split(', '))}\n<!-- end -->"

    return re.sub(r"(<!-- results: (.*?); (.*?) -->).*?<!-- end -->", filled, page, flags=re.S)


if __name__ == "__main__":
    import_tensorflow_quietly()
    if sys.argv[1:]:
        keep(sys.argv[1], sys.argv[2:])
    for path in PAGES:
        path.write_text(rewritten(path.read_text("utf-8")), "utf-8")
