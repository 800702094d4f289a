"""Whether `kcl predict`, without TensorFlow, answers as `Learner.predict` does.

    python -m benchmarks.same_predictions FOLDER

A default learner is taught every tenth photo of the class folders, and both label all of them.
"""

import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import kcl


def main(folder: str) -> None:
    photos = sorted(Path(folder).glob("*/*.jpg"))
    learner = kcl.Learner.create()
    learner.learn((photos[::10], [photo.parent.name for photo in photos[::10]]))
    with tempfile.TemporaryDirectory() as model:
        learner.save(model)
        command = [sys.executable, "-m", "kcl", "predict", f"--model={model}", "--format=csv"]
        table = subprocess.check_output([*command, *photos], text=True)
    pairs = list(zip(csv.DictReader(table.splitlines()), learner.predict(photos), strict=True))
    same = sum(row["label"] == own.label for row, own in pairs)
    gap = max(abs(float(row["score"]) - own.score) for row, own in pairs)
    print(f"{same} of {len(photos)} labels are the same. Scores differ by at most {gap:.1e}.")


if __name__ == "__main__":
    main(sys.argv[1])
