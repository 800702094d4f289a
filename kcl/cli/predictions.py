"""Predictions as lines of JSON or CSV."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from kcl.experiments.reports.formats import csv_line, no_formula
from kcl.learner.reports import Prediction

_COLUMNS = ("path", "label", "score", "novelty", "unknown")


def json_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    for prediction in predictions:
        line: dict[str, Any] = {name: getattr(prediction, name) for name in _COLUMNS}
        if top_k > 1:
            line["top"] = [{"label": label, "score": score} for label, score in prediction.top]
        yield json.dumps(line) + "\n"


def csv_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    ranks = range(2, top_k + 1)
    yield _row([*_COLUMNS, *(f"{name}_{rank}" for rank in ranks for name in ("label", "score"))])
    for prediction in predictions:
        others = [value for pair in prediction.top[1:] for value in pair]
        yield _row([*(getattr(prediction, name) for name in _COLUMNS), *others])


def _row(cells: list[Any]) -> str:
    return csv_line([no_formula(cell) if isinstance(cell, str) else cell for cell in cells])
