"""usage: python -m kcl.export --model DIR --output DIR

Write a classifier for serving. The export needs no kcl and holds no stored image.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import ModelOptions
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.errors import InputError


@dataclass(frozen=True)
class ExportOptions(ModelOptions):
    output: str = option("", "A new folder, such as serving/2.")
    format: str = option("saved_model", "What to write.", choices=("saved_model", "keras"))


@command(lambda: help_text(__doc__, {"Flags": fields_of(ExportOptions).values()}))
def main(arguments: Sequence[str]) -> None:
    options = ExportOptions.pick(
        flags.only_flags(*flags.parse_all(arguments, fields_of(ExportOptions)))
    )
    if not options.output:
        raise InputError("Name a new folder with --output.")
    learner = options.load()
    learner.export(options.output, format=options.format)
    print(f"Exported {len(learner.class_names)} classes to {options.output}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
