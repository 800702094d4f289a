"""usage: python -m kcl.examples --model DIR [--nearest K IMAGE_OR_FOLDER...]

Give a line for each image that a classifier knows: its id, label, path and update. With images,
give a line of JSON for each of those, with the examples that are most like it.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import READING_FIELDS, ModelOptions, reading, showing_progress
from kcl.display.csv_text import safe_csv_line
from kcl.errors import InputError, through_tf_data
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.datasets.columns import EXAMPLE_COLUMNS

if TYPE_CHECKING:
    from kcl.learner.snapshot import Snapshot


@dataclass(frozen=True)
class ExamplesOptions(ModelOptions):
    nearest: int = option(5, "How many examples to list for each of the images.", at_least=1)
    format: str = option("json", "csv gives a table that kcl can learn.", choices=("json", "csv"))
    corrected: bool = option(False, "Only those whose label is not their source's, with both.")
    set_aside: bool = option(False, "Only those that are removed or in conflict.")


_FIELDS = fields_of(ExamplesOptions) | READING_FIELDS


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS)
    options = ExamplesOptions.pick(values)
    if options.corrected and options.set_aside:
        raise InputError("Give either --corrected or --set_aside.")
    if paths and (options.corrected or options.set_aside or options.format == "csv"):
        raise InputError("With images, the nearest examples are listed as JSON. Remove the flag.")
    learner = options.load()
    from kcl.learner.learner import snapshot_of

    snapshot = snapshot_of(learner)
    if paths:
        _print_nearest(snapshot, paths, options.nearest, reading(values))
    elif options.format == "json":
        for facts in _listed(snapshot, options):
            print(json.dumps(facts))
    else:
        more = {"source_label": options.corrected, "set_aside": options.set_aside}
        columns = [*EXAMPLE_COLUMNS, *filter(more.get, more)]
        sys.stdout.write(safe_csv_line(columns))
        for facts in _listed(snapshot, options):
            facts["split"] = "validation" if facts["held_out"] else "train"
            sys.stdout.write(safe_csv_line([facts[name] for name in columns]))


def _listed(snapshot: "Snapshot", options: ExamplesOptions) -> Iterator[dict[str, Any]]:
    from kcl.learner.examples import all_examples, corrections

    listed: Any = ((each, {}) for each in all_examples(snapshot.catalogue, options.set_aside))
    if options.corrected:
        listed = ((each, {"source_label": name}) for each, name in corrections(snapshot.catalogue))
    for example, more in listed:
        facts = vars(example) | more
        del facts["similarity"]
        yield facts


def _print_nearest(snapshot: "Snapshot", paths: list[str], count: int, how: dict[str, Any]) -> None:
    from kcl.learner.examples import nearest

    with showing_progress(), through_tf_data():
        source = snapshot.predictor.reading(**how).source(paths)
        found = nearest(snapshot.fit, source, count)
    for file, examples in zip(source.paths(), found, strict=True):
        print(json.dumps({"path": file, "nearest": [asdict(example) for example in examples]}))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
