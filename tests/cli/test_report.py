import csv
import json
import re
import shutil
from html.parser import HTMLParser

import pytest

from kcl import report
from kcl.experiments.metrics import summarize
from kcl.experiments.reports import formats
from kcl.experiments.reports.comparisons import compare, find_runs
from kcl.experiments.reports.latex import latex
from kcl.experiments.reports.published import _defining_settings, _rows
from kcl.experiments.reports.tables import Mean, Table, headline_tables, tables_of
from kcl.train import read_experiment
from tests.helpers import ROOT, error_of, tiny_flags, train

AWKWARD = "=<b>50% a_b|c</b> $x^$ \\"


def write_run(folder, flags, accuracy=None, data="same", split="test"):
    """A run's record, with made-up scores. Without an accuracy, it is unfinished."""
    record = {
        "format_version": 1,
        "settings": read_experiment(flags)[0].settings(),
        "fingerprints": {"data": data, "backbone": None},
        "evaluated_on": split,
        "execution": {},
        "versions": {},
        "tasks": [],
    }
    if accuracy is not None:
        scores = summarize([[100.0], [accuracy, accuracy]], [1, 1])
        record |= {"timing": {"train_seconds": 2.0}, "class_il": scores, "task_il": scores}
    folder.mkdir(parents=True)
    (folder / ("run.json" if accuracy is None else "results.json")).write_text(json.dumps(record))


def tables(folder):
    """Each table of each comparison, as text by heading."""
    return [
        {
            table.name: [
                dict(zip(table.headings, map(formats.text, row), strict=True)) for row in table.rows
            ]
            for table in tables_of(comparison, comparison.accuracy)
        }
        for comparison in compare(find_runs([str(folder)]))
    ]


def test_only_seeds_are_averaged_and_unfinished_runs_are_marked(tmp_path, caplog):
    runs = [
        (["--seed=0"], 70),
        (["--seed=1", "--threads=3"], 80),
        (["--seed=1"], 80),
        (["--seed=2"], None),
        (["--buffer_size=1000"], 90),
        (["--method=finetune", "--learning_rate=0.03"], 20),
    ]
    for index, (flags, accuracy) in enumerate(runs):
        write_run(tmp_path / str(index), ["--preset=splitmnist_er", *flags], accuracy)
    write_run(tmp_path / "tuning", ["--preset=splitmnist_er"], 1, split="validation")
    test, validation = tables(tmp_path)
    columns = ("Method", "Class-IL average accuracy", "Seeds", "Unfinished", "Other settings")
    assert [[row[name] for name in columns] for row in test["summary"]] == [
        ["finetune", "20.00", "1", "", "learning_rate=0.03"],
        ["er buffer_size=200", "75.00 ± 7.07", "2", "1", ""],
        ["er buffer_size=1000", "90.00", "1", "", ""],
    ]
    published = [row["Class-IL forgetting, published"] for row in test["summary"]]
    assert published == ["99.29", "28.21", ""]
    assert test["stage_accuracy"][1]["2"] == "75.00 ± 7.07"
    assert len(validation["summary"]) == 1
    assert "is left out" in caplog.text


def test_runs_on_data_that_changed_are_kept_apart(tmp_path):
    for seed, data in enumerate(("before", "after")):
        write_run(tmp_path / data, ["--preset=quickstart", f"--seed={seed}"], 50, data)
    labels = [row["Method"] for row in tables(tmp_path)[0]["summary"]]
    assert labels == ["ccl_fp_plus data_content=after", "ccl_fp_plus data_content=before"]


def test_two_swept_flags_make_a_table_with_the_published_figures(tmp_path):
    for size, rows in ((200, 10), (200, 20), (1000, 10)):
        flags = [f"--buffer_size={size}", f"--replay_batch_size={rows}"]
        write_run(tmp_path / f"{size}-{rows}", ["--preset=splitcifar10_ccl", *flags], size / rows)
    [own] = tables(tmp_path)
    cells = [
        [*row.values()][1:] for row in own["average_accuracy_by_buffer_size_and_replay_batch_size"]
    ]
    assert cells == [["200", "20.00", "10.00"], ["1000", "100.00", ""]]
    published = [row["Class-IL average accuracy, published"] for row in own["summary"]]
    assert published == ["50.11 or 51.74", "48.24", "60.29"]


@pytest.mark.parametrize(
    ("flag", "figure"), [("--precision=mixed_bfloat16", "34.41"), ("--width=20", "")]
)
def test_a_published_figure_holds_for_another_precision_but_not_another_network(
    flag, figure, tmp_path
):
    write_run(tmp_path / "run", ["--preset=splitcifar10_ccl", flag], 50)
    [row] = tables(tmp_path)[0]["summary"]
    assert row.get("Class-IL forgetting, published", "") == figure


def test_every_published_figure_belongs_to_a_setting_that_can_be_run():
    for row in _rows():
        swap = f"--method={row['method']} {row['flags']}"
        assert _defining_settings(row["preset"], swap)["method"] in (row["method"], "napa_vq")


def test_the_rivals_flagfiles_are_the_published_settings(tmp_path):
    for method in ("pass", "icarl", "ucir", "lwf_mc", "ewc"):
        write_run(tmp_path / method, [f"--preset=cifar100_t10_{method}"], 1)
    rows = tables(tmp_path)[0]["summary"]
    published = {r["Method"]: r["Class-IL average incremental accuracy, published"] for r in rows}
    assert published == {"pass": "61.84", "ewc": "21.20", "lwf_mc": "27.43"} | {
        "icarl": "54.19",
        "ucir": "62.39",
    }


def test_a_name_stays_text_in_every_format():
    table = Table("", "", ["Method", "Score"], [[AWKWARD, Mean(-1.0, 0.5)]])
    assert r"=\<b\>50% a_b\|c\</b\> \$x^\$ \\" in formats.markdown(table)
    assert r"50\% a\_b" in latex(table)
    assert r"\$x\^{}\$ \textbackslash{}" in latex(table)
    assert "<b>" not in formats.html(table)
    assert list(csv.reader(formats.comma_separated(table).splitlines())) == [
        ["Method", "Score", "Score, sd"],
        [f"'{AWKWARD}", "-1.0000", "0.5000"],
    ]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_report_on_real_runs_is_one_page_and_replaces_only_its_own_files(tiny, tmp_path):
    data = shutil.copy(tiny, tmp_path / "<b>$x^$.npz")
    for method, *more in (("napa_vq",), ("joint",), ("joint", "--batch_size=20")):
        folder = tmp_path / "runs" / "".join([method, *more])
        train(tiny_flags(data, folder, method, "--tasks=2", "--classes=4", *more))
    output = tmp_path / "report"
    assert report.main([str(tmp_path / "runs"), f"--output={output}"]) == 0
    pictures = {"over_tasks", "accuracy_matrix", "by_batch_size", "features", "prototypes"}
    pictures |= {"by_stored_bytes"}
    assert {path.stem for path in output.glob("*/*.png")} == pictures
    assert {path.suffix for path in output.glob("*/summary.*")} == {".md", ".csv", ".tex"}
    page = Page(output / "index.html")
    assert sum(source.startswith("data:image/png") for source in page.sources) == len(pictures)
    assert all(source.startswith(("data:", "#")) for source in page.sources)
    assert data.name in page.text
    assert "b" not in page.tags

    (output / "notes.txt").write_text("mine")
    write_run(tmp_path / "begun", ["--preset=quickstart"])
    assert report.main([str(tmp_path / "begun"), f"--output={output}"]) == 0
    assert not list(output.glob("*/*.png"))
    assert (output / "notes.txt").read_text() == "mine"


def test_a_stored_run_of_the_first_format_can_be_reported():
    [own] = tables(ROOT / "tests/stored/v1")
    assert own["summary"][0]["Seeds"] == "1"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name at least one folder"),
        (["absent"], "does not exist"),
        (["empty"], "holds no run"),
        (["damaged"], "results.json is damaged"),
        (["empty", "--output=damaged"], "is no report"),
    ],
)
def test_bad_input_is_named(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "damaged"):
        (tmp_path / name).mkdir()
    (tmp_path / "damaged/results.json").write_text('{"format_')
    assert re.search(message, error_of(report.main, arguments, capsys))


def test_differences_to_a_baseline_go_by_shared_seeds_and_like_settings(tmp_path, capsys):
    runs = {
        ("er", 200): [70, 80, 75, 99],
        ("er", 500): [85],
        ("derpp", 200): [71, 83, 77],
        ("derpp", 500): [84, 90],
    }
    for (method, size), accuracies in runs.items():
        for seed, accuracy in enumerate(accuracies):
            flags = ["--preset=splitmnist_er", f"--method={method}", f"--buffer_size={size}"]
            write_run(
                tmp_path / f"runs/{method}{size}/{seed}", [*flags, f"--seed={seed}"], accuracy
            )
    flags = [str(tmp_path / "runs"), f"--output={tmp_path / 'report'}"]
    [comparison] = compare(find_runs(flags[:1]), baseline="er")
    _, paired = headline_tables(comparison, "average_accuracy")
    assert [[*map(formats.text, row)] for row in paired.rows] == [
        # The differences are 1, 3 and 2, and Student's t for two degrees of freedom is 4.303.
        [
            "derpp buffer_size=200",
            "er buffer_size=200",
            "+2.00 (-0.48 to +4.48)",
            "-2.00 (-4.48 to +0.48)",
            "+2.00 (-0.48 to +4.48)",
            "3",
        ],
        ["derpp buffer_size=500", "er buffer_size=500", "-1.00", "+1.00", "-1.00", "1"],
    ]
    assert "2.0000,-0.4841,4.4841" in formats.comma_separated(paired)
    assert "Did you mean derpp" in error_of(report.main, [*flags, "--baseline=derp"], capsys)


def test_every_method_of_a_supplement_has_its_published_figures_on_its_benchmark(tmp_path):
    write_run(tmp_path / "run", ["--preset=cifar100_t10_napa"], 50)
    rows = {row["Method"].split()[0]: row for row in tables(tmp_path)[0]["published"]}
    assert len(rows) == 12
    assert [rows["ssre"][key] for key in ("Average incremental accuracy", "Forgetting")] == [
        "65.04",
        "19.48",
    ]
