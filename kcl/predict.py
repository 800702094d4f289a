"""usage: python -m kcl.predict --model DIR IMAGE_OR_FOLDER...

Give a line of JSON or CSV for each image: its path, label and score. A folder may be of any size.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import READING_FIELDS, ModelOptions, reading
from kcl.errors import InputError
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.datasets.layouts import files_at
from kcl.pipelines.paths import local_path
from kcl.store.atomic import atomic_file


@dataclass(frozen=True)
class PredictOptions(ModelOptions):
    top_k: int = option(1, "Above 1, each line also lists this many labels as `top`.", at_least=1)
    output: str | None = option(None, "A file, which appears when it is whole. Unset, it prints.")
    format: str | None = option(
        None, "Unset, csv if the output's name ends so, else jsonl.", choices=("jsonl", "csv")
    )


_FIELDS = fields_of(PredictOptions) | READING_FIELDS


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS)
    options = PredictOptions.pick(values)
    if not paths:
        raise InputError("Name at least one image or folder after the flags.")
    output = local_path(options.output, "--output") if options.output else None
    total = sum(1 for path in paths for _ in files_at(path))
    predictor = options.predictor()
    from kcl.cli.predictions import csv_lines, json_lines
    from kcl.display.terminal import counted

    made = predictor.predict_files(paths, options.top_k, **reading(values))
    suffix = output.suffix.lower() if output else ""
    as_lines = csv_lines if (options.format or suffix[1:]) == "csv" else json_lines
    top_k = min(options.top_k, max(2, len(predictor.names)))
    lines = as_lines(counted(made, "Predicting", total), top_k)
    if output is None:
        sys.stdout.writelines(lines)
    else:
        with atomic_file(output) as file:
            file.writelines(line.encode(errors="backslashreplace") for line in lines)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
