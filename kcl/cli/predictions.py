"""Predictions as lines of JSON or CSV."""

import itertools
import json
from collections.abc import Iterable, Iterator

from kcl.display.csv_text import safe_csv_line
from kcl.prediction.predictor import Prediction

_COLUMNS = ("path", "label", "score", "novelty", "unknown")


def json_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    for prediction in predictions:
        line = {"path": prediction.path} | prediction.to_dict()
        top = line.pop("top")
        yield json.dumps(line | {"top": top} if top_k > 1 else line) + "\n"


def csv_lines(predictions: Iterable[Prediction], top_k: int) -> Iterator[str]:
    """There is a column `confident` if the learner has a precision."""
    ranks = range(2, top_k + 1)
    rest = iter(predictions)
    first = list(itertools.islice(rest, 1))
    columns = [*_COLUMNS, *("confident" for each in first if each.confident is not None)]
    yield safe_csv_line(
        [*columns, *(f"{name}_{rank}" for rank in ranks for name in ("label", "score"))]
    )
    for prediction in itertools.chain(first, rest):
        others = [value for pair in prediction.top[1:] for value in pair]
        yield safe_csv_line([*(getattr(prediction, name) for name in columns), *others])
