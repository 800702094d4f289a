"""Trains the runs of benchmarks/long_runs.txt whose results are not kept yet.

    python -m benchmarks.long_runs [PREFIX]...   only the rows that start with a prefix

Each result is kept in benchmarks/results as soon as its run ends. The same command again skips
those, and resumes a run that was interrupted. Several of these commands can share the queue.
"""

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


def next_run(prefixes: tuple[str, ...]) -> bool:
    """Trains the first run that is neither kept nor under way. Returns whether there was one."""
    for name, flags in queued_runs().items():
        if not name.startswith(prefixes):
            continue
        try:
            with FileLock(ROOT / RUNS / f"{name}.lock", timeout=0):
                if not (RESULTS / name / "results.json").exists():
                    train_and_keep(name, flags)
                    return True
        except Timeout:
            continue
    return False


if __name__ == "__main__":
    while next_run(prefixes=tuple(sys.argv[1:]) or ("",)):
        pass
