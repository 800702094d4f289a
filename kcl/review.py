"""usage: python -m kcl.review --model DIR [--new] [PHOTOS]...

Serve a local page on which to label PHOTOS, and to find wrong labels and correct them. Open the
address that it prints. It never alters a photo.
"""

import contextlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import CREATION_FIELDS, ModelOptions, require_serve_extra
from kcl.errors import InputError
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.limits import check_limit
from kcl.pipelines.paths import absolute
from kcl.prediction.reading import image_files
from kcl.store.atomic import require_folder_renames


@dataclass(frozen=True)
class ReviewOptions(ModelOptions):
    new: bool = option(False, "Start a learner in --model, from PHOTOS without labels.")
    port: int = option(0, "On this machine alone. 0 takes any free one.", at_least=0, at_most=65535)


_FIELDS = {name: field for name, field in fields_of(ReviewOptions).items() if name != "version"}
_SECTIONS = {"Flags": _FIELDS.values(), "With --new": CREATION_FIELDS.values()}


@command(lambda _: help_text(__doc__, _SECTIONS))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS | CREATION_FIELDS)
    options = ReviewOptions.pick(values)
    creation = {name: value for name, value in values.items() if name in CREATION_FIELDS}
    require_serve_extra()
    from kcl.web.running import listening_on, run

    files = list(dict.fromkeys(map(absolute, image_files(paths))))
    check_limit("images", len(files))
    _check_start(options, files, creation_flags=list(creation))
    with listening_on("127.0.0.1", options.port) as listener:
        options.import_code()
        from kcl.learner.learner import Learner
        from kcl.web.review.pages import ReviewPages
        from kcl.web.review.session import Session

        untaught = Learner.create(method=options.method, **creation) if options.new else None
        session = Session(options.store(), options.method, files, untaught)
        with contextlib.closing(session):
            pages = ReviewPages(session, port=listener.getsockname()[1])
            print(f"Open {pages.address}", flush=True)
            run(pages.app(), listener)


def _check_start(options: ReviewOptions, files: list[str], creation_flags: list[str]) -> None:
    """A mistyped --model must not become a learner that knows today's photos alone."""
    store = options.store()
    if not options.new:
        if not store.versions():
            raise InputError(
                f"{store.path} holds no saved learner. Check its name or, to start one there, add "
                "--new and a folder of photos."
            )
        if creation_flags:
            raise InputError(f"--{creation_flags[0]} applies only together with --new. Remove it.")
        return
    if store.versions():
        raise InputError(f"{store.path} holds a learner already. Remove --new, or name another.")
    if not files:
        raise InputError("--new needs photos to label. Name their folder.")
    with store.locked():
        require_folder_renames(store.path)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
