"""usage: python -m kcl.examples --model DIR [--nearest K IMAGE_OR_FOLDER...]

Give a line of JSON for each image that a classifier knows: its id, label, path and update. With
images, give a line for each of those, with the examples that are most like it.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import READING_FIELDS, ModelOptions, reading, showing_progress
from kcl.errors import through_tf_data
from kcl.options import flags
from kcl.options.fields import fields_of, option


@dataclass(frozen=True)
class ExamplesOptions(ModelOptions):
    nearest: int = option(5, "How many examples to list for each of the images.", at_least=1)


_FIELDS = fields_of(ExamplesOptions) | READING_FIELDS


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS)
    options = ExamplesOptions.pick(values)
    learner = options.load()
    if not paths:
        for example in learner.examples():
            facts = asdict(example)
            del facts["similarity"]
            print(json.dumps(facts))
        return
    from kcl.learner.examples import nearest
    from kcl.learner.learner import snapshot_of

    snapshot = snapshot_of(learner)
    with showing_progress(), through_tf_data():
        source = snapshot.predictor.reading(**reading(values)).source(paths)
        found = nearest(snapshot.fit, source, options.nearest)
    for file, examples in zip(source.paths(), found, strict=True):
        print(json.dumps({"path": file, "nearest": [asdict(example) for example in examples]}))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
