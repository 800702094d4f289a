"""usage: python -m kcl.export --model DIR --output DIR

Write a classifier for serving. The export needs no kcl and holds no stored image.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import READING_FIELDS, ModelOptions, showing_progress
from kcl.errors import InputError
from kcl.options import flags
from kcl.options.fields import fields_of, option


@dataclass(frozen=True)
class ExportOptions(ModelOptions):
    output: str = option("", "A new folder, such as serving/2.")
    format: str = option(
        "saved_model", "What to write.", choices=("saved_model", "keras", "litert", "onnx")
    )
    quantize: bool = option(False, "Store LiteRT's weights in 8 bits. Needs --eval_data.")
    eval_data: str | None = option(None, "Labelled images on which to check and score the export.")


_FIELDS = fields_of(ExportOptions) | {"pixel_range": READING_FIELDS["pixel_range"]}


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values = flags.only_flags(*flags.parse_all(arguments, _FIELDS))
    options = ExportOptions.pick(values)
    if not options.output:
        raise InputError("Name a new folder with --output.")
    learner = options.load()
    chosen = {name: value for name, value in values.items() if name not in fields_of(ModelOptions)}
    with showing_progress():
        record = learner.export(chosen.pop("output"), **chosen)
    print(f"Exported {len(learner.class_names)} classes to {options.output}")
    if options.eval_data:
        print(f"The export loses {record['accuracy_loss']:.2f} points beside the learner.")
    if record.get("accuracy") is not None:
        print(f"It scores {record['accuracy']:.2f} on {record['images']} unseen images.")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
