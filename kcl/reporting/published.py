"""The figures that the two papers' supplements give, and the settings that they belong to."""

import csv
import functools
from importlib import resources
from pathlib import Path

from kcl.experiments import reading
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS
from kcl.options.fields import as_text, fields_of
from kcl.options.methods import ReplayOptions
from kcl.reporting.runs import Group

# The supplements give no hyper-parameters for other methods than their own.
_FULLY_SPECIFIED = ("ccl_fp", "ccl_fp_plus", "napa_vq")
_BUDGET = {name for name, field in fields_of(ReplayOptions).items() if not field.rules.tuned}


@functools.cache
def _rows() -> list[dict[str, str]]:
    text = resources.files("kcl.reporting").joinpath("published.csv").read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


@functools.cache
def _defining_settings(preset: str, method: str, more: str) -> dict[str, str]:
    arguments = [f"--preset={preset}", f"--method={method}", *more.split()]
    settings = reading.read(list(flags.expand(arguments)))[0].settings()
    # A sample of the test images estimates the same score.
    names = settings.keys() - {"seed", "dataset", "init_from", "test_images_per_task"}
    if method not in _FULLY_SPECIFIED:
        names &= {*COMMON_FIELDS, *_BUDGET, "exemplars_per_class"}
    return {"dataset": Path(settings["dataset"]).name} | {n: as_text(settings[n]) for n in names}


def published(group: Group, scenario: str, score: str) -> list[str]:
    """Usually one figure or none. Two tables of one supplement disagree on one setting."""
    settings = group.settings | {"dataset": Path(group.settings["dataset"]).name}
    rows = [
        row
        for row in _rows()
        if (row["method"], row["scenario"]) == (settings["method"], scenario)
        and row.get(score)
        and _defining_settings(row["preset"], row["method"], row["flags"]).items()
        <= settings.items()
    ]
    return list(dict.fromkeys(row[score] for row in rows))
