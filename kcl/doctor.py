"""usage: python -m kcl.doctor [flags]

Show the versions, devices and settings that a run would get, and check this machine with them in
about a minute. It exits with 1 if something is wrong.
"""

import os
import sys
from collections.abc import Sequence

from kcl.backend.machine import usable_cores
from kcl.backend.startup import check_keras, import_tensorflow_quietly, unusable_gpu
from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.errors import Failure
from kcl.options import flags
from kcl.options.execution import ExecutionOptions
from kcl.options.experiment import COMMON_FIELDS
from kcl.pipelines.paths import cache_home

_NAMES = "strategy devices tpu precision xla deterministic tf32 onednn threads parallel_ops"
_FIELDS = {name: COMMON_FIELDS[name] for name in _NAMES.split()}


@command(lambda _: help_text(__doc__, {"Flags": _FIELDS.values()}))
def main(arguments: Sequence[str]) -> None:
    values = flags.only_flags(*flags.parse_all(arguments, _FIELDS))
    import_tensorflow_quietly(ExecutionOptions.pick(values).onednn)
    check_keras()
    from kcl.backend import environment
    from kcl.experiments.checkup import Checkup

    machine = environment.hardware()
    _show("Versions", *(f"{name} {number}" for name, number in environment.versions().items()))
    _show("Machine", machine["system"], machine["cpu"], f"{usable_cores()} usable cores")
    _show("GPUs", *machine["gpus"] or ["none"])
    _show("Cache", os.fspath(cache_home()))
    problems = [*filter(None, [unusable_gpu()]), *environment.unmet_requirements()]
    for problem in problems:
        _show("FAILED", problem)
    checkup = Checkup(values)
    _show("Runs on", str(checkup.cluster))
    _show("Settings", *(f"{name}={value}" for name, value in checkup.settings.items()))
    for passed, text in checkup.findings():
        _show("ok" if passed else "FAILED", text)
        problems += [] if passed else [text]
    if problems:
        raise Failure(f"{len(problems)} of the checks above failed.")


def _show(title: str, *parts: str) -> None:
    print(f"{title:<10}{', '.join(parts)}", flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
