"""From flags to an experiment, for the commands that train."""

import re
from collections.abc import Sequence
from pathlib import Path

from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS, Experiment
from kcl.startup import import_tensorflow_quietly


def method_named(passages: Sequence[flags.Passage]) -> str:
    field = COMMON_FIELDS["method"]
    return flags.peek(passages, {"method": field}).get("method", field.default)


def prepare_for_own_method(passages: Sequence[flags.Passage]) -> None:
    """The user's module imports TensorFlow as soon as its options are looked up."""
    if ":" in method_named(passages):
        onednn = flags.peek(passages, {"onednn": COMMON_FIELDS["onednn"]}).get("onednn")
        import_tensorflow_quietly(onednn, user_code=True)


def read(passages: Sequence[flags.Passage]) -> tuple[Experiment, list[str]]:
    """The experiment, and notes on flags that went unused."""
    prepare_for_own_method(passages)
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
