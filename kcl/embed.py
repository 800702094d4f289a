"""usage: python -m kcl.embed --model DIR --output FILE.npz IMAGE_OR_FOLDER...

Write the backbone's features of images, as the arrays `paths` and `features`.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import READING_FIELDS, ModelOptions, reading, showing_progress
from kcl.errors import InputError
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.paths import local_path
from kcl.store.atomic import atomic_file


@dataclass(frozen=True)
class EmbedOptions(ModelOptions):
    output: str = option("", "The .npz file to write.")


_FIELDS = fields_of(EmbedOptions) | READING_FIELDS


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS)
    options = EmbedOptions.pick(values)
    if not (paths and options.output):
        raise InputError("Name a file with --output, and at least one image or folder.")
    output = local_path(options.output, "--output")
    predictor = options.predictor()
    with showing_progress():
        source = predictor.reading(**reading(values)).source(paths)
        features = predictor.embed(source)
    files = source.paths()
    with atomic_file(output) as file:
        np.savez(file, paths=np.array(files, str), features=features)
    print(f"Wrote {features.shape[1]} features of each of {len(files)} images to {output}")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
