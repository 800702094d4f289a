"""Times a Learner on a folder of photos.

    learning_kcl.py learn|again|predict dinov2|resnet18 FOLDER [float32|bfloat16]

`again` teaches the folder to a learner that knows all but ten of its photos. Before any timing, a
few photos are learned, so that the backbone has been downloaded and compiled.
"""

import sys
from pathlib import Path

from rounds import answer

from kcl.backend.startup import import_tensorflow_quietly

import_tensorflow_quietly()

import kcl  # noqa: E402
from kcl.learner.learner import trial_copy  # noqa: E402

BACKBONES = {"dinov2": "hf://facebook/dinov2-small", "resnet18": "hf://timm/resnet18.a1_in1k"}
PRECISIONS = {"float32": "float32", "bfloat16": "mixed_bfloat16"}
PREDICTIONS = 20


def main(work: str, backbone: str, folder: str, precision: str = "float32") -> None:
    photos = sorted(Path(folder).glob("*/*"))

    def taught(data: object) -> kcl.Learner:
        learner = kcl.Learner.create(BACKBONES[backbone])
        learner.learn(data, precision=PRECISIONS[precision])
        return learner

    known = photos[10:] if work == "again" else photos[:8] + photos[-8:]
    learner = taught((known, [photo.parent.name for photo in known]))
    if work == "learn":
        answer(lambda: taught(folder), len(photos))
    elif work == "again":
        answer(lambda: trial_copy(learner).learn(folder), len(photos))
    else:
        answer(lambda: [learner.predict(photo) for photo in photos[:PREDICTIONS]], PREDICTIONS)


if __name__ == "__main__":
    main(*sys.argv[1:])
