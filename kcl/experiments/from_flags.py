"""From flags to an experiment, for the commands that train."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kcl.backend.startup import import_tensorflow_quietly
from kcl.options import flags
from kcl.options.defaults import RATES, Circumstances, trains_pretrained
from kcl.options.experiment import COMMON_FIELDS, ExperimentOptions, Given
from kcl.options.fields import fields_of
from kcl.options.flagfiles import is_preset
from kcl.options.methods import MethodOptions

CommandLine = Sequence[flags.Arguments]
_RATE = {"learning_rate": fields_of(MethodOptions)["learning_rate"]}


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
    chosen = values
    if _rate_is_a_default(command_line):
        typed_rate = flags.peek(typed_part(command_line), _RATE)
        chosen = {name: value for name, value in values.items() if name not in _RATE} | typed_rate
        values = values | typed_rate
    experiment = _resolved(values, given)
    outdated = _outdated_in_presets(command_line, experiment)
    if outdated:
        kept = {name: value for name, value in values.items() if name not in outdated}
        experiment = _resolved(kept, given)
        notes += [
            f"The preset's --{name} is for {why}, and went unused."
            for name, why in outdated.items()
        ]
    experiment = replace(experiment, chosen=chosen)
    typed = flags.peek(typed_part(command_line), COMMON_FIELDS)
    experiment.network.check_applies(typed)
    experiment.data.check_applies(typed)
    return experiment, notes


def _resolved(values: dict[str, Any], given: Given) -> ExperimentOptions:
    from kcl.experiments.circumstances import circumstances_of  # it imports TensorFlow

    return ExperimentOptions.from_values(values, given, circumstances_of(values, given))


def _outdated_in_presets(
    command_line: CommandLine, experiment: ExperimentOptions
) -> dict[str, str]:
    """Names the values of a preset that later flags have made unsuitable, with what they suit."""
    from kcl.experiments.circumstances import circumstances_of

    presets = [each for each in command_line if each.flagfile and is_preset(each.flagfile)]
    others = [each for each in command_line if each not in presets]
    fields = fields_of(experiment.method.options)
    watched = {name: fields[name] for name in (*RATES, "augmentation")}
    of_presets = (watched.keys() & experiment.chosen.keys()) - flags.peek(others, watched).keys()
    if not (of_presets and any(each.words or each.keywords for each in others)):
        return {}
    written, _ = flags.parse_with_method(presets, COMMON_FIELDS)
    written = {"dataset": experiment.data.dataset} | written
    meant = ExperimentOptions.from_values(written, Given(), Circumstances())

    def ways_of_training(each: ExperimentOptions, found: Circumstances) -> tuple[bool, bool]:
        return each.options.optimizer == "sgd", trains_pretrained(found, each.network)

    then = ways_of_training(
        meant, Circumstances(pretrained=meant.network.backbone_kind == "preset")
    )
    now = ways_of_training(experiment, circumstances_of(dict(experiment.chosen), experiment.given))
    outdated = dict.fromkeys(RATES, "another optimizer or backbone") if then != now else {}
    if experiment.data.scenario == "domain_il" != meant.data.scenario:
        outdated["augmentation"] = "another stream"
    return {name: why for name, why in outdated.items() if name in of_presets}


def _rate_is_a_default(command_line: CommandLine) -> bool:
    """For another method than a preset's own, its benchmark's rate is no choice but a default."""
    setting = [each for each in command_line if flags.peek([each], _RATE)]
    if not (setting and setting[-1].is_shared):
        return False
    including = [each for each in command_line if each.flagfile == setting[-1].flagfile]
    return method_named(including) != method_named(command_line)


def typed_part(command_line: CommandLine) -> CommandLine:
    """What the user gave directly, and not in a flagfile."""
    return [arguments for arguments in command_line if arguments.flagfile is None]


def benchmark_name(command_line: CommandLine, experiment: ExperimentOptions) -> str:
    flagfiles = [arguments.flagfile for arguments in command_line if arguments.flagfile]
    return Path(flagfiles[-1] if flagfiles else experiment.data.dataset).stem


def folder_name(text: str) -> str:
    return re.sub(r"[^\w-]", "_", text)
