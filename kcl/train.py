"""usage: python -m kcl.train --flagfile FILE | --preset NAME | --dataset NAME [flags]

Train a method on a sequence of tasks, and score it after each. Later flags override earlier
ones, those in flagfiles included. Running the same command again continues a stopped run.
"""

import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from kcl.backend.startup import warn_of_unusable_gpu
from kcl.cli.command import command
from kcl.cli.help import METHODS_NOTE, help_text, training_sections
from kcl.experiments import from_flags
from kcl.options import flags
from kcl.options.experiment import GROUPS, ExperimentOptions
from kcl.options.fields import fields_of
from kcl.options.flagfiles import for_a_cpu, presets
from kcl.options.registry import import_user_code
from kcl.pipelines.paths import local_path


def _help(arguments: Sequence[str]) -> str:
    run, data, network, execution = (fields_of(group).values() for group in GROUPS)
    sections = {
        "Run": run,
        "Data": data,
        "Network": network,
        **training_sections(arguments),
        "Execution (chosen by rule if unset)": execution,
    }
    return help_text(__doc__, sections, f"{METHODS_NOTE} Presets: {', '.join(presets())}.")


def read_experiment(arguments: Sequence[str]) -> tuple[ExperimentOptions, Path]:
    """The experiment that a command line describes, and its run directory."""
    command_line = list(flags.expand(arguments))
    from_flags.prepare(command_line)
    experiment, notes = from_flags.read(command_line)
    for note in notes:
        logging.getLogger("kcl").info(note)
    if experiment.execution.run_dir:
        return experiment, local_path(experiment.execution.run_dir, "--run_dir")
    benchmark = from_flags.folder_name(from_flags.benchmark_name(command_line, experiment))
    method = from_flags.folder_name(experiment.run.method)
    return experiment, Path("runs", benchmark, method, f"seed{experiment.run.seed}")


@command(_help)
def main(arguments: Sequence[str]) -> None:
    experiment, run_dir = read_experiment(arguments)
    warn_of_unusable_gpu()
    for module in experiment.execution.import_module:
        import_user_code(module)
    from kcl.cli.run_summary import print_results
    from kcl.engine.callbacks.progress import RunProgress
    from kcl.engine.devices import set_threads
    from kcl.experiments.run import run_experiment

    set_threads(experiment)
    run = run_experiment(
        experiment, run_dir, [RunProgress(cpu_preset=for_a_cpu(flags.flagfiles_in(arguments)))]
    )
    if run.cluster.is_chief:
        print_results(run.results(), run_dir)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
