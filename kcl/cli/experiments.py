"""From flags to an experiment, for the commands that train."""

import re
from collections.abc import Sequence
from pathlib import Path

from kcl.cli import flags
from kcl.cli.command import import_tensorflow_quietly
from kcl.options.experiment import COMMON_FIELDS, Experiment


def method_named(passages: Sequence[flags.Passage]) -> str:
    early = flags.peek(passages, {name: COMMON_FIELDS[name] for name in ("method", "onednn")})
    if ":" in early.get("method", ""):  # the user's module is about to import TensorFlow
        import_tensorflow_quietly(early.get("onednn"))
    return early.get("method", COMMON_FIELDS["method"].default)


def read(passages: Sequence[flags.Passage]) -> tuple[Experiment, list[str]]:
    """The experiment, and notes on flags that went unused."""
    method_named(passages)
    values, notes = flags.parse_with_method(passages, COMMON_FIELDS)
    experiment = Experiment.from_values(values)
    typed = [passage for passage in passages if passage.flagfile is None]
    experiment.network.check_applies(flags.peek(typed, COMMON_FIELDS))
    return experiment, notes


def benchmark_name(passages: Sequence[flags.Passage], experiment: Experiment) -> str:
    flagfiles = [passage.flagfile for passage in passages if passage.flagfile]
    return Path(flagfiles[-1] if flagfiles else experiment.data.dataset).stem


def folder_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)
