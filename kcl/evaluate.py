"""usage: python -m kcl.evaluate --model DIR [--data FOLDER]

Show a classifier's classes, its history, how many images it stores, and how it scores.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.learner_summaries import print_learner
from kcl.cli.models import (
    READING_FIELDS,
    TABLE_FIELDS,
    ModelOptions,
    Printing,
    reading,
    showing_progress,
)
from kcl.learner.report_page import scores_page
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.paths import local_path
from kcl.store.atomic import write_text


@dataclass(frozen=True)
class EvaluateOptions(ModelOptions):
    data: str | None = option(None, "As in update; its test split, if it has one.")
    report: str | None = option(None, "Write the scores and the mistakes to this HTML file.")


_FIELDS = fields_of(EvaluateOptions) | READING_FIELDS | TABLE_FIELDS | fields_of(Printing)


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values = flags.only_flags(*flags.parse_all(arguments, _FIELDS))
    options = EvaluateOptions.pick(values)
    learner = options.load()
    with showing_progress():
        scores = learner.evaluate(options.data, **reading(values))
    if options.report:
        from kcl.learner.scoring.captions import with_thumbnails

        shown = with_thumbnails(scores, values.get("pixel_range") or learner.pixel_range)
        write_text(local_path(options.report, "--report"), scores_page(shown))
    if Printing.pick(values).json:
        print(json.dumps(scores.to_dict() | {"version": learner.version}))
    else:
        method = options.store().version(number=options.version).description.method
        print_learner(learner, method, scores)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
