"""From flags to an experiment, for the commands that train."""

import re
from collections.abc import Sequence
from pathlib import Path

from kcl.backend.startup import import_tensorflow_quietly
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS, ExperimentOptions, Given


def method_named(passages: Sequence[flags.Passage]) -> str:
    field = COMMON_FIELDS["method"]
    return flags.peek(passages, {"method": field}).get("method", field.default)


def prepare_for_own_method(passages: Sequence[flags.Passage]) -> None:
    """The user's module imports TensorFlow as soon as its options are looked up."""
    if ":" in method_named(passages):
        onednn = flags.peek(passages, {"onednn": COMMON_FIELDS["onednn"]}).get("onednn")
        import_tensorflow_quietly(onednn)


def read(
    passages: Sequence[flags.Passage], given: Given | None = None
) -> tuple[ExperimentOptions, list[str]]:
    """The experiment, and notes on flags that went unused."""
    prepare_for_own_method(passages)
    given = given or Given()
    values, notes = flags.parse_with_method(passages, COMMON_FIELDS, given.find_method)
    experiment = ExperimentOptions.from_values(values, given)
    typed = flags.peek([p for p in passages if p.flagfile is None], COMMON_FIELDS)
    experiment.network.check_applies(typed)
    experiment.data.check_applies(typed)
    return experiment, notes


def benchmark_name(passages: Sequence[flags.Passage], experiment: ExperimentOptions) -> str:
    flagfiles = [passage.flagfile for passage in passages if passage.flagfile]
    return Path(flagfiles[-1] if flagfiles else experiment.data.dataset).stem


def folder_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)
