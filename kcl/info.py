"""usage: python -m kcl.info --model DIR

Show a classifier's classes with their counts, its backbone, its size and its versions.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.learner_summaries import print_info
from kcl.cli.models import ModelOptions, Printing
from kcl.learner.storage.wording import changes_in
from kcl.options import flags
from kcl.options.fields import fields_of
from kcl.store.versions import Store, Version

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


def _info(model: ModelOptions, store: Store) -> dict[str, Any]:
    chosen = store.version(number=model.version)
    stored = chosen.description
    if stored.image_counts is None:  # earlier formats have them only in their arrays
        learner = model.load()
        stored = replace(
            stored, image_counts=learner.image_counts, stored_images=learner.stored_images
        )
    counted: set[int] = set()
    versions = [
        {
            "version": version.number,
            "bytes": _added_bytes(version, counted),
            "restores": version.stated("restores"),
            "last_change": version.stated("history", if_damaged=[None])[-1],
            "changes": changes_in(version),
        }
        for version in store.versions()
    ]
    return {
        "version": chosen.number,
        "method": stored.method,
        "backbone": stored.network.get("backbone"),
        "backbone_revision": stored.backbone_revision,
        "frozen_backbone": stored.frozen_backbone,
        "image_format": asdict(stored.image_format),
        "classes": stored.image_counts,
        "stored_images": stored.stored_images,
        "keep_features": stored.keep_features,
        "pixel_range": stored.pixel_range,
        **asdict(stored.thresholds),
        "bytes": sum(version["bytes"] for version in versions),
        "versions": versions,
    }


def _added_bytes(version: Version, counted: set[int]) -> int:
    """Counts the bytes of its files that share nothing with those counted so far."""
    shared = map(version.path_of, version.stated("digests", if_damaged={}))
    files = [path.stat() for path in {*version.path.rglob("*"), *shared} if path.is_file()]
    added = sum(file.st_size for file in files if file.st_ino not in counted)
    counted.update(file.st_ino for file in files)
    return added


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
