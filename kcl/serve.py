"""usage: python -m kcl.serve --model DIR [--host HOST] [--port PORT]

Label images over HTTP, and take up each version that is saved in the folder.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.cli.models import ModelOptions, require_serve_extra
from kcl.options import flags
from kcl.options.fields import fields_of
from kcl.options.serving import ServerOptions
from kcl.pipelines.paths import absolute

_FIELDS = fields_of(ModelOptions) | fields_of(ServerOptions)


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values = flags.only_flags(*flags.parse_all(arguments, _FIELDS))
    model = ModelOptions.pick(values)
    options = ServerOptions.pick(values)
    require_serve_extra()
    from kcl.web.running import address_of, listening_on, run

    store = model.store()
    store.version(number=model.version)
    with listening_on(options.host, options.port) as listener:
        from kcl.web.server import Server
        from kcl.web.versions import Versions

        versions = Versions(store, model.predictor_of, pinned=model.version)
        server = Server(versions, options.name or Path(absolute(store.path)).name, options)
        print(f"Serving version {versions.current.number} at {address_of(listener)}", flush=True)
        run(server.app(), listener, options.upload_seconds)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
