"""From flags to an experiment, for the commands that train."""

import re
from collections.abc import Sequence
from pathlib import Path

from kcl.backend.startup import import_tensorflow_quietly
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS, ExperimentOptions, Given

CommandLine = Sequence[flags.Arguments]


def method_named(command_line: CommandLine) -> str:
    field = COMMON_FIELDS["method"]
    return flags.peek(command_line, {"method": field}).get("method", field.default)


def prepare(command_line: CommandLine) -> None:
    """For a command: refuses mistyped flags at once, then loads TensorFlow for the method."""
    flags.refuse_mistyped(command_line, COMMON_FIELDS)
    onednn = flags.peek(command_line, {"onednn": COMMON_FIELDS["onednn"]}).get("onednn")
    import_tensorflow_quietly(onednn)


def read(
    command_line: CommandLine, given: Given | None = None
) -> tuple[ExperimentOptions, list[str]]:
    """The experiment, and notes on flags that went unused."""
    given = given or Given()
    values, notes = flags.parse_with_method(command_line, COMMON_FIELDS, given.find_method)
    experiment = ExperimentOptions.from_values(values, given)
    typed = flags.peek(typed_part(command_line), COMMON_FIELDS)
    experiment.network.check_applies(typed)
    experiment.data.check_applies(typed)
    return experiment, notes


def typed_part(command_line: CommandLine) -> CommandLine:
    """What the user gave directly, and not in a flagfile."""
    return [arguments for arguments in command_line if arguments.flagfile is None]


def benchmark_name(command_line: CommandLine, experiment: ExperimentOptions) -> str:
    flagfiles = [arguments.flagfile for arguments in command_line if arguments.flagfile]
    return Path(flagfiles[-1] if flagfiles else experiment.data.dataset).stem


def folder_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)
