"""What a learner's two shortcuts cost: python -m benchmarks.shortcuts FLOWERS BACKBONE...

FLOWERS holds class folders. Every other photo is taught, and the rest are predicted. For reduced
JPEGs, those are first enlarged to 12 megapixels.
"""

import io
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

import kcl


def enlarged(path: Path) -> bytes:
    photo = Image.open(path).convert("RGB")
    scale = (12e6 / photo.width / photo.height) ** 0.5
    size = round(scale * photo.width), round(scale * photo.height)
    file = io.BytesIO()
    photo.resize(size, Image.Resampling.BILINEAR).save(file, "JPEG", quality=90)
    return file.getvalue()


def labels(learner: kcl.Learner, images: Iterable) -> np.ndarray:
    return np.array([learner.predict([image])[0].label for image in images])


def main(folder: str, *backbones: str) -> None:
    photos = sorted(Path(folder).glob("*/*.jpg"))
    taught = photos[::2], [photo.parent.name for photo in photos[::2]]
    unseen = photos[1::2]
    truth = [photo.parent.name for photo in unseen]
    large = [*map(enlarged, unseen)]
    for backbone in backbones:
        plain, short = kcl.Learner.create(backbone), kcl.Learner.create(backbone)
        plain.learn(taught)
        short.learn(taught, precision="mixed_bfloat16")
        at_full_scale = (Image.open(io.BytesIO(content)) for content in large)
        pairs = {
            "bfloat16": (labels(plain, unseen), labels(short, unseen)),
            "reduced JPEGs": (labels(plain, at_full_scale), labels(plain, large)),
        }
        for name, (before, after) in pairs.items():
            print(
                f"{backbone}, {name}: {np.sum(before == after)} of {len(truth)} labels the same; "
                f"accuracy {100 * np.mean(before == truth):.1f}, and then "
                f"{100 * np.mean(after == truth):.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
