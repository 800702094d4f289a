"""usage: python -m kcl.sweep --flagfile FILE --seeds 0,1,2 [--vary NAME=VALUE,VALUE]... [flags]

Run every seed with every combination of the varied values. Other flags are kcl.train's, and go to
the methods that have them. The same command again skips finished runs and continues stopped ones.
Exits 1 if a run failed.
"""

import shlex
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kcl.backend.machine import usable_cores, visible_gpus
from kcl.cli.command import command
from kcl.cli.help import help_text
from kcl.display.terminal import percent
from kcl.errors import Failure, InputError, Stopped, first_few
from kcl.experiments import from_flags
from kcl.experiments.reports import formats
from kcl.experiments.reports.tables import Mean, words
from kcl.experiments.run_directory import RunDirectory
from kcl.experiments.sweeps import grid, processes, selection
from kcl.options import flags
from kcl.options.experiment import COMMON_FIELDS, ExperimentOptions
from kcl.options.fields import Options, fields_of, option
from kcl.pipelines.paths import local_path


@dataclass(frozen=True)
class SweepOptions(Options):
    seeds: tuple[int, ...] = option((0,), "Each setting runs with each of these.", at_least=0)
    vary: tuple[str, ...] = option(
        (),
        "NAME=VALUE,VALUE for a flag of kcl.train, method and preset included. Repeat it for a "
        "grid. Within one value, separate a list's items by spaces. METHOD:NAME=VALUE,VALUE holds "
        "for that method alone.",
        repeats=True,
    )
    test_seeds: tuple[int, ...] = option(
        (),
        "Sweep on a validation split, a tenth unless --validation_fraction is set. Then score the "
        "best setting for each method, network and budget on the test set, with these other seeds.",
        at_least=0,
    )
    run_dir: str | None = option(None, "Holds METHOD/NAME=VALUE/seedSEED. Unset, runs/FLAGFILE.")
    workers: int | None = option(
        None, "Runs at once. Unset, one a GPU, or else one a core.", at_least=1, at_most=256
    )
    dry_run: bool = option(False, "List the runs, and start none.")


def read_sweep(arguments: Sequence[str]) -> tuple[SweepOptions, Path, list[grid.Job]]:
    values, shared = flags.take(list(flags.expand(arguments)), fields_of(SweepOptions))
    options = SweepOptions.pick(values)
    axes = grid.read_axes(options.vary)
    typed_seed = flags.peek(from_flags.typed_part(shared), {"seed": COMMON_FIELDS["seed"]})
    if typed_seed or not options.seeds:
        raise InputError("A sweep takes its seeds as --seeds=0,1,2.")
    reused = sorted({*options.seeds} & {*options.test_seeds})
    if reused:
        raise InputError(f"--test_seeds must be fresh, but --seeds has {reused[0]} too. Change it.")
    jobs = grid.plan(shared, axes, options.seeds)
    if options.test_seeds:
        jobs = [selection.on_validation(job) for job in jobs]
    if {job.experiment.execution.strategy for job in jobs} - {"auto", "single"}:
        raise InputError("A sweep gives each run one device. Remove --strategy.")
    if options.run_dir:
        return options, local_path(options.run_dir, "--run_dir"), jobs
    if axes.keys() & {"flagfile", "preset"}:
        return options, Path("runs"), jobs
    name = from_flags.benchmark_name(shared, jobs[0].experiment)
    return options, Path("runs", from_flags.folder_name(name)), jobs


def _on_one_device(experiment: ExperimentOptions, count: int) -> ExperimentOptions:
    """Several workers share out the cores, where one alone leaves that to the usual rule."""
    execution = replace(experiment.execution, strategy="single")
    if count > 1:
        threads = execution.threads or max(1, usable_cores() // count)
        execution = replace(execution, threads=threads, parallel_ops=execution.parallel_ops or 1)
    return replace(experiment, execution=execution)


def _scores(results: dict[str, Any]) -> str:
    scores = selection.main_scores(results)
    accuracy, forgetting = (percent(scores[key]) for key in ("average_accuracy", "forgetting"))
    return f"accuracy {accuracy}, forgetting {forgetting}"


def _stop(number: int, frame: Any) -> None:
    raise Stopped(number)


@command(lambda _: help_text(__doc__, {"Flags": fields_of(SweepOptions).values()}))
def main(arguments: Sequence[str]) -> None:
    options, root, jobs = read_sweep(arguments)
    failed = _run(jobs, root, options)
    if options.test_seeds and not (failed or options.dry_run):
        jobs, failed = _test_the_winners(jobs, root, options)
    if not options.dry_run:
        print(f"Tables and figures: python -m kcl.report {shlex.quote(str(root))}")
    if failed:
        raise Failure(f"{len(failed)} of {len(jobs)} runs failed: {first_few(failed)}.")


def _test_the_winners(
    jobs: Sequence[grid.Job], root: Path, options: SweepOptions
) -> tuple[list[grid.Job], list[str]]:
    def results(job: grid.Job) -> dict[str, Any]:
        return RunDirectory(root / job.folder).results() or {}

    winners = selection.winners(jobs, {job.folder: results(job) for job in jobs})
    finals = [winner.on_test(sorted({*options.test_seeds})) for winner in winners]
    jobs = [job for seeds in finals for job in seeds]
    failed = _run(jobs, root, options)
    if failed:
        return jobs, failed
    for winner, seeds in zip(winners, finals, strict=True):
        records = [results(job) for job in seeds]
        tested = Mean.of([selection.main_scores(record)[winner.score] for record in records])
        print(
            f"Chosen: {winner.job.folder.parent}, with {words(winner.score)} {winner.mean:.2f}. "
            f"With fresh seeds, on the {records[0]['evaluated_on']} split: {formats.text(tested)}"
        )
    return jobs, failed


def _run(jobs: Sequence[grid.Job], root: Path, options: SweepOptions) -> list[str]:
    """Returns the names of the runs that failed."""
    for job in jobs:
        RunDirectory(root / job.folder).check_settings(job.experiment)
    left = [job for job in jobs if RunDirectory(root / job.folder).results() is None]
    print(f"{len(jobs)} runs in {root}, {len(jobs) - len(left)} of them finished", flush=True)
    if options.dry_run:
        print(*(root / job.folder for job in left), sep="\n")
        return []
    gpus = visible_gpus()
    count = min(options.workers or len(gpus) or usable_cores(), len(left))
    runs = {root / job.folder: _on_one_device(job.experiment, count) for job in left}
    failed = []
    before = signal.signal(signal.SIGTERM, _stop)
    try:
        for done, (run_dir, results, error) in enumerate(processes.run_all(runs, count, gpus), 1):
            name = str(run_dir.relative_to(root))
            status = _scores(results) if results else f"failed. {error}"
            print(f"[{done}/{len(runs)}] {name}: {status}", flush=True)
            if not results:
                RunDirectory(run_dir).fail(error)
                failed.append(name)
    finally:
        signal.signal(signal.SIGTERM, before)
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
