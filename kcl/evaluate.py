"""usage: python -m kcl.evaluate --model DIR [--data FOLDER]

Show a classifier's classes, its history, how many images it stores, and how it scores.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import ModelOptions
from kcl.cli.summaries import print_learner
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.options.learner import UpdateOptions


@dataclass(frozen=True)
class EvaluateOptions(ModelOptions):
    data: str | None = option(None, "Class folders or an .npz file; its test split, if it has one.")


_FIELDS = fields_of(EvaluateOptions) | {"pixel_range": fields_of(UpdateOptions)["pixel_range"]}


@command(lambda: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values = flags.only_flags(*flags.parse_all(arguments, _FIELDS))
    options = EvaluateOptions.pick(values)
    learner = options.load()
    method = options.store().version().description()["method"]
    scores = learner.evaluate(options.data, pixel_range=values.get("pixel_range"))
    print_learner(learner, method, scores)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
