"""usage: python -m kcl.predict --model DIR IMAGE_OR_FOLDER...

Print a line of JSON for each image: its path, label and score.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import ModelOptions
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.options.learner import UpdateOptions
from kcl.pipelines.errors import InputError


@dataclass(frozen=True)
class PredictOptions(ModelOptions):
    top_k: int = option(1, "Above 1, each line also lists this many labels as `top`.", at_least=1)


_FIELDS = fields_of(PredictOptions) | {"pixel_range": fields_of(UpdateOptions)["pixel_range"]}


@command(lambda: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS)
    options = PredictOptions.pick(values)
    if not paths:
        raise InputError("Name at least one image or folder after the flags.")
    for prediction in options.load().predict(
        paths, top_k=options.top_k, pixel_range=values.get("pixel_range")
    ):
        line: dict[str, Any] = {
            name: getattr(prediction, name)
            for name in ("path", "label", "score", "novelty", "unknown")
        }
        if options.top_k > 1:
            line["top"] = [{"label": label, "score": score} for label, score in prediction.top]
        print(json.dumps(line))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
