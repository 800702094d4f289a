"""Trains the runs of benchmarks/long_runs.txt, and keeps their results.

    python -m benchmarks.long_runs [PREFIX]...   only the rows that start with a prefix

Each run's result replaces the one in benchmarks/results as soon as it ends. The same command again
goes on from where runs/long stands. Several of these commands can share the queue.
"""

import contextlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

from filelock import FileLock, Timeout

ROOT = Path(__file__).parents[1]
QUEUE = ROOT / "benchmarks/long_runs.txt"
RESULTS = ROOT / "benchmarks/results"
RUNS = Path("runs/long")


def queued_runs() -> dict[str, list[str]]:
    """The flags of each run, by the folder of its result."""
    lines = QUEUE.read_text("utf-8").splitlines()
    words = [shlex.split(line, comments=True) for line in lines]
    return {name: flags for name, *flags in filter(None, words)}


def train_and_keep(name: str, flags: list[str]) -> None:
    run_dir = RUNS / name
    command = [sys.executable, "-m", "kcl.train", "--threads=1", "--parallel_ops=1", *flags]
    subprocess.run([*command, f"--run_dir={run_dir}"], cwd=ROOT, check=True)
    record = json.loads((ROOT / run_dir / "results.json").read_text("utf-8"))
    (RESULTS / name).mkdir(parents=True, exist_ok=True)
    (RESULTS / name / "results.json").write_text(json.dumps(record) + "\n", "utf-8")


def main(prefixes: tuple[str, ...]) -> None:
    chosen = {name: flags for name, flags in queued_runs().items() if name.startswith(prefixes)}
    if not chosen:
        sys.exit(f"No row of {QUEUE.name} starts with {' or '.join(prefixes)}.")
    for name, flags in chosen.items():
        # A run that is locked is another command's.
        with contextlib.suppress(Timeout), FileLock(ROOT / RUNS / f"{name}.lock", timeout=0):
            train_and_keep(name, flags)


if __name__ == "__main__":
    main(prefixes=tuple(sys.argv[1:]) or ("",))
