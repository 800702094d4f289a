"""usage: python -m kcl.info --model DIR

Show a classifier's classes with their counts, its backbone, its size and its versions.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.learner_summaries import print_info
from kcl.cli.models import ModelOptions, Printing
from kcl.options import flags
from kcl.options.fields import fields_of

_FIELDS = fields_of(ModelOptions) | fields_of(Printing)


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values = flags.only_flags(*flags.parse_all(arguments, _FIELDS))
    model = ModelOptions.pick(values)
    store = model.store()
    info = store.reading(lambda: _info(model, store))
    if Printing.pick(values).json:
        print(json.dumps(info))
    else:
        print_info(info)


def _info(model: ModelOptions, store: Any) -> dict[str, Any]:
    learner = model.load()
    stored = store.version(number=learner.version).description()
    versions = [
        {
            "version": version.number,
            "bytes": sum(file.stat().st_size for file in version.path.iterdir()),
            "last_change": version.summary().get("history", [None])[-1],
        }
        for version in store.versions()
    ]
    return {
        "version": learner.version,
        "method": stored["method"],
        "backbone": stored["network"].get("backbone"),
        "frozen_backbone": stored["frozen_backbone"],
        "image_format": stored["image_format"],
        "classes": learner.image_counts,
        "stored_images": learner.stored_images,
        "bytes": sum(version["bytes"] for version in versions),
        "versions": versions,
    }


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
