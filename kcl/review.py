"""usage: python -m kcl.review --model DIR [PHOTOS]...

Serve a local page on which to find wrong labels and correct them, and to teach those of PHOTOS that
the classifier is unsure of. Open the address that it prints. It never alters a photo.
"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import ModelOptions, require_serve_extra, showing_progress
from kcl.options import flags
from kcl.options.fields import fields_of, option
from kcl.pipelines.datasets.layouts import files_at


@dataclass(frozen=True)
class ReviewOptions(ModelOptions):
    port: int = option(0, "On this machine alone. 0 takes any free one.", at_least=0, at_most=65535)


_FIELDS = {name: field for name, field in fields_of(ReviewOptions).items() if name != "version"}


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values, paths = flags.parse_all(arguments, _FIELDS)
    options = ReviewOptions.pick(values)
    require_serve_extra()
    from kcl.web.running import listening_on, run

    for path in paths:
        files_at(path)
    with listening_on("127.0.0.1", options.port) as listener:
        options.store().version()
        options.import_code()
        from kcl.web.review.pages import ReviewPages
        from kcl.web.review.session import Session

        with showing_progress():
            session = Session(options.store(), options.method, photos=paths)
        pages = ReviewPages(session, port=listener.getsockname()[1])
        print(f"Open {pages.address}", flush=True)
        run(pages.app(), listener)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
