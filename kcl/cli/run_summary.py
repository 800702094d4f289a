"""A finished run, as text for a person."""

import os
import shlex
import shutil
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

from kcl.display.terminal import print_table
from kcl.experiments.reports import formats
from kcl.experiments.reports.tables import scores_of_run


def print_results(results: dict[str, Any], run_dir: Path) -> None:
    table = scores_of_run(results)
    print()
    print_table(table.headings, formats.text_rows(table))
    timing = results["timing"]
    print(f"\n{timing['steps']} steps in {timedelta(seconds=round(timing['train_seconds']))}")
    cost = results.get("cost")
    if cost and cost["forward_passes"] is not None:
        print(
            f"{cost['forward_passes']:,} images forwards and {cost['backward_passes']:,} "
            f"backwards; {cost['stored_bytes'] / 1e6:.2f} MB stored"
        )
    print(f"Results:     {run_dir / 'results.json'}")
    print(f"TensorBoard: {_tensorboard()} --logdir {shlex.quote(str(run_dir))}")


def _tensorboard() -> str:
    """The command, also where its environment is not activated, as under `make quickstart`."""
    beside_python = Path(sys.executable).with_name("tensorboard")
    if shutil.which("tensorboard") == str(beside_python) or not beside_python.exists():
        return "tensorboard"
    return shlex.quote(str(beside_python).removeprefix(f"{Path.cwd()}{os.sep}"))
